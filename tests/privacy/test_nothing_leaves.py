"""Secrets are planted in real kernels, and looked for in every file and output that we write."""

import json
import re
import shutil
from pathlib import Path
from random import Random

import pytest

from jupyter_memwatch import codec
from jupyter_memwatch.recorder.reader import read_update
from tests.edits.outside import save
from tests.privacy.planting import EXPRESSIONS, STATEMENTS, found_in, plant, secret
from tests.runner.commands import PROGRAM, compare, run
from tests.support.kernel import wait_until

pytestmark = pytest.mark.usefixtures("isolated")

SETUP = (
    "import os, time, numpy as np\nopen('nothing.py', 'w').close()\ndef use(*args, **options):\n    return 0"
)
SAMPLES = Path(__file__).parents[1] / "samples"


class Planter:
    def __init__(self, seed):
        self.random, self.secrets = Random(seed), []

    def __call__(self, form, **options):
        self.secrets.append(secret(self.random, **options))
        return plant(form, self.secrets[-1])

    def cells(self):
        """Each expression makes float64, so that a card, a variable and a cell all quote it."""
        made = (f"X{at} = np.arange(150_000) / 7 + {form}" for at, form in enumerate(EXPRESSIONS))
        return [SETUP, *map(self, [*STATEMENTS, *made])]


def files_under(folder, pattern="*"):
    return "".join(path.read_text(errors="ignore") for path in folder.rglob(pattern) if path.is_file())


def test_a_live_kernel_and_its_crash(kernel, monkeypatch):
    planted, shown = Planter(0), []
    (kernel.folder / "users.txt").write_text(planted("@~example.org @"))
    (kernel.folder / "helpers.py").write_text(
        planted(
            "import time, numpy as np\ndef load(key=len('@')):\n"
            "    parts = [np.ones(10**6) for _ in range(9)]\n"
            "    return np.array(\n        parts[: len('@') + 9]\n    ), time.sleep(0.2)"
        )
    )
    kernel.run(planted('early = "@"\nimport numpy as np\nbefore = np.arange(150_000) / len("@")'))
    kernel.run("%load_ext jupyter_memwatch\n%config MemWatch.min_bytes = 1_000_000\n%memwatch on")
    for cell in planted.cells():
        kernel.run(cell)
    kernel.run('by_user = {one: np.arange(300_000) / 3 for one in open("users.txt").read().split()}')
    kernel.run('table = {"sepal width": np.arange(400_000) / 3}\nimport helpers\nloaded = helpers.load()')
    kernel.run(planted('raise MemoryError(use("@"))'), check=False)
    commands = ["cells", "vars", "advice", "peak", "plan", "why by_user", "why X0", "float32 X4 by_user"]
    commands += ["report r.html", "report r.json"]
    shown += [kernel.run(f"%memwatch {command}") for command in commands]
    shown.append(kernel.run(planted('%%memwatch -f helpers.load\nuse("@"), len(helpers.load());')))
    shown.append(kernel.run("import jupyter_memwatch\nprint(jupyter_memwatch.figure().to_json())"))
    shown.append(kernel.run("%memwatch"))
    assert planted.secrets[-3] in json.dumps(kernel.request("unmask", " ".join(map(str, range(99)))))

    kernel.send(planted('use("@"), open("began", "w").close(), time.sleep(600)'))
    wait_until((kernel.folder / "began").exists)
    kernel.kill()
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(kernel.runtime_dir))
    crash = wait_until(lambda: "time.sleep(600)" in (text := run([PROGRAM, "crash"]).stdout) and text)
    written = {
        "crash": crash,
        "journal": files_under(kernel.runtime_dir / "memwatch"),
        "reports": files_under(kernel.folder, "r.*"),
        "outputs": json.dumps([(one.text, one.displays) for one in shown]),
    }
    assert {where: found_in(text, planted.secrets) for where, text in written.items()} == {
        where: [] for where in written
    }
    assert all(name in written["reports"] for name in ("users.txt", "table['sepal width']", "by_user"))


def test_columns_named_after_values_in_the_data(kernel):
    labels = ["4111111111111111", "555-123-4567", "k7Qx81LmZp0vTn"]
    (kernel.folder / "labels.txt").write_text(" ".join(labels))
    kernel.run("%load_ext jupyter_memwatch\n%config MemWatch.min_bytes = 1_000_000\n%memwatch on")
    kernel.run(
        "import numpy as np, pandas as pd\ncard, phone, token = open('labels.txt').read().split()\n"
        "rows = np.arange(400_000)\n"
        "wide = pd.DataFrame({int(card): rows + 2.0**40, phone: rows + 2.0**41, 'paid': rows + 2.0**42,\n"
        "    token: pd.Series(['north', 'south'] * 200_000, dtype=object).str.upper(), 'x': np.sin(rows)})"
    )
    written = "".join(kernel.run(f"%memwatch {command}").text for command in ("advice", "report r.json"))
    written += kernel.run("%memwatch float32 wide", check=False).stderr
    written += files_under(kernel.folder, "r.*") + files_under(kernel.runtime_dir / "memwatch")
    assert (found_in(written, labels), "'paid'" in written) == ([], True)


