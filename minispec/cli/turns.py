"""What the user types in `minispec chat`, one turn at a time."""

import select
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from minispec.cli.terminal import note
from minispec.common.interrupts import reliable_ctrl_c

PASTE_GAP = 0.05  # seconds: nobody starts typing the next line this soon after Enter


def typed_turns() -> Iterator[str]:
    """Lines that arrive together were pasted, and make one turn."""
    with suppress(ImportError):  # Windows' console edits lines by itself
        import readline  # noqa: F401  (importing it gives `input` line editing and a history)
    while True:
        note("")
        lines = []
        try:
            with reliable_ctrl_c():
                lines.append(_line("> "))
                while _more_is_waiting():
                    lines.append(_line("  "))
        except KeyboardInterrupt:
            note(" [Ctrl-D or /exit leaves]")
        except UnicodeError:
            note("minispec: that line isn't text in the terminal's encoding")
        except EOFError:
            note("")
            yield "\n".join(lines)
            return
        else:
            yield "\n".join(lines)


def _line(marker: str) -> str:
    if sys.stdout.isatty():
        return input(marker)
    print(marker, end="", file=sys.stderr, flush=True)  # keep it out of the answers' file
    return input("")


def _more_is_waiting() -> bool:
    time.sleep(PASTE_GAP)
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.kbhit()
    return bool(select.select([sys.stdin], [], [], 0)[0])
