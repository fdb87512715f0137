"""Applying a plan's edits one by one in JupyterLab, what the next run shows of them, and Undo."""

import json

from playwright.sync_api import expect

from tests.browser.test_sidebar import watch

SETUP = """import json, random, sys, uuid
import ipywidgets, numpy as np
from IPython.display import HTML
left = np.ones(40_000_000, 'uint8')
right = np.ones(50_000_000, 'uint8')"""
LAST_USE = "# 😀 is two units to a browser\nprint(left.max() + right.max())"

# All of this differs from run to run, and none of it is a result.
NOISE = r"""tag, ms = uuid.uuid4().hex, random.randrange(100, 999)
%time print(f"<Model at 0x{tag[:12]}>")
print(f"\r 3/10 ━━━ 1s {ms}ms/step - loss: 0.{ms}\r10/10 ━━━ 2s {ms}ms/step - loss: 0.2500")
print(f" {ms % 99}%|█  | {ms}/1000 [00:00<00:01, {ms}.5it/s]", file=sys.stderr)
print(f"100%|███| 1000/1000 [00:01<00:00, {ms}.5it/s]", file=sys.stderr)
display(HTML(f'<style>#T_{tag[:5]} {{}}</style><b id="T_{tag[:5]}">steady</b>'), ipywidgets.Label("steady"))
%memwatch cells"""

NOTEBOOK = [
    SETUP,
    "np.ones(60_000_000, 'uint8')",
    LAST_USE,
    "X = np.random.default_rng(0).random(12_000_000)",
    NOISE,
    "print(np.ones(150_000_000, 'uint8').max())\nfirst = X[0]\nprint(f'{first:.10f}')",
    "print(f'{first:.10f}', file=sys.stderr)",
    "display({'image/png': f'{first:.10f}'[-4:]}, raw=True)",
    "HTML(f'<b>{first:.10f}</b>')",
    "json.dumps(first)",
    "print(len(X))",
]


def edit_about(lab, words):
    return lab.sidebar.plan.locator(".mw-edit", has_text=words)


def apply(lab, words):
    edit_about(lab, words).get_by_role("button", name="Apply this edit").click()


def changed_cells(lab):
    return {index: source for index, source in enumerate(lab.sources()) if source != NOTEBOOK[index]}


def drop_cell_ids(lab, name):
    """As in a notebook from before nbformat 4.5, whose cells get new ids each time that it is opened."""
    path = lab.server.root / name
    notebook = json.loads(path.read_text()) | {"nbformat_minor": 4}
    for cell in notebook["cells"]:
        del cell["id"]
    path.write_text(json.dumps(notebook))


def test_each_risky_edit_takes_a_click_and_the_next_run_shows_what_it_did(lab):
    name = watch(lab, *NOTEBOOK)
    sidebar = lab.sidebar
    applied = sidebar.root.get_by_role("region", name="Applied edits")
    lab.command("notebook:run-all-cells")
    sidebar.open_tab("Plan")

    expect(sidebar.plan).to_contain_text("Takes only the one exact edit, for a peak of about")
    expect(edit_about(lab, "float32")).to_contain_text("changes valuesResults may differ")
    sidebar.button("Apply all").click()
    shown = f"display({NOTEBOOK[1]})"
    assert changed_cells(lab) == {1: shown}
    expect(sidebar.button("Apply all")).to_have_count(0)
    apply(lab, "Delete right")
    assert changed_cells(lab) == {1: shown, 2: f"{LAST_USE}\ndel right"}
    apply(lab, "Delete left")
    assert changed_cells(lab) == {1: shown, 2: f"{LAST_USE}\ndel left, right"}

    lab.run(10)  # the edits above it have not run, so this proves nothing
    expect(applied).to_contain_text("Run all cells to see")
    sidebar.button("Restart and Run All").click()  # in the old kernel, the old X would set the peak
    lab.answer_dialog()
    expect(applied).to_contain_text("No output changed9 cells have the same output as before.")
    expect(sidebar.plan).to_contain_text("This run has peaked at")  # so the plan is the new one

    apply(lab, "float32")
    before = changed_cells(lab)
    sidebar.button("Restart and Run All").click()
    lab.answer_dialog()
    expect(applied).to_contain_text("1 cell has not run again")
    lab.edit(3, f"# Mine.\n{before[3]}\nmine = 1")
    lab.command("docmanager:save")
    drop_cell_ids(lab, name)
    lab.reload(current=name)
    sidebar.open_tab("Plan")
    expect(applied).to_contain_text("The run stopped at an error")
    digits = "before0.6369616873after0.6369616985"
    expect(applied.locator(".mw-diff").first).to_contain_text("cell 10errorTypeError: Object of type float32")
    sidebar.button("Show 1 more").click()
    expect(applied.locator(".mw-diff")).to_contain_text(
        ["cell 10", f"cell 6{digits}", f"cell 7{digits}", "cell 8A picture differs.", f"cell 9{digits}"]
    )

    lab.edit(3, before[3].replace("12_000_000", "5"))
    expect(applied).to_contain_text("You have changed its lines since")
    expect(sidebar.button("Undo")).to_have_count(0)
    lab.edit(3, f"# Mine.\n{before[3]}\nmine = 1")
    sidebar.button("Undo").click()
    assert changed_cells(lab) == before | {3: f"# Mine.\n{NOTEBOOK[3]}\nmine = 1"}
    expect(applied).to_have_count(0)
