"""Other front ends, and a kernel on another machine."""

import secrets

from playwright.sync_api import expect

from tests.browser.lab import Lab
from tests.browser.server import Server, Service, free_port
from tests_slow.lab.test_extension_off import expect_restart_and_run_all_watched
from tests_slow.lab.test_sidebar_peaks import NOTEBOOK as WASTEFUL
from tests_slow.lab.test_sidebar_peaks import apply_and_undo_in_each_way

NOTEBOOK = (
    "import numpy as np\nX = np.random.rand(20_000_000)",
    "%memwatch",
    "Y = np.random.rand(20_000_000)",
)


def use_both_views(lab, kernel):
    lab.sidebar.wait_until_watching()
    lab.run(0)
    expect(lab.notebook.locator(".mw-badge")).to_be_visible()
    lab.sidebar.fix("Convert to float32", kernel)
    lab.run(1)
    lab.run(2)
    lab.widget.fix("Convert to float32", kernel)
    assert lab.evaluate("X.dtype.name, Y.dtype.name") == "('float32', 'float32')"
    assert lab.widget.traces("Kernel")
    assert lab.sidebar.traces("Kernel")

    lab.sidebar.open_tab("Cells")
    lab.sidebar.button("[1]").click()
    assert lab.panel("panel.content.activeCellIndex") == 0
    lab.sidebar.open_tab("Advice")
    lab.sidebar.button("Insert as code").click()
    assert "float32" in lab.cells()[1]["source"]  # right below the cell that made X


def test_notebook_7(page, tmp_path):
    with Server(tmp_path, app="notebook") as server:
        server.write_notebook("smoke.ipynb", NOTEBOOK)
        lab = Lab(page, server).visit("notebooks/smoke.ipynb")
        lab.wait_until_idle()
        page.get_by_role("menuitem", name="View").click()
        page.get_by_role("menuitem", name="Memory Panel").click()
        use_both_views(lab, lab.kernel_process())


def test_jupyterlab_4_0(page, tmp_path, environment):
    programs = environment("jupyterlab==4.0.*", "numpy")
    with Server(tmp_path, python=programs / "python") as server:
        lab = Lab(page, server).visit()
        assert page.evaluate("jupyterapp.version").startswith("4.0.")
        lab.new_notebook(*NOTEBOOK)
        lab.open_sidebar()
        use_both_views(lab, lab.kernel_process())
        expect_restart_and_run_all_watched(lab)

        lab.new_notebook(*WASTEFUL)
        lab.sidebar.wait_until_watching()
        lab.command("notebook:run-all-cells")
        apply_and_undo_in_each_way(lab)


def test_a_kernel_behind_a_gateway(page, tmp_path, environment):
    """The gateway has a runtime folder of its own, so the server sees no journal, as on another machine."""
    programs = environment("jupyter-kernel-gateway", "ipykernel", "numpy")
    port, token = free_port(), secrets.token_hex()
    url = f"http://127.0.0.1:{port}/"
    options = {"ip": "127.0.0.1", "port": port, "port_retries": 0, "auth_token": token}
    command = [programs / "jupyter-kernelgateway", "--JupyterWebsocketPersonality.list_kernels=True"]
    command += [f"--KernelGatewayApp.{name}={value}" for name, value in options.items()]
    with (
        Service(tmp_path / "gateway", command, url=url, token=token) as gateway,
        Server(tmp_path / "lab", f"--gateway-url={url}", f"--GatewayClient.auth_token={token}") as server,
    ):
        lab = Lab(page, server).visit()
        lab.new_notebook(*NOTEBOOK)
        lab.open_sidebar()
        expect(lab.sidebar.notice).to_contain_text("on another machine")
        use_both_views(lab, gateway.kernel_process(gateway.api("kernels")[0]["id"]))
