import pytest
from hypothesis import given
from hypothesis import strategies as st

from minispec.text.ending import Ending


def play(pieces, stops=(), limit=99):
    """Push the pieces in order; `b"$"` is the end of sequence."""
    ending, shown = Ending(pieces, {i for i, piece in enumerate(pieces) if piece == b"$"}, stops, limit), []
    while not ending.reason:
        shown.append(ending.push(len(shown)))
    return shown, ending.reason


@pytest.mark.parametrize(
    ("pieces", "stops", "limit", "expected"),
    [
        ([b"a", b"$", b"b"], [], 9, (["a", ""], "eos")),
        ([b"a", b"b", b"c"], [], 2, (["a", "b"], "length")),
        ([b"aE", b"N", b"Db"], ["END"], 9, (["a", "", ""], "stop")),
        ([b"aE", b"NDb"], ["END"], 2, (["a", ""], "stop")),
        ([b"aE", b"N", b"x", b"$"], ["END"], 9, (["a", "", "ENx", ""], "eos")),
        ([b"aE", b"N", b"$"], ["END"], 9, (["a", "", "EN"], "eos")),
        ([b"aE", b"N"], ["END"], 2, (["a", "EN"], "length")),
        ([b"abcd"], ["cd", "bc"], 9, (["a"], "stop")),
        ([b"\xf0\x9f", b"\x99", b"\x82!", b"$"], [], 9, (["", "", "🙂!", ""], "eos")),
        ([b"a\xf0\x9f"], [], 1, (["a"], "length")),
        ([b"\xe6\x8a", b"\x95"], ["投"], 9, (["", ""], "stop")),
    ],
)
def test_text_is_shown_as_soon_as_it_is_safe_and_ends_where_it_should(pieces, stops, limit, expected):
    assert play(pieces, stops, limit) == expected


@given(st.lists(st.text("ab", max_size=3), min_size=1, max_size=12), st.text("ab", min_size=1, max_size=4))
def test_however_the_text_is_cut_into_tokens_it_ends_before_the_first_stop(pieces, stop):
    shown, reason = play([piece.encode() for piece in pieces], [stop], len(pieces))
    before, found, _ = "".join(pieces).partition(stop)
    assert ("".join(shown), reason) == (before, "stop" if found else "length")
