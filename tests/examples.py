"""Running the examples of a page. Its blocks run in order, offline, in an empty folder, and share their variables:

- ```pycon is a doctest, in which `...` matches anything.
- ```python is executed. If its first line is `# name.py`, it is saved under that name too.
- ```console is run and compared if it is `$ minispec audit …`.
- A block that needs a download or a GPU has `<!-- not run: the reason -->` on the line above. It must still parse.
"""

import ast
import doctest
import re
import sys
from contextlib import suppress
from pathlib import Path
from textwrap import dedent

import pytest

from minispec.cli.main import main

BLOCK = re.compile(r"^(?P<skip><!-- not run: .+ -->\n+)? *```(?P<kind>\w*)\n(?P<code>(?s:.*?))^ *```$", re.M)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


@pytest.fixture(name="run_examples")
def examples_fixture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def run_command(code):
        command, _, shown = code.partition("\n")
        monkeypatch.setattr(sys, "argv", command.split()[1:])
        capsys.readouterr()
        with suppress(SystemExit):
            main()
        printed = "".join(capsys.readouterr())
        assert doctest.OutputChecker().check_output(shown, printed, LOOSELY), f"{command} printed\n{printed}"

    def run(text):
        variables = {"__name__": "__main__"}
        for block in BLOCK.finditer(text):
            code, kind, line = dedent(block["code"]), block["kind"], text.count("\n", 0, block.start("code"))
            if kind == "python":
                program = compile("\n" * line + code, "the page", "exec")
                if name := re.match(r"# (\w+\.py)\n", code):
                    Path(name[1]).write_text(code, encoding="utf-8")
                if not block["skip"]:
                    exec(program, variables)
            elif kind == "pycon":
                test, report = doctest.DocTestParser().get_doctest(code, variables, "example", "the page", line), []
                for example in test.examples:
                    ast.parse(example.source)
                if not block["skip"]:
                    doctest.DocTestRunner(verbose=False, optionflags=LOOSELY).run(
                        test, out=report.append, clear_globs=False
                    )
                    assert not report, "".join(report)
                    variables = test.globs
            elif kind == "console" and code.startswith("$ minispec audit") and not block["skip"]:
                run_command(code)

    return run
