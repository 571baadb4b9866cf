"""How a command meets the terminal: safe text, notes on stderr, and errors as one line."""

import io
import os
import re
import sys
from typing import NoReturn

import typer

from minispec.common.errors import MinispecError


def printable(text: str) -> str:
    """Spell out control characters other than newline and tab, so that a terminal won't obey them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def note(line: str) -> None:
    print(printable(" ".join(line.splitlines())), file=sys.stderr, flush=True)


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def run(app: typer.Typer, name: str) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    program = typer.main.get_command(app)
    try:
        with program.make_context(name, sys.argv[1:]) as context:
            program.invoke(context)
        sys.stdout.flush()
    except typer.Exit as done:
        sys.exit(done.exit_code)
    except MinispecError as error:
        _fail(str(error))
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See {name} --help.")
    except KeyboardInterrupt:
        note("")
        sys.exit(130)
    except BrokenPipeError:  # the reader has all that it wants; keep Python's last flush quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:  # a full disk, say
        _fail(str(error))
    sys.exit(0)


def _fail(message: str) -> NoReturn:
    note(f"minispec: {message}")
    sys.exit(2)
