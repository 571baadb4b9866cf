"""What an audit finds: a verdict, or a mistake that stands in the way of one."""

from dataclasses import dataclass, field

from minispec.audit.cases import Case
from minispec.audit.exact import Distribution
from minispec.audit.scripted import Text
from minispec.sampling import Probs


@dataclass(frozen=True)
class Counterexample:
    case: Case
    q: dict[Text, Probs]  # as the drafter reported it, after each run of new tokens
    found: Distribution = field(default_factory=dict)
    wanted: Distribution = field(default_factory=dict)
    samples: int = 0  # 0 if `found` is exact
    finding: str = ""  # in place of the two distributions, where they are too large to list


@dataclass(frozen=True)
class Verdict:
    subject: str
    lossless: bool
    evidence: str  # how it was found out
    error: float | None = None  # the largest, in the probability of any text
    tokens_per_round: tuple[float, float] | None = None  # its own, and fixed K's with the lab's rule on the same cases
    notes: list[str] = field(default_factory=list)
    counterexample: Counterexample | None = None


class Mistake(BaseException):
    """What the code did wrong, as the rest of a sentence. The code's own `except Exception` doesn't stop it."""

    given = ""  # the arguments of the call
    by_rule = False  # rather than by the drafter

    def __str__(self) -> str:
        return f"{self.args[0]}; given {self.given}" if self.given else self.args[0]


class Raised(Mistake):
    """The code raised an exception."""


class Stuck(Mistake):
    """The code took too long over one call."""
