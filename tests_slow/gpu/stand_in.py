"""Builds cuda_double.c for the torch that is installed, and gives kernels the environment to run on it."""

import re
import subprocess
import sysconfig
from pathlib import Path

from tests.support.nvml import GB, NvmlDouble, gpu

UUID = "GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"
CONTEXT = 300_000_000

_SITE = Path(sysconfig.get_path("purelib"))
# The real runtime serves these, with no driver.
_LEFT_ALONE = re.compile("egister|GetError(String|Name)|GetStatus|InitModule")


def build(folder):
    """Return the library. Each function that torch needs and the source lacks does nothing."""
    compiled, library = folder / "written.o", folder / "libcuda.so.1"
    includes = [f"-isystem{_SITE / one}" for one in ("nvidia/cu13/include", "triton/backends/nvidia/include")]
    source = Path(__file__).with_name("cuda_double.c")
    _run("cc", "-Wall", "-Wextra", "-Werror", "-fPIC", "-c", *includes, source, "-o", compiled)
    users = [_SITE / f"torch/lib/lib{name}.so" for name in ("torch_cuda", "c10_cuda", "torch_python")]
    needed = set(re.findall(r" U ((?:__)?(?:cuda|cublas)\w+)", _run("nm", "-D", "--undefined-only", *users)))
    missing = needed - set(_run("nm", "--defined-only", compiled).split())
    rest = (f"int {name}(void) {{ return 0; }}\n" for name in missing if not _LEFT_ALONE.search(name))
    (folder / "rest.c").write_text("".join(rest))
    _run("cc", "-shared", "-fPIC", compiled, folder / "rest.c", "-o", library)
    return library


def environment(library, folder, total=16 * GB):
    nvml = NvmlDouble(folder, gpu(UUID, total=total + CONTEXT, name="Stand-in"))
    return nvml.env | {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": f"{nvml.folder}:{library.parent}",
        "CUDA_DOUBLE_BYTES": str(total),
        "CUDA_DOUBLE_DEVICE": str(folder / "nvidia-uvm"),
    }


def _run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
