import pytest

from minispec.cli.explore import LARGEST_K, MOST_TOKENS
from minispec.explore.render import recording_in
from tests.support import TINY_TARGET

TINY = ("explore", "--pair", "tiny", "--backend", "numpy")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_samples_into_one_file_and_says_where(cli, tmp_path):
    prompt = "</script> \x1b 天"
    status, out, _ = cli(*TINY, "-", "--max-tokens", 4, stdin=prompt.encode())
    (page,) = tmp_path.iterdir()
    assert (status, out) == (0, f"Open {(tmp_path / 'explore.html').as_uri()}\n")
    recording = recording_in(page.read_text(encoding="utf-8"))
    assert recording["prompt"] == r"</script> \x1b 天"
    assert recording["settings"]["sampling"].startswith("temperature 0.8, seed ")


def test_a_model_with_no_draft_guesses_with_its_rounded_copy(cli, tmp_path):
    assert cli(*TINY, "--target", TINY_TARGET, "--max-tokens", 4).status == 0
    assert recording_in((tmp_path / "explore.html").read_text(encoding="utf-8"))["drafter"] == "self"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "gone/page.html"], "there is no folder gone"),
        (["--out", "."], "isn't a file"),
        (["--drafter", "none"], "--drafter can't be none"),
        (["-k", LARGEST_K + 1], f"at most {LARGEST_K} guesses"),
        (["--max-tokens", MOST_TOKENS + 1], f"at most {MOST_TOKENS} tokens"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_the_earlier_page(cli, tmp_path, arguments, cause):
    (tmp_path / "explore.html").write_text("earlier")
    status, _, err = cli(*TINY, *arguments)
    assert (status, err.count("\n")) == (2, 1)
    assert cause in err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_page_that_wasnt_named_is_replaced_only_if_it_is_ours(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "explore", "--pair", "tiny", "--backend", "numpy", "--max-tokens", 2
    (tmp_path / "explore.html").write_text("mine")
    assert cli(*command).status == 2 and (tmp_path / "explore.html").read_text() == "mine"
    assert cli(*command, "--out", "explore.html").status == cli(*command).status == 0
