"""A training step's parts and VRAM in the table, on made-up updates."""

from playwright.sync_api import expect

from jupyter_memwatch.model import CodeLine, Command, Finding, Parts, Run, Span, Vram
from tests.browser.updates import GB, MB, cell, state

PARTS = Parts(
    memory="GPU-a",
    weights=GB,
    gradients=0,
    optimizer=2 * GB,
    activations=6 * GB,
    temporaries=GB,
    peak=10 * GB,
    phase="backward",
    at=CodeLine(execution_count=2, cell_id="id-2", line=4, source="loss.backward()"),
    cache=500 * MB,
    context=300 * MB,
)


def on_gpu(serial, *, sampled, **more):
    return cell(serial, 2 * serial, vram={"GPU-a": Vram(live=Span(0, 0, 10 * GB), sampled=sampled)}, **more)


def expect_the_parts(place):
    bar = place.get_by_role("figure", name="What the step's peak is made of")
    expect(bar.locator("dl > div")).to_have_text(
        ["Weights1 GB", "Optimizer state2 GB", "Activations6 GB", "Temporaries1 GB"]
    )
    expect(bar).to_contain_text("On top of that: cache 500 MB · CUDA context 300 MB")
    widths = [one.bounding_box()["width"] for one in bar.locator(".mw-account-bar i").all()]
    assert [round(width / widths[0]) for width in widths] == [1, 2, 6, 1]


def test_a_card_and_a_row_show_the_parts_and_a_lower_bound_is_marked(widget):
    trained = on_gpu(2, sampled=False, run_count=1, runs=(Run("fit", (), "torch", 64, PARTS, 1200),))
    card = Finding(id="step:2", kind="step", message="A training step peaks.", parts=PARTS)
    widget.show(cells=(on_gpu(1, sampled=True), trained), state=state(findings=(card,)))
    expect_the_parts(widget.finding("step"))
    widget.open_tab("Cells")
    expect(widget.root.locator(".mw-cells tbody td:last-child")).to_have_text(["10 GB", "≥ 10 GB"])
    widget.button("parts of a step").click()
    expect(widget.peak).to_contain_text("with a batch of 64 peaks at 10 GB on the GPU, in the backward pass.")
    expect(widget.peak).to_contain_text("Batches of up to about 1,200 would fit.")
    expect_the_parts(widget.peak)


def test_a_peak_that_merely_offers_overflow_is_not_called_a_failure(widget):
    remedies = (Command("overflow").remedy("Use the disk:"),)
    for kind, alarms in (("peak", 0), ("oom", 1)):
        widget.show(state=state(findings=(Finding(id=kind, kind=kind, message=kind, remedies=remedies),)))
        expect(widget.finding(kind)).to_be_visible()
        expect(widget.root.get_by_text("A cell ran out of RAM")).to_have_count(alarms)
