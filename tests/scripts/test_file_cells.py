import ast

from hypothesis import given
from hypothesis import strategies as st

from jupyter_memwatch.source.cell import Source
from jupyter_memwatch.source.file_cells import file_cells

PIECES = ["a = 1", "b = 2; c = 3", "", "# note", "@d\ndef f():\n    return 1", "g = (1,\n  2); h = 4"]
PIECES += ["for i in x:\n    pass", "if a:\n    pass\nelse:\n    j = 5"]
blocks = st.lists(st.sampled_from(PIECES), max_size=6).map("\n".join)


@given(blocks, blocks, blocks, st.sampled_from(["    ", "\t", "  "]))
def test_the_cells_have_each_statement_once_on_its_own_line(before, guarded, after, indent):
    inside = "".join(f"{indent}{line}\n" for line in f"pass\n{guarded}".split("\n"))
    text = f"{before}\nif __name__ == '__main__':\n{inside}{after}"
    cells = file_cells(text, ast.parse(text))
    unguarded = ast.parse(f"{before}\n\npass\n{guarded}\n{after}").body
    sources = [Source(cell.text) for cell in cells]
    found = [
        (source.typed_line(node.lineno), ast.dump(node)) for source in sources for node in source.statements
    ]
    assert found == [(node.lineno, ast.dump(node)) for node in unguarded]
    assert [ast.dump(node) for cell in cells for node in cell.nodes] == [dump for _, dump in found]
