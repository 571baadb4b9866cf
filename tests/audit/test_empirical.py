import pytest
from scipy.stats import binom

from minispec.audit.empirical import FALSE_ALARM, fits


@pytest.mark.parametrize("p", [0.5, 0.1, 1e-4, 1e-12])
def test_false_alarms_are_as_rare_as_stated(p):
    n = 1000
    refused = [hits for hits in range(n + 1) if not fits({0: hits / n, 1: 1 - hits / n}, {0: p, 1: 1 - p}, n)]
    assert refused and binom.pmf(refused, n, p).sum() < FALSE_ALARM


def test_more_samples_see_a_smaller_bias():
    seen, wanted = {0: 0.52, 1: 0.48}, {0: 0.5, 1: 0.5}
    assert fits(seen, wanted, 1000) and not fits(seen, wanted, 100_000)


def test_one_impossible_outcome_is_enough():
    assert not fits({0: 0.999, 1: 0.001}, {0: 1.0}, 1000)
