"""A small emulated Linux machine, in which the real out-of-memory killer can do no harm to the host.

The guest has no network but loopback, and sees the host's Python and this checkout read-only.
It has an empty disk at /disk.
It needs Debian on x86-64, where `apt-get download` fetches its kernel, and the programs below.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]
NEEDS = {"qemu-system-x86_64": "qemu-system-x86", "cpio": "cpio", "apt-get": "apt", "mkfs.ext4": "e2fsprogs"}

_DOWNLOADS = Path(sys.prefix) / "memwatch-machine"
_MODULES = "virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci netfs fscache"
_MODULES += " 9pnet 9pnet_virtio 9p virtio_blk crc16 crc32c_generic mbcache jbd2 ext4 overlay"  # in order
_CGROUPS = {
    1: "mount -t tmpfs groups /sys/fs/cgroup; mkdir /sys/fs/cgroup/memory\n"
    "mount -t cgroup -o memory memory /sys/fs/cgroup/memory",
    2: "mount -t cgroup2 cgroup /sys/fs/cgroup; echo +memory >/sys/fs/cgroup/cgroup.subtree_control",
}
_INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev /tmp /etc /guest /disk
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devtmpfs dev /dev
{cgroups}
mkdir /dev/shm /dev/pts; mount -t tmpfs shm /dev/shm; mount -t devpts -o ptmxmode=666 pts /dev/pts
for module in {modules}; do insmod /modules/$module.ko; done
mount -t ext4 /dev/vda /disk; chmod 1777 /disk /tmp; chmod 755 / /root
{mounts}
ln -s usr/lib /lib
ln -s usr/lib64 /lib64
echo root:x:0:0::/guest:/bin/sh >/etc/passwd
echo 127.0.0.1 localhost >/etc/hosts
ip link set lo up
HOME=/guest PYTHONPATH={root} {command} >/dev/ttyS1
poweroff -f
"""


def missing_packages():
    return [package for program, package in NEEDS.items() if not shutil.which(program)]


def run_module(module, *arguments, folder, megabytes, timeout, cgroup_version=2, disk_megabytes=3000):
    """Boot, run a module of this checkout as root, and return its output. The rest goes to console.log."""
    shared = list(dict.fromkeys(map(Path, ("/usr", sys.base_prefix, sys.prefix, ROOT))))
    _make_ramdisk(folder, shared, [sys.executable, "-u", "-m", module, *arguments], cgroup_version)
    _shell(f"truncate -s {disk_megabytes}M disk.img; mkfs.ext4 -q disk.img", folder)
    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", str(megabytes), "-no-reboot"]
    command += ["-nic", "none", "-display", "none", "-monitor", "none"]
    command += ["-serial", "file:console.log", "-serial", "file:output.txt"]
    command += ["-kernel", next(download().glob("boot/vmlinuz-*")), "-initrd", "ramdisk.cpio"]
    command += ["-drive", "file=disk.img,format=raw,if=virtio,cache=unsafe"]
    command += ["-append", "console=ttyS0 loglevel=4 panic=-1"]
    for number, path in enumerate(shared):
        command += ["-virtfs", f"local,path={path},mount_tag=m{number},security_model=none,readonly=on"]
    try:
        subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, timeout=timeout, check=True)
    finally:
        (folder / "disk.img").unlink()
    return (folder / "output.txt").read_text()


def _make_ramdisk(folder, shared, command, cgroup_version):
    tree = folder / "ramdisk"
    for part in ("bin", "modules"):
        (tree / part).mkdir(parents=True)
    shutil.copy(next(download().glob("**/bin/busybox")), tree / "bin")
    for module in download().glob("**/*.ko"):
        shutil.copy(module, tree / "modules")
    options = "trans=virtio,version=9p2000.L,msize=512000,cache=loose"
    mounts = [
        f"mkdir -p {path} && mount -t 9p -o {options} m{number} {path}"
        for number, path in enumerate(shlex.quote(str(path)) for path in shared)
    ]
    init = _INIT.format(
        modules=_MODULES,
        cgroups=_CGROUPS[cgroup_version],
        mounts="\n".join(mounts),
        root=shlex.quote(str(ROOT)),
        command=shlex.join(command),
    )
    (tree / "init").write_text(init)
    (tree / "init").chmod(0o755)
    _shell("find . | cpio -o -H newc --quiet >../ramdisk.cpio", tree)


def download():
    """Debian's kernel, its drivers for shared folders and the disk, and a static shell. Fetched once."""
    if not _DOWNLOADS.exists():
        draft = Path(tempfile.mkdtemp(dir=_DOWNLOADS.parent))
        script = """
            image=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ {print $2}')
            apt-get download -qq busybox-static "$image"
            dpkg-deb -x busybox-static*.deb .
            dpkg-deb --fsys-tarfile linux-image*.deb | tar x --wildcards \
                './boot/vmlinuz*' '*/9p*.ko' '*/netfs.ko' '*/fscache.ko' '*/drivers/virtio/*.ko' \
                '*/virtio_blk.ko' '*/crc16.ko' '*/crc32c_generic.ko' '*/mbcache.ko' '*/jbd2.ko' \
                '*/ext4.ko' '*/overlay.ko'
            rm ./*.deb
        """
        _shell(script, draft)
        draft.rename(_DOWNLOADS)
    return _DOWNLOADS


def _shell(script, folder):
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=folder, check=True)


def system_kills():
    return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["oom_kill"])


def report(name, case, *arguments):
    """In the guest: run a case, and print its result as a line of JSON for the host."""
    before, began = system_kills(), time.monotonic()
    try:
        result = case(name, *arguments)
    except Exception:  # noqa: BLE001  (the host fails this case, and the others still run)
        result = {"failure": traceback.format_exc()}
    facts = {"name": name, "kills": system_kills() - before, "seconds": round(time.monotonic() - began)}
    print(json.dumps(facts | result))
