"""The driver: when it starts, its figures against nvidia-smi, and our company in a busy process."""

import subprocess
import sys
import time

import pytest

from jupyter_memwatch.probes.cuda import has_device_open
from tests.support.kernel import MB, wait_until
from tests.support.nvml import GB
from tests_slow.gpu.work import LOOP, MODELS, TORCH, build, live, smi

FRAMEWORKS = [
    pytest.param(name, marks=pytest.mark.needs(name)) for name in ("torch", "cupy", "jax", "tensorflow")
]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_watching_and_fixes_do_not_start_the_driver(start, framework):
    kernel = start(f"import numpy, {framework}\nX = numpy.ones(10**7)")
    kernel.run("%memwatch vars\n%memwatch advice\n%memwatch free X")
    assert wait_until(lambda: not has_device_open(kernel.pid))  # NVML may have it open for a moment
    if framework == "torch":
        kernel.run("torch.cuda.is_available()")
        assert has_device_open(kernel.pid)


@pytest.mark.needs("cupy")
def test_cupys_arrays_have_a_size(start):
    """It needs no driver, since the memory is only claimed to be there."""
    kernel = start("""
        import cupy
        memory = cupy.cuda.UnownedMemory(2**40, 4 * 10**9, None, device_id=0)
        array = cupy.ndarray((10**9,), "float32", cupy.cuda.MemoryPointer(memory, 0))
        arrays = [array, array.view()]
    """)
    sizes = {one["name"]: one["_view"]["gpu_bytes"] for one in kernel.snapshot()["variables"]}
    assert (sizes["array"], sizes["arrays"]) == (4 * GB, 4 * GB)
    assert "4 GB" in kernel.run("%memwatch why array").text


@pytest.mark.card
def test_our_figures_are_nvidia_smis(start, figures):
    kernel = start(f"{TORCH}\nkept = take({2 * GB})")
    started = time.perf_counter()
    card = kernel.snapshot()["gpus"][0]
    now, seconds = card["_view"]["now"], time.perf_counter() - started
    used = {uuid: int(size) * 2**20 for uuid, size in smi("--query-gpu=uuid,memory.used")}
    held = {int(pid): int(size) * 2**20 for pid, size in smi("--query-compute-apps=pid,used_memory")}
    figures["driver"] = {"ours": now, "used": used, "processes": held, "pid": kernel.pid, "seconds": seconds}
    assert now["live"] == kernel.eval("torch.cuda.memory_allocated()")
    assert now["device"] == pytest.approx(used[card["uuid"]], abs=64 * MB)
    assert now["process"] == (pytest.approx(held[kernel.pid], abs=16 * MB) if kernel.pid in held else None)


@pytest.mark.card
@pytest.mark.needs("cupy")
def test_cupys_pool_and_its_error(start):
    kernel = start(
        f"import cupy\ncupy.get_default_memory_pool().set_limit({3 * GB})\nkept = cupy.ones({2 * GB}, 'u1')"
    )
    assert live(kernel.last_cell())["end"] == pytest.approx(2 * GB, rel=0.01)
    assert kernel.run(f"cupy.ones({2 * GB}, 'uint8')", check=False).error == "OutOfMemoryError"
    (card,) = kernel.findings("oom")
    assert "kept (2 GB)" in card["message"]
    assert "GPU caches: −2 GB" in kernel.run("%memwatch free kept").text


@pytest.mark.card
@pytest.mark.needs("jax")
def test_jaxs_pool_its_cap_and_a_peak_below_its_record(start, figures):
    share = f"{4 * GB / (int(smi('--query-gpu=memory.total')[0][0]) * 2**20):.3f}"
    kernel = start("import jax.numpy as jnp", XLA_CLIENT_MEM_FRACTION=share)
    kernel.run(f"jnp.ones({GB}, 'uint8').block_until_ready();")
    assert not live(kernel.last_cell())["sampled"]
    kernel.run(f"jnp.ones({GB // 2}, 'uint8').block_until_ready();")
    assert live(kernel.last_cell())["sampled"]
    now = figures["jax"] = kernel.snapshot()["gpus"][0]["_view"]["now"]
    assert [now["reserved"], now["limit"]] == pytest.approx([4 * GB, 4 * GB], rel=0.1)
    assert kernel.run(f"jnp.ones({5 * GB}, 'uint8').block_until_ready();", check=False).error
    (card,) = kernel.findings("oom")
    assert "is the framework's own cap" in card["message"]


