"""Runs cells without a kernel."""

import ast
import contextlib
import io

from IPython.core.inputtransformer2 import TransformerManager

from tests.edits.programs import lookup


class Shell:
    """Runs cells much as IPython does, and hundreds of times faster than a kernel."""

    def __init__(self):
        self.names = {"get_ipython": lambda: self, "lookup": lookup, "display": show}

    def run_line_magic(self, _time, line):
        exec(line, self.names)

    def run_cell_magic(self, _time, _line, body):
        self.run(body)

    def run(self, cell):
        *first, last = ast.parse(TransformerManager().transform_cell(cell)).body
        exec(compile(ast.Module(first, []), "cell", "exec"), self.names)
        if isinstance(last, ast.Expr) and not cell.rstrip().endswith(";"):
            show(eval(ast.unparse(last), self.names))
        else:
            exec(ast.unparse(last), self.names)


def show(value):
    if value is not None:
        print("Out:", value)


def shown(cells):
    shell = Shell()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        for cell in cells:
            shell.run(cell)
    return printed.getvalue()
