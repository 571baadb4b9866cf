"""What was written against release 0.1.0 still runs. The two text files here record that release; don't edit them."""

import importlib
import inspect
import re
import subprocess
import sys
from itertools import islice
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest

from minispec.auto.budget import Budget
from minispec.auto.costs import MOST_ROWS, Costs
from minispec.auto.guesses import Guesses
from minispec.auto.loop import coupled
from minispec.auto.meter import Meter
from minispec.auto.odds import Odds, race
from minispec.auto.planner import Planner, Request
from minispec.auto.tree import score_paths
from minispec.auto.window import Window
from minispec.decode import plain
from minispec.generation import Generation, Workspace
from minispec.model.cache import Reader
from minispec.options import Options
from minispec.pair import Pair, names
from minispec.sampling import Sampling
from tests.examples import examples_fixture  # noqa: F401
from tests.support import offline_environment

HERE = Path(__file__).parent
_, *PARTS = re.split(r"^## (.+)$", (HERE / "released_examples.txt").read_text(encoding="utf-8"), flags=re.M)
PAGES = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
NAMES = {
    module: re.findall(r"  ([\w.]+)(\(.*\))?", names)
    for module, names in re.findall(r"^(minispec.*)\n((?:  .*\n)*)", (HERE / "released_names.txt").read_text(), re.M)
}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES)
def test_the_released_docs_examples_do_what_they_said(page, run_examples):
    run_examples(PAGES[page].replace("  the lab's  from", "  fixed K's  from"))  # a heading of the audit's table


def mismatch(module, name, arguments):
    """Each argument must be taken by its name and, unless it ends in `=`, at its place too."""
    try:
        found = attrgetter(name)(module)
    except AttributeError:
        return f"{name} is gone"
    if not arguments:
        return None
    released = re.findall(r"\w+=?", arguments)
    in_order = [argument for argument in released if not argument.endswith("=")]
    signature, self = inspect.signature(found), ["self"] * ("." in name)
    try:
        by_name = signature.bind(*self, **{argument.rstrip("="): argument for argument in released})
        by_place = signature.bind(*self, *in_order, **{each[:-1]: each for each in released if each not in in_order})
    except TypeError as error:
        return f"{name}{arguments}: {error}"
    return None if by_name.arguments == by_place.arguments else f"{name}{arguments} is now {name}{signature}"


def test_every_released_module_imports_and_its_names_take_their_released_arguments():
    modules = {path: importlib.import_module(path) for path in NAMES}
    found = [mismatch(modules[path], *name) for path, names in NAMES.items() for name in names]
    assert len(found) > 100 and list(filter(None, found)) == []


@pytest.mark.parametrize("name, arguments", [("gone", ""), ("sub", "(repl, pattern, string)"), ("sub", "(pattern)")])
def test_a_lost_name_or_a_moved_or_new_argument_is_noticed(name, arguments):
    assert mismatch(re, name, arguments) and not mismatch(re, "sub", "(pattern, repl, string, count=)")


@pytest.mark.slow
@pytest.mark.parametrize("path", ["minispec.generation", "minispec.auto.meter", "minispec.lab.audit.cases"])
def test_an_old_path_may_be_a_programs_first_import(path, tmp_path):
    subprocess.run([sys.executable, "-c", f"import {path}"], env=offline_environment(tmp_path), check=True)


@pytest.fixture(scope="module")
def pair():
    return Pair(*names("tiny"), "numpy", None, print)


def test_a_pair_has_its_released_members(pair):
    assert pair.require_draft() == (pair.draft_name, pair.draft_checkpoint)
    assert pair.config is pair.target_checkpoint.config and pair.target_name.endswith("tiny-target")
    assert pair.encode("ROMEO:", Options()) == list(pair.tokenizer.encode("ROMEO:")) and pair.chat is not None
    assert pair.vocabulary == len(pair.tokenizer.pieces) == pair.draft.output.outputs
    assert pair.int8_draft.ops is pair.target.ops is pair.ops


def test_a_workspace_plans_by_the_costs_that_it_is_given(pair, steady_clock):
    def run(workspace, drafter="auto"):
        return Generation(workspace, "ROMEO:", Options(drafter=drafter, max_tokens=30)).completion()

    rows, cached = 1 + np.arange(MOST_ROWS) / 50, np.zeros(MOST_ROWS)
    cheap, no_draft = Costs(1.0, rows, cached, 0.001, 0.0001, 0.7), Workspace(pair)
    with_draft, no_draft.costs = Workspace(pair, lambda: cheap), Costs(1.0, rows, cached)
    drafted, undrafted = run(with_draft), run(no_draft)
    assert drafted.tokens == undrafted.tokens == run(Workspace(pair), "none").tokens
    assert drafted.stats.accepted_from["draft"] > undrafted.stats.accepted_from["draft"] == 0
    assert with_draft.costs is cheap and with_draft.target.tokens and with_draft.draft.tokens
    with_draft.clear()
    assert with_draft.target.tokens == with_draft.draft.tokens == []


def test_the_planner_takes_calibrated_costs(pair):
    costs, prompt, sampling = Workspace(pair).costs, [534, 543] * 4, Sampling(0.8)
    assert 0 < costs.agreement < 1 and costs.passes(100).shape == costs.rows.shape
    planner = Planner(costs, Reader(pair.draft), Request(sampling, 1, frozenset(), len(prompt)))
    ours = coupled(Reader(pair.target), planner, prompt, sampling, 1, len(prompt) + 20)
    plains = islice(plain(Reader(pair.target), prompt, sampling, 1), 20)
    assert [token for round_ in ours for token in round_.tokens] == [round_.tokens[0] for round_ in plains]


def test_the_released_planners_parts_still_work(pair):
    text, draft = [534, 543, 812, 534, 543], Reader(pair.draft)
    assert Window(draft).view(text, affordable=10) == text

    guesses = Guesses(text, 2, frozenset(), Odds())
    assert guesses.tree(1).tokens == [543, 812]
    (logits,) = score_paths(draft, text, [[]])
    guesses.extend([], race(logits.copy(), Sampling(), 0, len(text)))
    assert logits.argmax() in guesses.tree(3).tokens

    budget = Budget(prompt_cost=1.0)
    budget.record(tokens=1, cost=10.0)
    assert budget.rest() > 0

    meter = Meter(Costs(1.0, np.ones(MOST_ROWS), np.zeros(MOST_ROWS)))
    meter.record_pass(guesses=3, cost=1.0, seconds=5.0)
    assert meter.in_doubt() and meter.passes(10).tolist() == [1] * MOST_ROWS
