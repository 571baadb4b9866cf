"""`minispec audit`."""

from typing import Annotated

from typer import Exit, Option

from minispec.cli.terminal import printable
from minispec.engine.options import DRAFTERS, VERIFIERS


def audit(
    verifier: Annotated[
        str | None,
        Option(
            metavar="NAME|module:function",
            help=f"{' or '.join(VERIFIERS)}, or your own verify(p, q, guesses, chance), from the current folder too.",
        ),
    ] = None,
    drafter: Annotated[
        str | None,
        Option(
            metavar="NAME|module:name",
            help=f"{', '.join(DRAFTERS)}, or your own object or class with propose(self, text, k, chance). "
            "Its constructor may ask for draft, sampling and vocabulary.",
        ),
    ] = None,
) -> None:
    """Prove a rule or a drafter lossless, or find a counterexample.

    With no option, audit all that is built in. The exit status is 0 for lossless, 1 for lossy and 2 for a mistake.
    """
    from minispec.audit import run, wording

    verdicts = run.audit(verifier, drafter)
    print(printable(wording.worded(verdicts)), flush=True)
    if not all(verdict.lossless for verdict in verdicts):
        raise Exit(1)
