import os
import subprocess
import sys
from pathlib import Path

import pytest

import minispec

LOSSY = "from minispec.audit.wrong import resample_from_p as verify"


def audit_in(folder, source, **streams):
    (folder / "token.py").write_text(source)  # a name that the standard library has too
    (folder / "helper.py").write_text(LOSSY)
    # -P keeps the current folder off the import path, as the `minispec` script does.
    command = [sys.executable, "-P", "-m", "minispec", "audit", "--verifier", "token:verify"]
    environment = os.environ | {"PYTHONPATH": str(Path(minispec.__file__).parent.parent), "PYTHONUNBUFFERED": ""}
    return subprocess.run(command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True, **streams)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source, status, said",
    [
        ("def verify(p, q, guesses, chance):\n    return [chance.pick(p[0])]", 0, "lossless"),
        ("from helper import verify", 1, "counterexample"),
        ("def verify(p, q, guesses, chance):\n    print(p / 0)", 2, "malformed"),
        ("def verify(p, q, guesses, chance):\n    while True: pass", 2, "token.py, line 2"),
    ],
)
def test_a_rule_in_the_current_folder_decides_the_exit_status(source, status, said, tmp_path):
    done = audit_in(tmp_path, source, stdout=subprocess.PIPE)
    assert done.returncode == status
    if status == 2:
        assert done.stdout == "" and said in done.stderr and done.stderr.count("\n") == 1
    else:
        assert done.stderr == "" and said in done.stdout


def test_a_lossy_verdict_keeps_its_status_when_the_pipe_is_closed(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = audit_in(tmp_path, "from helper import verify", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, "")
