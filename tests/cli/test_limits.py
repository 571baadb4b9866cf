"""Input past a limit is refused in one line, under a cap on memory and on processor time."""

import json
import subprocess
import sys

import pytest

from tests.support import TINY_TARGET, copy_model, offline_environment

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")


def refusal(tmp_path, *arguments, stdin=b""):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    command = [sys.executable, "-m", "minispec", *map(str, arguments), "--backend", "numpy"]
    environment = offline_environment(tmp_path) | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, input=stdin, env=environment, capture_output=True, preexec_fn=cap)
    assert result.returncode == 2 and b"Traceback" not in result.stderr
    return result.stderr.decode().splitlines()[-1]


@pytest.mark.parametrize("depth", [900, 100_000])
def test_a_record_that_is_nested_too_deep(tmp_path, depth):
    (tmp_path / "p.jsonl").write_text('{"prompt": "a", "tools": ' + "[" * depth + "]" * depth + "}")
    assert "nested" in refusal(tmp_path, "generate", "--pair", "tiny", "--prompts", tmp_path / "p.jsonl")


def test_a_prompts_file_that_never_ends(tmp_path):
    assert "the limit is" in refusal(tmp_path, "generate", "--pair", "tiny", "--prompts", "/dev/zero")


@pytest.mark.parametrize("key", ["num_hidden_layers", "head_dim"])
def test_a_config_with_an_absurd_size(tmp_path, key):
    folder = copy_model(tmp_path / "m", **{key: 10**8})
    assert f"{key} is 100,000,000, and the limit is" in refusal(tmp_path, "generate", "a", "--target", folder)


@pytest.mark.parametrize("command", [["generate", "-"], ["chat"]], ids=str)
def test_standard_input_that_isnt_utf_8(tmp_path, command):
    assert "UTF-8" in refusal(tmp_path, *command, "--pair", "tiny", stdin="你好\n".encode("gbk"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.safetensors", b"GGUF\x03\0\0\0" + bytes(64), "GGUF"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("model.safetensors", b"PK\x03\x04" + bytes(64), "pickle"),
        ("tokenizer.json", b"<!DOCTYPE html><html>", "web page"),
        ("config.json", json.dumps({"speculators_model_type": "eagle3"}).encode(), "--draft"),
    ],
)
def test_a_file_that_isnt_what_its_name_says(tmp_path, name, content, cause):
    (copy_model(tmp_path / "m", TINY_TARGET) / name).write_bytes(content)
    assert cause in refusal(tmp_path, "generate", "a", "--target", tmp_path / "m")
