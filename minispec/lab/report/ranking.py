"""What a run's timings allow us to say, given how far plain decoding differs from itself."""

from collections.abc import Callable, Mapping
from typing import TypeVar

from minispec.lab.measure.speedups import TOO_NOISY, Comparison, noise, plain_ratios
from minispec.lab.report.exhibit import listed
from minispec.lab.results import Trial

Key = TypeVar("Key")


def too_noisy(trials: list[Trial]) -> bool:
    return noise(trials) > TOO_NOISY


def plain_range(trials: list[Trial]) -> str:
    ratios = [ratio for trial in trials for ratio in plain_ratios(trial)]
    return f"{min(ratios):.2f}–{max(ratios):.2f}×"


def noise_warning(trials: list[Trial]) -> str | None:
    if not too_noisy(trials):
        return None
    return (
        f"This run is too noisy to rank. Plain decoding, timed again on the same prompt, ran at {plain_range(trials)} "
        "its own speed, so no K, draft or method is named as the best. α, tokens a round and losslessness don't "
        "depend on timing, and still hold. Run again on an idle machine, or with longer texts (--max-tokens)."
    )


def fastest(found: Mapping[Key, Comparison]) -> Key:
    return max(found, key=lambda key: found[key].speedup)


def ranking(found: Mapping[Key, Comparison], trials: list[Trial], name: Callable[[Key], str]) -> str:
    """Name the fastest, and whatever is too close to tell from it. In a run that is too noisy, name none."""
    if too_noisy(trials):
        speedups = [each.speedup for each in found.values()]
        return f"Too noisy to rank: the speed-ups came out between {min(speedups):.2f}× and {max(speedups):.2f}×."
    margin, best = noise(trials), fastest(found)
    speedup = found[best].speedup
    if speedup * margin < 1:
        return f"All are slower than plain decoding here. The closest is {name(best)}, at {speedup:.2f}×."
    if speedup < margin:
        return f"None beats plain decoding by more than the noise. The highest is {name(best)}, at {speedup:.2f}×."
    sentence = f"The fastest is {name(best)}, at {speedup:.2f}× plain decoding"
    close = [name(key) for key, each in found.items() if key != best and each.speedup * margin > speedup]
    if close:
        sentence += f", but {listed(close)} {'is' if len(close) == 1 else 'are'} within the noise of it"
    return f"{sentence}."
