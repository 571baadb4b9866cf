from types import SimpleNamespace

from minispec.model import timing
from minispec.model.timing import RoundTime, TimedDrafter, r_and_v


def test_r_and_v_leave_out_both_prefills_a_stall_and_rounds_with_no_guess():
    plain = [RoundTime(seconds, 0, 0) for seconds in (90, 2, 2, 50)]
    usual = RoundTime(5, 2, 4)
    speculative = [RoundTime(90, 0, 0), RoundTime(70, 67, 4), usual, RoundTime(2, 0, 0), RoundTime(60, 30, 4), usual]
    assert r_and_v(plain, speculative) == (0.25, 1.5)
    assert r_and_v(plain[:1], speculative) is r_and_v(plain, speculative[:1]) is None


def test_a_lap_is_the_time_spent_proposing_and_observing(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", iter([0, 2, 10, 13]).__next__)
    seen = []
    timed = TimedDrafter(SimpleNamespace(propose=lambda text, k, chance: (text[:k], None), observe=seen.append))
    assert timed.propose([7, 8], 1, None) == ([7], None)
    timed.observe("round")
    assert (timed.lap(), timed.lap(), seen) == (5, 0, ["round"])
