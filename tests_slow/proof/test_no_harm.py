"""Notebooks that tempt slim into a wrong edit. Its copy must give what the original gives, now and later."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.edits.outside import code_of, save
from tests.runner.commands import LIMIT, WASTEFUL, slim
from tests.runner.confined import fingerprint

pytestmark = [pytest.mark.usefixtures("isolated"), pytest.mark.timeout(900)]

NUMPY = "import numpy as np, pandas as pd"
COUNTS = "pd.DataFrame(np.random.default_rng(1).integers(25_000, 45_000, (500_000, 8))).add_prefix('n').to_csv('n.csv', index=False)"
READ = f"{NUMPY}\ndf = pd.read_csv('n.csv')"
TORCH = "import torch\ntorch.manual_seed(1); torch.set_num_threads(1)"

# What makes the files, the cells, and what the user looks at afterwards.
CASES = {
    "an append and an insert": (
        "import sqlite3; sqlite3.connect('s.db').execute('create table t(v)')",
        [
            f"{NUMPY}, sqlite3\nbase = np.ones(5_000_000)\ntotal = (base * 2).sum()",
            "with open('all.csv', 'a') as f: print(total, file=f)\nwith sqlite3.connect('s.db') as db: db.execute('insert into t values (1)')",
        ],
        "print(open('all.csv').read(), db.execute('select * from t').fetchall())",
    ),
    "an overwritten input": (
        "np.save('x.npy', np.random.default_rng(1).random(4_000_000))",
        [f"{NUMPY}\nx = np.load('x.npy')", "half = x / 2\ntop = np.sort(half)[-1]\nnp.save('x.npy', half)"],
        "print(np.load('x.npy')[:3].astype('float32'))",
    ),
    "an overflow that only a file and a log show": (
        COUNTS,
        [
            READ,
            "import logging\nbig = df * 200_000\nbig.tail(2).to_csv('big.csv')\nlogging.warning(big.n0.sum())",
        ],
        "print(open('big.csv').read())",
    ),
    "next month's file": (
        COUNTS,
        [READ, "print(pd.concat([df, df]).max().max())"],
        "open('n.csv', 'a').write('5000000001' + ',1' * 7); exec(CELLS[0]); print(df.n0.iloc[-1])",
    ),
    "timestamps in a function": (
        "",
        [
            f"{NUMPY}\ndef moments():\n    t = np.linspace(1.8e9, 1.8e9 + 9000, 5_000_000)\n    late = t + 60\n    return np.sort(late)[::999].copy()",
            "np.savetxt('t.txt', moments(), fmt='%.1f')",
        ],
        "print(len(set(open('t.txt'))))",
    ),
    "tiny differences of unseeded numbers": (
        "",
        [
            f"{NUMPY}\nx = np.random.rand(5_000_000)",
            "slope = (np.exp(x + 1e-9) - np.exp(x)) / 1e-9\nprint(slope.mean(), 'ms')",
            "print(len(np.sort(slope)))",  # needs all of slope, so slim can't delete it
        ],
        "print(round(float(slope.mean()), 1))",
    ),
    "a branch that never ran": (
        "",
        [
            f"{NUMPY}\ndef axis(real):\n    if real:\n        return np.linspace(1.8e9, 1.8e9 + 99, 4_000_000)\n    return np.linspace(0, 1, 4_000_000)",
            "t = axis(False)\nprint(len(np.sort(np.cos(t))))",
        ],
        "print(len(np.unique(axis(True))))",
    ),
    "the user's own split": (
        "",
        [
            f"{NUMPY}\ndef train_test_split(X, y):\n    return X[:900].copy(), y[:900], X[900:].copy(), y[900:]",
            "grey = np.full((12_000, 900), 200, 'uint8'); y = np.arange(12_000)\nX = grey / 255",
            "a, b, c, d = train_test_split(X, y)\nnp.savez('s.npz', b=b[:5], c=c[0, :5])",
        ],
        "print([one.round(5).tolist() for one in np.load('s.npz').values()][0], np.load('s.npz')['c'].max() < 1)",
    ),
    "a transformer's padding": (
        "",
        [
            f"{TORCH}\nnet = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(16, 2, 256, batch_first=True), 2).eval()",
            "x = torch.randn(500, 50, 16); mask = torch.arange(50).expand(500, 50) > 30\nout = net(x, src_key_padding_mask=mask)",
            "torch.save(out.mean(1).detach(), 'e.pt')",
        ],
        "print(torch.load('e.pt')[0])",
    ),
    "a backward pass in another file": (
        "open('steps.py', 'w').write('def learn(optimizer, loss): loss.backward(); optimizer.step()')",
        [
            f"{TORCH}\nfrom steps import learn\nnet = torch.nn.Sequential(torch.nn.Linear(200, 300), torch.nn.Tanh(), torch.nn.Linear(300, 1))",
            "x, total = torch.randn(9000, 200), 0\nfor _ in range(8):\n    loss = net(x).square().mean()\n    total += loss",
            "learn(torch.optim.SGD(net.parameters(), 0.1), total + net[0].bias.sum())",
        ],
        "print(net[2].bias)",
    ),
    "a fit in order": (
        "",
        [
            f"{NUMPY}, keras\nkeras.utils.set_random_seed(1)\nX = np.random.rand(16_000, 900).astype('float32'); y = np.arange(16_000) / 999",
            "model = keras.Sequential([keras.layers.Dense(1)]); model.compile(keras.optimizers.SGD(0.001), 'mse')",
            "model.fit(X, y, batch_size=800, shuffle=False, verbose=0);",
        ],
        "print(model.get_weights()[0].sum())",
    ),
}


def afterwards(cells, probe, folder):
    quietly = "with contextlib.redirect_stdout(io.StringIO()):\n    for cell in CELLS: exec(cell)"
    program = f"import contextlib, io\nCELLS = {cells!r}\n{quietly}\n{probe}"
    copy = shutil.copytree("work", folder)
    return subprocess.run([sys.executable, "-c", program], cwd=copy, capture_output=True, check=True).stdout


@pytest.mark.parametrize("name", CASES)
def test_slim_harms_nothing(name):
    setup, cells, probe = CASES[name]
    Path("work").mkdir()
    subprocess.run([sys.executable, "-c", f"{NUMPY}\n{setup}"], cwd="work", check=True)
    save("work/n.ipynb", cells)
    untouched = fingerprint(Path("work"))
    done = slim(None, notebook="work/n.ipynb")
    assert done.returncode == 0, done.stdout + done.stderr
    assert fingerprint(Path("work")) == untouched
    assert afterwards(code_of("out.ipynb"), probe, "edited") == afterwards(cells, probe, "plain"), done.stdout


def test_a_file_that_is_too_large_to_read_gets_no_guessed_types():
    Path("wide.csv").write_text("key,a,b,c,d,e,f,g\n" + ",1.5,2.5,3.5,4.5,5.5,6.5,7.5\n" * 2_000_000)
    cells = [LIMIT.format(150), "df = pd.read_csv('wide.csv')"]
    done = slim(cells, "--runs", "3")  # too few to finish it with overflow, and so to see the whole file
    assert (done.returncode, code_of("out.ipynb")) == (1, cells)


def test_a_notebook_that_runs_out_is_made_to_finish():
    cells = [LIMIT.format(290), WASTEFUL[1].replace("12_000", "20_000"), *WASTEFUL[2:]]
    done = slim(cells, "--budget", "1GB")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "The original ran out of memory" in done.stdout
    assert "X -= " in code_of("out.ipynb")[2]


def test_with_too_few_runs_for_overflow_only_sure_edits_make_it_finish():
    cells = [LIMIT.format(290), WASTEFUL[1].replace("12_000", "20_000"), *WASTEFUL[2:]]
    done = slim(cells, "--runs", "3")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ran out of memory in cell 3" in done.stdout
    assert "X -= " in code_of("out.ipynb")[2]


def test_a_shuffled_fit_loses_its_copy_and_keeps_every_bit():
    cells = [cell.replace("shuffle=False", "epochs=2") for cell in CASES["a fit in order"][1]]
    done = slim(cells, "--exact")
    assert 'shuffle="keras"' in code_of("out.ipynb")[2], done.stdout


def test_a_slim_copy_has_nothing_more_to_give():
    assert slim(WASTEFUL).returncode == 0
    assert code_of("out.ipynb") != WASTEFUL
    assert "unchanged" in slim(None, notebook="out.ipynb", output="again.ipynb").stdout
    assert Path("again.ipynb").read_bytes() == Path("out.ipynb").read_bytes()


def test_a_notebook_that_cannot_be_helped_or_is_broken():
    done = slim(["import numpy as np", "X = np.ones((10**7, 10**7), 'uint8')"])
    assert done.returncode == 1
    assert "still doesn't finish" in done.stderr
    Path("out.ipynb").unlink()
    done = slim(["1 / 0"])
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
    assert not Path("out.ipynb").exists()


def test_exact_with_unsteady_output_and_a_budget_out_of_reach():
    done = slim([*WASTEFUL, "import os\nprint(os.urandom(8).hex())"], "--exact", "--budget", "50MB")
    assert done.returncode == 3
    assert "float32" not in Path("out.ipynb").read_text()
    assert "X = raw[:, i : i + " in Path("out.ipynb").read_text()
    assert "The same (bit for bit): 1 output" in done.stdout
    assert "The output of cell 5 differs between two runs of the same code" in done.stdout
    assert "over the budget of 50 MB" in done.stdout
