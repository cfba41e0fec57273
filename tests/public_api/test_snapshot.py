"""Compares the public names and signatures with `snapshot.txt`.

After an intended change, run `make api`. A line that is removed or changed is a breaking change,
and needs an upgrade step in CHANGELOG.md.
"""

import subprocess
import sys
from pathlib import Path

DIRECTORY = Path(__file__).parent


def test_public_names_and_signatures_match_snapshot():
    # Importing the pytest plugin in this process would disable its assertion rewriting.
    command = [sys.executable, "-m", "tests.public_api.describe_api"]
    description = subprocess.check_output(command, cwd=DIRECTORY.parents[1], text=True)
    assert description.splitlines() == (DIRECTORY / "snapshot.txt").read_text().splitlines()
