import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "generate_types.py"


def generate(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


def test_drift_fails_the_check_and_is_left_alone(tmp_path):
    target = tmp_path / "records.ts"
    generate(target)
    drifted = target.read_text().replace("readonly peak_line: number | null;", "readonly peak_line: number;")
    target.write_text(drifted)
    checked = generate("--check", target)
    assert checked.returncode == 1
    assert "Run: python scripts/generate_types.py" in checked.stderr
    assert target.read_text() == drifted
