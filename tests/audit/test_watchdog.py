import gc
import re
import signal

import pytest

from minispec.audit import watchdog
from minispec.audit.run import audit
from minispec.audit.wording import worded
from minispec.common.errors import MinispecError

pytestmark = pytest.mark.usefixtures("few_small_cases")

DRAFTER = "class Mine:\n    def propose(self, text, k, chance):\n        return [], []\n"
ENDLESS = {
    "in a rule": "def mine(p, q, guesses, chance):\n    while True: pass  # loop",
    "drawing": "def mine(p, q, guesses, chance):\n    while True: chance.flip(1)  # loop",
    "at import": "import os\nwhile True: os.getcwd()  # loop",
    "asleep": "import time\nwhile True: time.sleep(0.01)  # loop",
    "calling": "def helper():\n    return sorted(range(999))\nwhile True: helper()  # loop",
    "catching": "while True:  # loop\n    try: sorted(range(99999))  # loop\n    except: pass  # loop",
    "in propose": DRAFTER.replace("return [], []", "while k: pass  # loop"),
    "in the constructor": DRAFTER + "    def __init__(self):\n        while True: pass  # loop",
    "in observe": DRAFTER + "    def observe(self, round):\n        while True: pass  # loop",
}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "LIMIT", 0.15)
    monkeypatch.setattr(watchdog, "TICK", 0.01)
    gc.disable()  # a full collection of the test process could take up so short a limit
    yield
    gc.enable()


@pytest.mark.parametrize("where", ENDLESS)
def test_an_endless_loop_is_stopped_with_its_line(where, impatient, tmp_path):
    (tmp_path / "mine.py").write_text(source := ENDLESS[where])
    call = {"drafter": f"{tmp_path}/mine:Mine"} if "class" in source else {"verifier": f"{tmp_path}/mine:mine"}
    with pytest.raises(MinispecError, match="for ever") as error:
        audit(**call)
    assert source.splitlines()[int(re.search(r"mine.py, line (\d+)", str(error.value))[1]) - 1].endswith("# loop")


@pytest.mark.slow
def test_a_right_rule_that_is_too_slow_for_a_real_vocabulary_passes_with_a_warning(verdict_on):
    verdict = verdict_on("verifier", "quadratic")
    assert verdict.lossless and "too slow" in worded([verdict])


def ticks_survived(monkeypatch, cpu_seconds_a_tick, source):
    """Run code that ticks the watchdog itself, on a clock that the test owns."""
    ticks = []
    monkeypatch.setattr(watchdog.time, "thread_time", lambda: 1 + cpu_seconds_a_tick * len(ticks))
    monkeypatch.setattr(watchdog.sys, "settrace", lambda tracer: None)
    names = {"watchdog": watchdog, "ticks": ticks}
    library = "import sys\ndef tick():\n    ticks.append(1)\n    watchdog._calls[-1].tick(sys._getframe())\n"
    exec(compile(library + "def long_call():\n    while True: tick()", "<library>", "exec"), names)
    with pytest.raises(watchdog.Stuck):
        watchdog.time_limited(exec, compile(source, "mine.py", "exec"), names)
    return len(ticks)


def test_the_limit_is_longer_on_a_busy_machine_and_inside_a_library(monkeypatch):
    assert ticks_survived(monkeypatch, 0.1, "while True: tick()") == pytest.approx(30, abs=3)
    assert ticks_survived(monkeypatch, 0.01, "while True: tick()") == pytest.approx(100, abs=3)
    assert ticks_survived(monkeypatch, 0.1, "long_call()") == pytest.approx(300, abs=3)


def test_the_timer_and_its_handler_are_put_back(no_tails):
    before = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)
    audit(verifier="token")
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == before
