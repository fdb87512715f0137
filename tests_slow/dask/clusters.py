"""Real Dask clusters that listen on loopback only, and their workers as seen from outside."""

import psutil

from tests.support.kernel import wait_until

IMPORTS = """
import time, numpy as np, dask, dask.array as da
from distributed import Client, LocalCluster, wait

def spike(size):
    return int(np.ones(size, "uint8")[-1])
"""


def local_cluster(workers=2, limit="1GB", processes=True):
    return f"""{IMPORTS}
cluster = LocalCluster(
    n_workers={workers}, threads_per_worker=1, memory_limit={limit!r}, processes={processes},
    host="127.0.0.1", protocol="tcp://", dashboard_address="127.0.0.1:0",
    worker_dashboard_address="127.0.0.1:0", scheduler_kwargs={{"dashboard": False}}, local_directory="dask",
)
client = Client(cluster)
client.run(lambda: __import__("dask.array") and None)
kept = {{*dir(), "kept"}}
"""


def persist(name, megabytes=320):
    return (
        f"{name} = da.random.default_rng().random(({megabytes * 125}, 1000), chunks=(2500, 1000)).persist()"
    )


def close(kernel):
    kernel.run("client.close(); cluster.close()")


def workers_of(kernel):
    return [psutil.Process(pid) for pid in kernel.eval("list(client.run(__import__('os').getpid).values())")]


def resident(workers):
    return sum(worker.memory_info().rss for worker in workers)


def use_in(kernel, result):
    """The cluster's figures for the cell that gave `result`."""

    def recorded():
        cells = {cell["execution_count"]: cell for cell in kernel.snapshot()["cells"]}
        return list(cells[result.reply["execution_count"]]["clusters"].values())

    (use,) = wait_until(recorded)
    return use


def on_workers(kernel):
    return {one["name"]: one["cluster_bytes"] for one in kernel.snapshot()["variables"]}


def finding(kernel, key):
    (found,) = wait_until(lambda: [one for one in kernel.findings() if one["id"] == f"cluster:{key}"], 15)
    return found


def click(kernel, found):
    outcome = kernel.click(found["fixes"][0])
    assert outcome["ok"], outcome
    return outcome["message"]
