import pytest

from minispec import MinispecError
from minispec.engine.prompt_file import read_prompts

CLEAN = '{"prompt": "café\u2028\\n", "task": "a"}\n{"turns": ["two", "ignored"], "category": "b"}\n{"prompt": ""}\n'


def read(tmp_path, data):
    (tmp_path / "p.jsonl").write_bytes(data)
    return [(entry.prompt, entry.task) for entry in read_prompts(tmp_path / "p.jsonl")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \t\n\n  \n", "\n\ufeff")),
    ],
    ids=["clean", "mark", "no last newline", "crlf", "cr", "blank lines", "joined files"],
)
def test_a_file_as_editors_save_it_reads_as_a_clean_one(tmp_path, text):
    assert read(tmp_path, text.encode()) == [("café\u2028\n", "a"), ("two", "b"), ("", "other")]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "a"', "not JSON"),
        (b'"a"', 'needs "prompt"'),
        (b'{"prompt": 3}', 'needs "prompt"'),
        (b'{"turns": "abc"}', 'needs "prompt"'),
        (b'{"turns": []}', 'needs "prompt"'),
        (b'{"prompt": "a", "task": [1]}', '"task" must be a string'),
        (b'{"prompt": "caf\xe9"}', "not UTF-8"),
        ('{"prompt": "a"}'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_by_its_number(tmp_path, line, cause):
    with pytest.raises(MinispecError, match=f"line 3: {cause}"):
        read(tmp_path, b'{"prompt": "fine"}\n\n' + line)


def test_a_file_without_prompts_is_an_error(tmp_path):
    with pytest.raises(MinispecError, match="no prompts"):
        read(tmp_path, b"\n")
