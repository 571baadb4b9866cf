"""What an audit finds."""

from dataclasses import dataclass, field

from minispec.audit.cases import Case
from minispec.audit.exact import Law
from minispec.audit.scripted import Text
from minispec.sampling import Probs


@dataclass(frozen=True)
class Counterexample:
    case: Case
    q: dict[Text, Probs]  # as the drafter reported it, after each run of new tokens
    law: Law
    wanted: Law
    samples: int  # 0 if `law` is exact


@dataclass(frozen=True)
class Verdict:
    subject: str
    lossless: bool
    evidence: str  # how it was found out
    error: float | None = None  # the largest, in the probability of any text
    tokens_per_round: tuple[float, float] | None = None  # its own, and the lab's on the same models
    notes: list[str] = field(default_factory=list)
    counterexample: Counterexample | None = None