@pytest.mark.card
def test_a_neighbour_is_named(start):
    hold = "import torch; x = torch.empty(3 * 10**9 // 4, device='cuda'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        kernel = start(f"{TORCH}\ntake(1)")
        now = kernel.snapshot()["gpus"][0]["_view"]["now"]
        other.communicate(b"\n")
    assert now["device"] - (now["process"] or 0) >= 3 * GB


@pytest.mark.card
@pytest.mark.parametrize(
    "work",
    [
        pytest.param("take(1)", id="context"),
        pytest.param(
            "torch.ones(64, 64, device='cuda').matmul(torch.ones(64, 64, device='cuda'))", id="cuBLAS"
        ),
        pytest.param("nn.Conv2d(3, 8, 3).cuda()(torch.ones(1, 3, 32, 32, device='cuda'))", id="cuDNN"),
        pytest.param("torch.compile(lambda x: x * 2 + 1)(torch.ones(8, device='cuda'))", id="compile"),
        pytest.param(
            "__import__('jax').numpy.ones(8).block_until_ready()", id="JAX", marks=pytest.mark.needs("jax")
        ),
    ],
)
def test_the_guard_never_costs_the_kernel_as_a_library_starts(start, work, figures, request):
    kernel = start(TORCH, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    kernel.run(f"%memwatch guard {kernel.rss() // MB + 300}MB")
    result = kernel.run(f"{work};", check=False)
    figures[f"guard, {request.node.callspec.id}"] = {
        "error": result.error,
        "data": kernel.process.memory_info().data,
    }
    assert result.error in (None, "KeyboardInterrupt", "MemoryError")
    kernel.run(f"%memwatch guard off\n{work};")


@pytest.mark.card
def test_a_cuda_graph_is_captured_while_we_watch(start):
    kernel = start(TORCH + MODELS)
    kernel.run("""
        import time
        model, x = dense()[0].cuda(), torch.ones(64, 2048, device="cuda")
        opt = torch.optim.AdamW(model.parameters(), capturable=True)
        def step():
            opt.zero_grad()
            model(x).sum().backward()
            time.sleep(1)
            opt.step()
        with torch.cuda.stream(torch.cuda.Stream()):
            step()
        torch.cuda.synchronize()
    """)
    kernel.run("graph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph):\n    step()\ngraph.replay()")
    assert live(kernel.last_cell())["peak"] > 0


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_feed_a_measured_step(start, method):
    kernel = start(TORCH + MODELS)
    build(kernel, "dense", 64)
    rows = "TensorDataset(torch.zeros(200, 2048), torch.zeros(200).long())"
    kernel.run(f"loader = DataLoader({rows}, 64, num_workers=1, multiprocessing_context={method!r})\n{LOOP}")
    (run,) = kernel.last_cell()["runs"]
    assert (run["batch_size"], run["parts"]["_view"]["phase"]) == (64, "optimizer")
    assert run["largest_batch"] > 64


def test_the_slowdown_of_short_steps_is_recorded(start, figures):
    """The target is in the benchmarks. Here, few of many steps may be looked at."""
    kernel = start(
        f"{TORCH}\nimport time\nmodel, x = nn.Linear(32, 32).cuda(), torch.ones(8, 32, device='cuda')"
    )
    loop = """
        opt, started = torch.optim.SGD(model.parameters()), time.process_time()
        for _ in range(5000):
            opt.zero_grad()
            model(x).sum().backward()
            opt.step()
        seconds = time.process_time() - started
    """
    kernel.run("""
        recorder, marks = get_ipython()._memwatch_session.recorder, []
        next_phase = recorder.next_phase
        recorder.next_phase = lambda span: marks.append(1) or next_phase(span)
    """)
    times = {"on": [], "off": []}
    for state in ("on", "off") * 3:
        kernel.run(f"%memwatch {state}")
        kernel.run(loop)
        times[state].append(kernel.eval("seconds"))
    figures["short steps"] = times
    assert 0 < kernel.eval("len(marks)") < 15_000 // 50
