"""Type-checks `typed_program.py`, as an application's own checks would."""

import json
import subprocess
import sys
from pathlib import Path

PROGRAM_PATH = Path(__file__).with_name("typed_program.py")
ROOT = PROGRAM_PATH.parents[2]


def run_checker(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_typed_program_passes_mypy():
    run_checker("mypy", "--strict", PROGRAM_PATH)


def test_typed_program_passes_pyright(tmp_path):
    configuration = {"extraPaths": [str(ROOT)], "reportUnnecessaryTypeIgnoreComment": "error"}
    (tmp_path / "pyrightconfig.json").write_text(json.dumps(configuration))
    run_checker("pyright", "--project", tmp_path, "--pythonpath", sys.executable, PROGRAM_PATH)
