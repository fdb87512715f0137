"""An excerpt shows each change in a piece of code that means what it does in the cell."""

from jupyter_memwatch.source.replace import excerpt, lines_after, replacing
from jupyter_memwatch.source.script import CodeCell, Script


def excerpt_with_zeros(*sources):
    """Replace the value of each assignment."""
    script = Script(CodeCell(text, f"cell {number}") for number, text in enumerate(sources, 1))
    assignments = [one for one in script.statements.values() if hasattr(one.node, "targets")]
    return excerpt(script, [replacing(one, one.node.value, "0") for one in assignments])


def test_one_line_of_a_block_stands_alone():
    assert excerpt_with_zeros("def f():\n    start()\n    a = 1\n    return a") == "a = 0"


def test_changes_in_two_cells():
    shown = excerpt_with_zeros(
        "def f():\n    a = 1", "print('a much longer line than the first cell')\nb = 2"
    )
    assert shown == "# In cell 1:\na = 0\n\n# In cell 2:\nb = 0"


def test_changes_in_two_blocks():
    source = "if big:\n    a = 1\nelif small:\n    a = 2\nelse:\n    a = 3"
    zeros = source.translate(str.maketrans("123", "000"))
    assert excerpt_with_zeros(f"start()\n{source}\nend()") == zeros
    assert excerpt_with_zeros(source.replace("a = 1", "pass")) == zeros.replace("a = 0", "pass", 1)


def test_a_line_after_a_loop_is_not_shown_as_part_of_its_body():
    loop = "for row in X:\n    show(row)\n    total += row"
    script = Script([CodeCell(f"start()\n{loop}\nend()")])
    assert excerpt(script, [lines_after(script.top[1], "del X")]) == f"{loop}\ndel X"
