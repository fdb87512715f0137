"""Makes the pictures in docs/images from the first tutorial: python -m tests.browser.screenshots"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.chromium import launch, new_page
from tests.browser.lab import Lab
from tests.browser.server import Server
from tests.browser.tutorial import TUTORIAL, run_through, tagged

IMAGES = Path(__file__).parents[2] / "docs" / "images"


def save(page, name, **options):
    page.mouse.move(0, 0)
    page.wait_for_timeout(1000)  # for scrolling to settle
    page.screenshot(path=IMAGES / name, **options)


def photograph(lab):
    lab.open(TUTORIAL.name)
    lab.page.evaluate("jupyterapp.shell.collapseLeft()")
    lab.page.add_style_tag(content="body { --jp-ui-font-family: Inter, Helvetica, sans-serif }")
    fit = tagged(lab, "first-fit")
    run_through(lab, fit)
    window = lab.page.viewport_size
    lab.page.set_viewport_size(window | {"height": 1000})  # or the status bar covers the widget's foot
    lab.scroll_to(1)
    expect(lab.widget.button("Convert to float32")).to_be_visible()
    lab.widget.root.scroll_into_view_if_needed()
    lab.page.wait_for_timeout(1000)
    box = lab.widget.root.bounding_box()
    save(lab.page, "widget.png", clip=box | {"x": box["x"] - 8, "width": box["width"] + 8})

    lab.page.set_viewport_size(window)
    lab.set_theme("Dark")
    lab.open_sidebar()
    lab.resize_sidebar(390)
    lab.sidebar.open_tab("Plan")
    expect(lab.sidebar.button("Apply").first).to_be_visible()
    lab.select(fit - 3)
    lab.scroll_to(fit - 3)
    lab.page.set_viewport_size(window | {"height": 900})
    save(lab.page, "plan.png")

    lab.page.set_viewport_size(window)
    lab.sidebar.open_tab("Advice")
    lab.sidebar.fix("Convert to float32", lab.kernel_process())
    lab.run(tagged(lab, "second-fit"))
    lab.select(fit - 3)
    lab.scroll_to(fit - 3)
    save(lab.page, "sidebar.png")


def photograph_kernels(lab):
    lab.set_theme("Light")
    lab.server.write_notebook(
        "last_week.ipynb", ["%memwatch on", "import numpy as np\nscans = np.ones(110_000_000)"]
    )
    lab.open("last_week.ipynb")
    run_through(lab, 1)
    lab.open(TUTORIAL.name)
    lab.sidebar.open_tab("Kernels")
    lab.page.wait_for_timeout(4000)
    lab.sidebar.root.locator(".mw-kernel", has_text="last_week").get_by_role(
        "button", name="Shut down"
    ).click()
    top, bottom = (lab.sidebar.root.locator(part).bounding_box() for part in (".mw-bar", ".mw-kernels"))
    height = bottom["y"] + bottom["height"] - top["y"]
    save(
        lab.page,
        "kernels.png",
        clip={"x": top["x"] - 8, "y": top["y"], "width": top["width"] + 16, "height": height + 20},
    )


def main():
    IMAGES.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(folder, env={"MEM_LIMIT": str(4 * 10**9)}) as server,
        launch() as browser,
        new_page(browser, width=1120, height=720, device_scale_factor=1.5) as page,
    ):
        shutil.copy(TUTORIAL, server.root)
        photograph(lab := Lab(page, server).visit())
        photograph_kernels(lab)


if __name__ == "__main__":
    main()
