import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jupyter_memwatch.errors import Refusal


@st.composite
def views(draw):
    """Code for a view of `{}`, which has two axes."""
    rows, columns = (draw(st.slices(size)) for size in (40, 6))
    return f"{{}}[{rows}, {columns}]{draw(st.sampled_from(['', '.T']))}"


@settings(max_examples=120, suppress_health_check=list(HealthCheck))
@given(views(), views(), st.sampled_from(["a", "P[:40]"]), st.sampled_from("CF"))
def test_a_write_reaches_the_same_values_after_compact(notebook, outer, inner, source, order):
    made = f"P = np.arange(600_000.0).reshape(-1, 6).copy({order!r})\na = {outer.format('P[:40]')}"
    code, untouched = f"{made}\nb = {inner.format(source)}\ndel P", {"np": np}
    exec(code, untouched)
    exec(code, notebook.shell.user_ns)
    try:
        notebook.command("%memwatch compact a")
    except Refusal:
        assert source != "a"  # one that lies inside the other can always follow
    for names in (untouched, notebook.shell.user_ns):
        exec("a += 0.5; b *= 2", names)
    assert all(np.array_equal(notebook.eval(name), untouched[name]) for name in "ab")
