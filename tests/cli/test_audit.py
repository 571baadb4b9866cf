import os
import subprocess
import sys
from pathlib import Path

import pytest

import minispec


@pytest.mark.parametrize(
    "source, status, said",
    [
        ("def verify(p, q, guesses, chance):\n    return [chance.pick(p[0])]", 0, "lossless"),
        ("from helper import verify", 1, "counterexample"),
        ("def verify(p, q, guesses, chance):\n    print(p / 0)", 2, "malformed"),
    ],
)
def test_a_rule_in_the_current_folder_decides_the_exit_status(source, status, said, tmp_path):
    (tmp_path / "token.py").write_text(source)  # a name that the standard library has too
    (tmp_path / "helper.py").write_text("from minispec.audit.wrong import resample_from_p as verify")
    # -P keeps the current folder off the import path, as the `minispec` script does.
    command = [sys.executable, "-P", "-m", "minispec", "audit", "--verifier", "token:verify"]
    environment = os.environ | {"PYTHONPATH": str(Path(minispec.__file__).parent.parent)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == status
    if status == 2:
        assert done.stdout == "" and said in done.stderr and done.stderr.count("\n") == 1
    else:
        assert done.stderr == "" and said in done.stdout
