"""`python -m minispec.demo`: plain and speculative decoding, side by side."""

from typing import Annotated

from typer import Argument, Option

from minispec.cli.flags import DecodeFlags, ModelFlags, command, prompt_argument
from minispec.cli.terminal import new_app, note, run
from minispec.common.errors import MinispecError
from minispec.engine.methods import PLAIN
from minispec.engine.options import unheeded


def demo(
    models: ModelFlags,
    decoding: DecodeFlags,
    prompt: Annotated[str | None, Argument(metavar="[PROMPT]", help="The prompt, or - for standard input.")] = None,
    step: Annotated[bool, Option("--step", help="Sample prose, one round for each key press.")] = False,
) -> None:
    """Decode 96 tokens plainly, then with fixed K, then with auto, and compare."""
    options = decoding.options(max_tokens=96, temperature=0.8 if step else 0.0)  # greedy has no use for u
    if options.drafter == PLAIN:
        raise MinispecError("the demo compares a drafter with plain decoding; for that alone, use minispec generate")
    text = None if prompt is None else prompt_argument(prompt)
    from minispec.cli.tour import Tour
    from minispec.explore.subject import CODE, PROSE, Subject
    from minispec.model.hub import HubUnreachableError

    try:
        engine = models.open()
    except HubUnreachableError as error:
        if models.target is not None or models.draft is not None:
            raise
        note(f"{error}. Using the bundled tiny pair instead.")
        engine = ModelFlags("tiny", backend=models.backend, threads=models.threads).open()
    subject = Subject(engine, text, options, PROSE if step else CODE)
    for line in unheeded(subject.fixed_k.options):
        note(line)
    Tour(subject).run(step)


def main() -> None:
    app = new_app()
    app.command()(command(demo))
    run(app, "python -m minispec.demo")


if __name__ == "__main__":
    main()
