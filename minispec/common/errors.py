"""The one kind of error that a user is meant to see."""


class MinispecError(ValueError):
    """A mistake in the call or in a file. Its message is one line that names the cause."""
