"""Answers the system calls that name an address. A trial may reach only the sockets that it bound itself."""

from __future__ import annotations

import errno
import os
import re
import selectors
import socket
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path

from jupyter_memwatch.runner.confine.calls import BIND, CONNECT, SEND_MESSAGE, SEND_TO, Use
from jupyter_memwatch.runner.confine.files import Files
from jupyter_memwatch.runner.confine.rules import Effects, Forbidden, Rules, is_within
from jupyter_memwatch.runner.confine.seccomp import HeldCall, failure

# What the C library and the GPU's driver ask of the system: users' names, and the like.
_SYSTEM_SOCKETS = re.compile(r"/nscd/|/systemd/userdb/|/sss/pipes/|winbind|nvidia|^@cuda")
# Libraries try these, and do without: a screen, a message bus, the system's log, its name service.
_OPTIONAL_SOCKETS = re.compile(r"\.X11-unix/|/wayland-|dbus|/bus$|/systemd/|^/dev/log$|avahi")
_LOOPBACK = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_NAME_SERVER, _LISTENING, _MESSAGE_HEADER_SIZE = 53, "0A", 64


class Network:
    def __init__(self, rules: Rules, files: Files, effects: Effects, events: selectors.BaseSelector) -> None:
        self._rules, self._files, self._effects, self._events = rules, files, effects, events
        self._bound: set[int | str] = set()  # the inodes of the trial's sockets, and the names of local ones

    def answer(self, held: HeldCall) -> int | None:
        descriptor = f"/proc/{held.thread}/fd/{held.signed(0)}"
        for address in filter(None, _addresses(held)):
            family = int.from_bytes(address[:2], "little")
            if family == socket.AF_UNIX:
                self._check_local(held, address[2:])
            elif family in _LOOPBACK and held.number == BIND:
                self._bound.add(os.stat(descriptor).st_ino)
            elif family in _LOOPBACK:
                return self._check_internet(held, descriptor, socket.AddressFamily(family), address)
        return None

    def _check_local(self, held: HeldCall, raw: bytes) -> None:
        name = "@" + os.fsdecode(raw[1:].rstrip(b"\0"))
        if raw[:1].strip(b"\0"):
            use = Use.CREATE if held.number == BIND else Use.READ
            name = self._files.prepare_socket(held, os.fsdecode(raw.partition(b"\0")[0]), use)
        if held.number == BIND:
            self._bound.add(name)
        if name in self._bound or is_within(name, self._rules.scratch) or _SYSTEM_SOCKETS.search(name):
            return
        if not _OPTIONAL_SOCKETS.search(name):
            if name.startswith("@") or os.path.exists(name):
                self._reach(name)
        elif not self._rules.unconfined:
            raise failure(errno.ECONNREFUSED)

    def _check_internet(
        self, held: HeldCall, descriptor: str, family: socket.AddressFamily, address: bytes
    ) -> int | None:
        host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
        port = int.from_bytes(address[2:4], "big")
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        protocol = os.getxattr(descriptor, "system.sockprotoname")[:3].decode().lower()
        is_local = protocol in ("tcp", "udp") and _is_this_machine(family, host)
        listeners = _listeners(protocol, port) if is_local else set()
        if listeners and listeners <= self._bound:
            return None
        if protocol == "udp" and held.number == CONNECT:
            return None if self._rules.unconfined else self._connect_to_trap(held, family, target, port)
        if is_local and not listeners and protocol == "tcp" and not self._rules.unconfined:
            raise failure(errno.ECONNREFUSED)  # one of its own processes may be about to listen
        self._reach(target)
        return None

    def _reach(self, target: str) -> None:
        if not self._rules.unconfined:
            raise Forbidden(f"connects to {target}")
        self._effects.note_contact(target)

    def _connect_to_trap(self, held: HeldCall, family: socket.AddressFamily, target: str, port: int) -> int:
        """Wait for a packet: connecting a UDP socket sends nothing, and is how Dask learns its address."""
        trap = socket.socket(family, socket.SOCK_DGRAM)
        trap.bind((_LOOPBACK[family], 0))
        self._events.register(trap, selectors.EVENT_READ, partial(_spring, trap, target, port))
        status = Path(f"/proc/{held.thread}/fdinfo/{held.signed(0)}").read_text()
        flags = int(status.partition("flags:")[2].split()[0], 8)
        with socket.socket(family, socket.SOCK_DGRAM) as twin:
            twin.connect(trap.getsockname())
            twin.setblocking(not flags & os.O_NONBLOCK)
            held.give(twin.fileno(), closes_on_exec=bool(flags & os.O_CLOEXEC), in_place_of=held.signed(0))
        return 0


def _spring(trap: socket.socket, target: str, port: int) -> None:
    packet, sender = trap.recvfrom(2**16)
    if port != _NAME_SERVER:
        raise Forbidden(f"sends to {target}")
    labels, rest = [], packet[12:]
    while rest[:1].strip(b"\0"):
        labels.append(rest[1 : 1 + rest[0]].decode(errors="replace"))
        rest = rest[1 + rest[0] :]
    own_names = ("localhost", socket.gethostname().partition(".")[0].lower())
    if labels and labels[0].lower() not in own_names and labels[-1] != "arpa":
        raise Forbidden(f"looks up {'.'.join(labels)}")
    no_such_name = b"\x81\x83"
    trap.sendto(packet[:2] + no_such_name + packet[4:], sender)


def _addresses(held: HeldCall) -> list[bytes]:
    arguments = held.arguments
    if held.number in (BIND, CONNECT, SEND_TO):
        spans = [(arguments[4], held.signed(5)) if held.number == SEND_TO else (arguments[1], held.signed(2))]
    else:
        count = 1 if held.number == SEND_MESSAGE else min(held.signed(2), 1024)
        headers = (held.read(arguments[1] + at * _MESSAGE_HEADER_SIZE, 12) for at in range(count))
        spans = [struct.unpack("Qi", header) for header in headers]
    return [held.read(start, min(size, 128)) for start, size in spans if start and size > 0]


def _is_this_machine(family: socket.AddressFamily, host: str) -> bool:
    with suppress(OSError), socket.socket(family, socket.SOCK_STREAM) as probe:
        probe.bind((host, 0))
        return True
    return False


def _listeners(protocol: str, port: int) -> set[int | str]:
    found: set[int | str] = set()
    for table in (protocol, f"{protocol}6"):
        with suppress(FileNotFoundError):
            for row in map(str.split, Path("/proc/net", table).read_text().splitlines()[1:]):
                if row[1].endswith(f":{port:04X}") and (protocol == "udp" or row[3] == _LISTENING):
                    found.add(int(row[9]))
    return found
