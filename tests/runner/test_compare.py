"""`jupyter memwatch compare`, as a user runs it."""

import socket
from pathlib import Path

import pytest

from tests.runner.commands import compare

pytestmark = pytest.mark.usefixtures("isolated")

UNSEEDED = [
    "import os, random, tempfile, time, numpy as np\nstart = time.time()",
    "old, new = np.random.rand(9), np.random.default_rng().normal(size=9)\nprint(old, new, object())",
    "drawn = random.random(), random.Random().random(), list(set('abc')), tempfile.mkdtemp(), os.getcwd()",
    "os.chdir('old'); os.system('mkdir a && cd a'); os.makedirs('../out')",
    "os.chdir(os.path.dirname(os.environ['JPY_SESSION_NAME']) + '/out')",
    "%%time\n%%sh\nmkdir deep && cd deep",
    "np.save('new', new)",
    "os.system('echo from a child >&2')\nprint(f'took {time.time() - start:.4f} s')",
    "took = time.time() - start",
]


@pytest.mark.thorough
def test_an_unseeded_notebook_equals_itself_without_a_second_look():
    Path("old").mkdir()
    done = compare(UNSEEDED, UNSEEDED, "--exact")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "1 file and 5 variables" in done.stdout
    assert done.stdout.endswith("The results are the same.\n")
    assert "to see what differs" not in done.stderr
    assert not Path("out").exists()


def test_each_difference_is_named_and_both_curves_are_drawn():
    def version(value, rows):
        return [
            f"import logging, os, numpy as np\nnp.ones({rows}).sum();",
            f"X = np.zeros((900, 900)); X[800, 7] = {value}\nnoise = os.urandom(8)\nprint('sum', X.sum())",
            (
                f"logging.warning('<b>%s', {value})\n"
                f"with open('r.txt', 'w') as file: print(1, {value}, sep='\\n', file=file)"
            ),
        ]

    done = compare([*version(1, 30_000_000), "gone = 1"], version(2, 1), "--report", "r.html")
    assert done.returncode == 4, done.stdout + done.stderr
    for text in (
        "The output of cell 2 changed: sum 1.0 → sum 2.0",
        "stderr in cell 3 changed: WARNING:root:<b>1 → WARNING:root:<b>2",
        "The file r.txt, line 2 changed: 1 → 2",
        "X[800, 7] changed: 1.0 → 2.0",
        "No longer there at the end: gone.",
        "noise differs between two runs of the same code",
    ):
        assert text in done.stdout
    assert float(done.stdout.partition("The peak is ")[2].partition(" MB lower")[0]) == pytest.approx(
        235, abs=20
    )
    page = Path("r.html").read_text()
    assert page.count("<polyline") == 2
    assert "root:&lt;b&gt;1" in page


def test_a_refusal_stops_the_command_and_names_the_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        cells = [
            f"import socket\ntry: socket.create_connection({server.getsockname()})\nexcept OSError: pass"
        ]
        done = compare(cells, cells)
        assert (done.returncode, done.stdout) == (2, "")
        assert f"connects to 127.0.0.1:{server.getsockname()[1]}." in done.stderr
        assert "--unconfined" in done.stderr
