"""The registry of drafters and rules, which every command and `Options` go through.

A spec is a built-in name, `module:name`, or the object itself. Nothing heavy is imported until a spec is looked up,
so `--help` is instant.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from minispec.common.errors import MinispecError
from minispec.engine.own_code import blamed_on, load

if TYPE_CHECKING:
    from minispec.draft import Drafter
    from minispec.verify import Verifier

Spec = Any  # a built-in name, "module:name", or the rule or drafter itself


@dataclass(frozen=True)
class BuiltIn:
    code: str | None = None  # as module:name; None for a method that has a loop of its own and takes no K or rule
    source: str | None = None  # what `accepted_from` calls its guesses


PLAIN, FIXED_K, LOOKUP, SELF, AUTO = "none", "model", "lookup", "self", "auto"
DRAFTERS = {
    PLAIN: BuiltIn(),
    FIXED_K: BuiltIn("minispec.draft:ModelDrafter", source="draft"),
    LOOKUP: BuiltIn("minispec.draft:LookupDrafter", source="lookup"),
    SELF: BuiltIn("minispec.draft:self_drafter", source="self"),
    AUTO: BuiltIn(),
}
SOURCES = ("draft", "runner_up", "lookup", "self")  # the keys that `accepted_from` always has

TOKEN_RULE, BLOCK_RULE = "token", "block"
RULES = {TOKEN_RULE: "minispec.verify:verify", BLOCK_RULE: "minispec.block:verify_block"}

# What a drafter's constructor may ask for, by the names of its parameters.
PARAMETERS = ("draft", "target", "self_draft", "hidden_states", "sampling", "vocabulary", "xp")


def name_of(spec: Spec) -> str:
    """What tables, reports and errors call it."""
    return spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)


def built_in(spec: Spec) -> BuiltIn | None:
    """The drafter's row of `DRAFTERS`, or None if it is the user's own."""
    return DRAFTERS.get(spec) if isinstance(spec, str) else None


def takes_k(spec: Spec) -> bool:
    """Whether the drafter runs in `speculative`, with a K and a rule. Plain decoding and `auto` don't."""
    row = built_in(spec)
    return row is None or row.code is not None


def source_of(spec: Spec) -> str:
    """The key of the drafter's guesses in `accepted_from`."""
    row = built_in(spec)
    return row.source if row and row.source else name_of(spec)


def find_rule(spec: Spec) -> "Verifier":
    rule: Verifier = load(RULES.get(spec, spec)) if isinstance(spec, str) else spec
    try:
        inspect.signature(rule).bind("p", "q", "guesses", "chance")
    except (TypeError, ValueError):
        raise MinispecError(f"{name_of(spec)} must be a function verify(p, q, guesses, chance)") from None
    return rule


def find_drafter(spec: Spec) -> Callable[..., Any]:
    """The drafter's constructor.

    The spec may lead to a class, a function that returns a drafter, a ready-made drafter, or a bare `propose` function.
    """
    if not takes_k(spec):
        raise MinispecError(f"--drafter {spec} has a loop of its own, and no drafter to make")
    row = built_in(spec)
    found = load(row.code if row and row.code else spec) if isinstance(spec, str) else spec
    if _proposes(found) and not isinstance(found, type):
        return lambda: found
    try:
        parameters = inspect.signature(found).parameters
    except (TypeError, ValueError):
        raise MinispecError(
            f"{name_of(spec)} must be a class or an object with a method propose(self, text, k, chance)"
        ) from None
    if len(parameters) == 3 and "chance" in parameters:
        return lambda: SimpleNamespace(propose=found)
    constructor: Callable[..., Any] = found
    for name, parameter in parameters.items():
        if _required(parameter) and name not in PARAMETERS:
            raise MinispecError(
                f"{name_of(spec)} needs `{name}` to be made; minispec can supply only {', '.join(PARAMETERS)}"
            )
    return constructor


def wants(spec: Spec) -> set[str]:
    """The `PARAMETERS` that the drafter's constructor asks for."""
    return set(PARAMETERS) & set(inspect.signature(find_drafter(spec)).parameters)


def needs_draft(spec: Spec) -> bool:
    """Whether the draft model is worth downloading for this drafter."""
    return "draft" in wants(spec) if takes_k(spec) else spec == AUTO


def make_drafter(spec: Spec, offered: Mapping[str, Callable[[], Any]]) -> "Drafter":
    """A drafter for one text. `offered` has a function for each of `PARAMETERS`, called only if that is asked for."""
    constructor, arguments = find_drafter(spec), {}
    for name, parameter in inspect.signature(constructor).parameters.items():
        if name in offered:
            arguments[name] = offered[name]()
        elif _required(parameter):
            raise MinispecError(f"{name_of(spec)} needs `{name}` to be made; here there is only {', '.join(offered)}")
    with blamed_on(name_of(spec)):
        drafter: Drafter = constructor(**arguments)
    if not _proposes(drafter):
        raise MinispecError(f"{name_of(spec)} has no method propose(self, text, k, chance)")
    return drafter


def _proposes(drafter: Any) -> bool:
    return any(callable(getattr(drafter, method, None)) for method in ("propose", "propose_tree"))


def _required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty and parameter.kind not in (
        parameter.VAR_POSITIONAL,
        parameter.VAR_KEYWORD,
    )
