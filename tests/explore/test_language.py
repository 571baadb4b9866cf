"""zh-CN.json stays in step with the page's English. The browser's tests also fail on a text that it lacks."""

import json
import re
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "minispec/explore"
CHINESE = json.loads((FOLDER / "page/zh-CN.json").read_text(encoding="utf-8"))
SOURCES = {path: path.read_text(encoding="utf-8") for path in FOLDER.rglob("*.*") if path.suffix in (".js", ".html")}


def test_every_sentence_of_the_scripts_has_its_chinese():
    code = "\n".join(text for path, text in SOURCES.items() if path.suffix == ".js")
    texts = re.findall(r'\b(?:t|say)\(\s*"([^"]+)"', code) + re.findall(r'"([A-Z][^"\n]* [^"\n]*\.)"', code)
    assert len(texts) > 90 and set(texts) - set(CHINESE) == set()


def test_no_translation_is_left_over():
    english = " ".join(" ".join([*SOURCES.values(), (FOLDER / "render.py").read_text(encoding="utf-8")]).split())
    unused = [text for text in CHINESE if not all(part.strip() in english for part in re.split(r"\{\d\}", text))]
    assert unused == ["backend"]  # the name of a setting, which comes with the recording


def test_both_languages_have_the_same_values_and_figures():
    for english, chinese in CHINESE.items():
        assert sorted(re.findall(r"\{\d\}|\d[\d,]*\b", english)) == sorted(re.findall(r"\{\d\}|\d[\d,]*\b", chinese))
