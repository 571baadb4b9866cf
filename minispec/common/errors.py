"""What a user is meant to see: one kind of error, and notes."""

from collections.abc import Callable

Notify = Callable[[str], None]  # takes one line for the user, about something that isn't an error


class MinispecError(ValueError):
    """A mistake in the call or in a file. Its message is one line that names the cause."""


def ignore(line: str) -> None:
    """The `Notify` of a caller who wants no notes."""