def test_the_value_that_a_card_quotes_is_shown_and_never_stored(kernel):
    kernel.run("%load_ext jupyter_memwatch\n%config MemWatch.min_bytes = 1_000_000\n%memwatch on")
    kernel.run("import numpy as np\nX = np.random.default_rng(0).random(300_000)\nX[9] = 10_000 / 123")
    assert "as in 81.30081301 → " in kernel.run("%memwatch advice").text
    kernel.run("%memwatch report r.json\n%memwatch report r.html")
    for written in (files_under(kernel.folder, "r.*"), files_under(kernel.runtime_dir / "memwatch")):
        assert re.search(r"would change by at most [\d.]+\.[ \"]", written)
        assert "81.3008" not in written


def test_what_run_prints_and_writes(monkeypatch):
    planted = Planter(1)
    monkeypatch.setenv("FROM_OUTSIDE", planted("@", kind="token"))
    fails = planted('word = "@"\nraise OSError(f"no way in with {word} or {os.environ[\'FROM_OUTSIDE\']}")')
    save("private.ipynb", [*planted.cells(), planted("Y = np.ones(4_000_000) + use('@')"), fails])
    Path("private.ipynb").chmod(0o600)
    done = run([PROGRAM, "run", "private.ipynb", "--report", "r.html"])
    assert "failed with OSError: no way in with <hidden> or <hidden>" in done.stderr
    assert not found_in(done.stdout + done.stderr + Path("r.html").read_text(), planted.secrets)
    assert Path("r.html").stat().st_mode & 0o777 == 0o600


def test_the_edits_that_run_gives_hide_columns_named_after_values():
    labels = ["jane.doe@example.org", "555-123-4567"]
    Path("labels.txt").write_text(" ".join(labels))
    load = "def load():\n    names = [*open('labels.txt').read().split(), 'paid']\n"
    load += "    return pd.DataFrame(np.random.rand(4_000_000, 3), columns=names, copy=False).assign(n=1)"
    Path("job.py").write_text(
        f"import numpy as np, pandas as pd\n{load}\ndf = load()\nY = np.ones(30_000_000)\nprint(len(df))"
    )
    done = run([PROGRAM, "run", "job.py", "--report", "r.html"])
    assert '"paid": "float32"' in done.stderr
    assert not found_in(done.stderr + Path("r.html").read_text(), labels)


def test_what_compare_prints_and_writes():
    planted = Planter(2)
    Path("users.txt").write_text(planted("@"))
    form = 'word = "@"\nprint("using", word)\nspent = {open("users.txt").read(): NUMBER}\nscore = NUMBER'
    before, after = ([planted(form).replace("NUMBER", number)] for number in ("1", "2"))
    done = compare(before, after, "--report", "both.json")
    assert (done.returncode, "score changed: 1 → 2" in done.stdout) == (4, True)
    assert not found_in(done.stdout + done.stderr + Path("both.json").read_text(), planted.secrets)


def test_a_file_that_is_no_notebook_is_not_quoted():
    Path("keys.ipynb").write_text("swordfish")
    done = run([PROGRAM, "run", "keys.ipynb"])
    assert ("not a valid notebook" in done.stderr, "swordfish" in done.stderr) == (True, False)


def test_a_journal_from_before_masking_opens_whole_and_masked(monkeypatch, tmp_path):
    [journal] = (SAMPLES / "journal-1-unmasked").iterdir()
    secrets = ["swordfish", "k7Qx81LmZp0vTn", "jane.doe@example.org", "opensesame"]
    assert found_in(files_under(journal), secrets) == secrets
    shutil.copytree(journal, tmp_path / "runtime" / "memwatch" / journal.name)
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path / "runtime"))
    update = read_update(journal.name.partition(".")[0])
    assert not found_in(codec.dumps(update) + run([PROGRAM, "crash"]).stdout, secrets)
    assert [cell.status for cell in update.cells] == [*["ok"] * 6, "killed"]
    assert len(update.samples) == len((journal / "samples.jsonl").read_text().splitlines()) - 1
    stored = json.loads((journal / "snapshot.json").read_text())
    assert [one.bytes for one in update.state.variables] == [one["bytes"] for one in stored["variables"]]
    assert [one.kind for one in update.state.findings] == [one["kind"] for one in stored["findings"]]
    assert 'read("train.csv")' in codec.dumps(update).replace('\\"', '"')
