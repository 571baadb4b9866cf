"""The models that `--pair`, `--target` and `--draft` name."""

from os import PathLike, fspath
from pathlib import Path

from minispec.engine.options import PAIRS, check_choice

Name = str | PathLike[str]


def names(pair: str, target: Name | None = None, draft: Name | None = None) -> tuple[str, str | None]:
    """The target and the draft that `--pair`, `--target` and `--draft` add up to."""
    check_choice("pair", pair, PAIRS)
    if target is not None:
        return fspath(target), None if draft is None else fspath(draft)
    if pair == "tiny":
        package = Path(__file__).parents[1]  # a wheel holds weights/ inside the package, a checkout beside it
        weights = package / "weights" if (package / "weights").is_dir() else package.parent / "weights"
        target, usual_draft = str(weights / "tiny-target"), str(weights / "tiny-draft")
    else:
        size = "1.7B" if pair == "default" else "360M"
        target, usual_draft = f"HuggingFaceTB/SmolLM2-{size}-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
    return target, usual_draft if draft is None else fspath(draft)
