"""docs/lab.ipynb, executed on the tiny pair."""

import json
import re
from pathlib import Path

import pytest

from tests.support import offline_environment

NOTEBOOK = Path(__file__).parents[1] / "docs" / "lab.ipynb"
MENDED = """
from minispec.verify import verify as my_rule
print(worded(audit(verifier=my_rule)))
"""


def test_it_is_committed_without_outputs_and_its_links_lead_somewhere():
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)
    links = re.findall(
        r"\]\((.*?)\)", "".join(line for cell in cells if "outputs" not in cell for line in cell["source"])
    )
    assert links and all((NOTEBOOK.parent / link).exists() for link in links)


@pytest.mark.notebook
def test_it_runs_from_a_round_to_the_charts_and_the_gpu_report(tmp_path):
    import nbclient
    import nbformat

    source = NOTEBOOK.read_text(encoding="utf-8").replace(r"PAIR = \"default\"", r"PAIR = \"tiny\"")
    notebook = nbformat.reads(source, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(MENDED))
    environment = offline_environment(tmp_path) | {"CUDA_VISIBLE_DEVICES": "", "IPYTHONDIR": str(tmp_path)}
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=NOTEBOOK.parent, env=environment)
    nbformat.write(notebook, tmp_path / "executed.ipynb")  # to look at, after a failure

    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    *lab, report, mended = ("".join(output.get("text", "") for output in cell) for cell in outputs)
    assert re.search(r"p/q = .* u = .* accepted.*LOSSY.*counterexample", "".join(lab), re.DOTALL)
    assert sum("image/png" in output.get("data", {}) for cell in outputs for output in cell) == 3
    assert "There is no GPU to check" in report
    assert "lossless" in mended and "LOSSY" not in mended
