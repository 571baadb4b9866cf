import json

import pytest

from minispec import MinispecError, Options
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
        (b'{"messages": ["a"]}', 'each of "messages"'),
        (b'{"prompt": "a", "system": 3}', '"system" must be a string'),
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


USER, SYSTEM = {"role": "user", "content": "hi"}, {"role": "system", "content": "Be brief."}
RECORDS = [
    {"prompt": "hi", "task": 0, "system": None},
    {"prompt": "hi", "system": "Be brief.", "task": 1.5},
    {"messages": [USER], "system": "Be brief.", "prompt": None},
    {"messages": [SYSTEM, USER], "category": 7},
]


@pytest.mark.parametrize(
    "text",
    ["\n".join(map(json.dumps, RECORDS)), json.dumps(RECORDS), "\ufeff\n" + json.dumps(RECORDS, indent=2)],
    ids=["lines", "array", "indented array"],
)
def test_a_record_may_have_messages_a_system_message_and_a_number_for_its_task(tmp_path, text):
    both = [SYSTEM, USER]
    assert read(tmp_path, text.encode()) == [("hi", "0"), (both, "1.5"), (both, "other"), (both, "7")]
    entries = read_prompts(tmp_path / "p.jsonl")
    assert {entry.text for entry in entries} == {"hi"}
    assert [entry.request(Options(system="flag"))[1].system for entry in entries] == ["flag", None, None, None]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[\n{"prompt": "a"},\n{"prompt": }\n]', "line 3: not JSON.*one array"),
        ('[{"prompt": "a"}, 3]', "item 2"),
        ("[]", "no pr"),
    ],
)
def test_a_mistake_in_an_array_is_named_by_its_place(tmp_path, text, cause):
    with pytest.raises(MinispecError, match=cause):
        read(tmp_path, text.encode())
