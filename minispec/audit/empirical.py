"""Whether sampled frequencies are those of a given distribution, with a known rate of false alarms."""

import math
from collections.abc import Callable, Mapping

from minispec.audit.exact import Outcome, summed

FALSE_ALARM = 1e-9  # the most often that `fits` refuses samples that do come from the distribution


def frequencies(sample: Callable[[int], Outcome], samples: int) -> dict[Outcome, float]:
    """The share of each outcome among `sample(0)`, `sample(1)`, …"""
    return summed((sample(number), 1 / samples) for number in range(samples))


def fits(seen: Mapping[Outcome, float], wanted: Mapping[Outcome, float], samples: int) -> bool:
    """Whether no outcome's frequency is too far from its probability. One that can't occur must never be seen.

    By Chernoff's bound, a frequency strays as far as f to one side of p with probability at most
    exp(−samples·KL(f, p)). Unlike χ², that holds however rare the outcome is.
    """
    limit = math.log(2 * len(wanted) / FALSE_ALARM) / samples
    return all(_divergence(seen.get(each, 0.0), wanted.get(each, 0.0)) <= limit for each in {*seen, *wanted})


def _divergence(f: float, p: float) -> float:
    if p == 0:
        return math.inf if f > 0 else 0.0
    sides = [(f, p), (1 - f, max(1 - p, 1e-15))]  # a certain outcome's frequency sums to 1 only up to rounding
    return sum(seen * (math.log(seen) - math.log(wanted)) for seen, wanted in sides if seen > 0)
