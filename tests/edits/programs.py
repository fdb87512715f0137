"""Random notebooks full of what makes an edit unsafe: aliases, views, closures, branches and strings."""

import random
import textwrap

NAMES = ("a", "b", "c", "d")

# {x} is bound by the statement. {y} and {z} must be bound already.
MAKE = (
    "{x} = fresh()",
    "{x} = {y} * 2",
    "part = rng.random(N)\n{x} = np.log1p(part * 3)",
    "{x} = rng.random(N)\n{x} = {x} - {x}.mean()",
    "part = {y} + 1\nhead = part[:10]\n{x} = fresh() + head[0]",
    "{x} = {y} + {z}",
    "{x} = ({y} - {y}.mean()) / ({y}.std() + 1)",
    "{x} = np.sqrt(np.abs({y}) + 1)  # é, and a comment",
    "{x} = (\n    {y} / 3\n    + 1\n)",
    "{x} = {y}",
    "{x} = {y}[::-1]",
    "{x} = {y}.reshape(-1)",
    "{x} = fresh(); {x} = {x} - 1; print(total({x}))",
    "{x} = fresh()\nhead = {x}[:10]\nprint(total(head))",
    "{x} = fresh()\nhead = {x}[:10]\n{x}[0] = 5\nprint(total(head))",
    "{x} = (fresh() * 9).astype(int)\n{x} = {x} / 2",
    "{x} = fresh().astype('float32')\n{x} = {x} + fresh()",
    "if flag():\n    {x} = fresh()\nelse:\n    {x} = {y} - 1",
    "with np.errstate(all='ignore'):\n    {x} = {y} / 2",
    "with open(os.devnull):\n    part = {y} + 1\n    {x} = part * 2",
    "def step(v):\n    t = v / 2\n    u = t\n    t = t - 1\n    return t + u\n{x} = step({y})",
    "def step(v):\n    t = v / 2\n    t = t - t.mean()\n    w = t + v\n    return w * 2\n{x} = step({y})",
    "def step(v):\n    f = lambda: t\n    t = v + 1\n    w = t + 1\n    return f() + w\n{x} = step({y})",
)
USE = (
    "print(total({y}))",
    "total({y})",
    "{y}[:3]",
    "{y}.sum();",
    "{y} = {y} * 3",
    "{y} = {y} - {z}",
    "{y}[0] += 1",
    "kept.append({y})",
    "print([total(one) for one in kept])",
    "print([total(call()) for call in calls])",
    "if flag():\n    print(total({y}))",
    "if flag(): {y} = fresh()",
    "if flag():\n    {y} = fresh()\n    print(total({y}))\nelif flag():\n    print(total({z}))",
    "for i in range(2):\n    print(total({y}))\n    {y} = {z} + i",
    "for i in range(3):\n    t = {y} + i\n    if flag():\n        continue\n    print(total(t))",
    "for i in range(3):\n    t = {y} + i\n    if flag():\n        break\n    t = {z}\nprint(total(t))",
    "for i in range(int(flag())):\n    {y} = fresh()\nelse:\n    print(total({z}))",
    "n = 0\nwhile total({y}) and n < 2:\n    n += 1\n    {y} = fresh()",
    "try:\n    1 / int(flag())\n    {y} = fresh()\nexcept ZeroDivisionError:\n    print(total({z}))",
    "with suppress(ZeroDivisionError):\n    1 / int(flag())\n    {y} = fresh()",
    "print(look())",
    "%time print(total({y}))",
    "%time {y} = {z} + 1",
)
# Each of these keeps a name for good, so they are rare.
PIN = (
    "def look():\n    return total({y})\nprint(look())",
    "calls.append(lambda: {y})",
    "def later():\n    return {y}\ncalls.append(later)",
    "def swap():\n    global {y}\n    {y} = fresh()\nswap()",
    "class Box:\n    def get(self):\n        return {y}\ncalls.append(Box().get)",
    "lazy = ({y} for _ in range(99))\ncalls.append(lambda lazy=lazy: next(lazy))",
    "query = '{y} * 1'\ncalls.append(lambda query=query: lookup(query))",
    "print(total(eval('{y}')))",
    "print(total(globals()[chr(ord('{y}'))]))",
)
SETUP = """
import os, itertools, numpy as np
from contextlib import suppress
rng, flags = np.random.default_rng({seed}), itertools.cycle({flags})
N = {size}
fresh = lambda: rng.random(N)
flag = lambda: next(flags)
total = lambda v: float(v[::{stride}] @ np.arange(len(v[::{stride}])))
kept, calls = [], []
def look():
    return 0
"""


def lookup(expression):
    """As `DataFrame.query` and DuckDB do, it reads the caller's variables. Tests make it a builtin."""
    import sys

    return eval(expression, sys._getframe(1).f_globals)


def notebook(seed, *, size=8, statements=14):
    """Cells that run without an error. The last reads whatever the others have left hidden."""
    chance = random.Random(seed)
    flags = [chance.random() < 0.5 for _ in range(7)]
    cells = [
        SETUP.format(seed=seed, flags=flags, size=size, stride=max(1, size // 100)).strip(),
        "a = fresh()",
    ]
    bound = ["a"]
    for _ in range(statements):
        forms = chance.choices((MAKE, USE, PIN), weights=(10, 10, 1))[0]
        names = {"x": chance.choice(NAMES), "y": chance.choice(bound), "z": chance.choice(bound)}
        code = chance.choice(forms).format(**names)
        if forms is MAKE and names["x"] not in bound:
            bound.append(names["x"])
        if chance.random() < 0.1 and not code.startswith(("%", "def", "class")):
            code = "if True:\n" + textwrap.indent(code, "\t" if "\n" not in code else "    ")
        if chance.random() < 0.5:
            cells[-1] += chance.choice(("\n", "\n\n# a note\n")) + code
        else:
            cells.append(chance.choice(("", "", "", "\n", "%%time\n")) + code)
    return [
        *cells,
        "print([total(one) for one in kept], [total(call()) for call in calls], look())",
        "done = 1",
    ]
