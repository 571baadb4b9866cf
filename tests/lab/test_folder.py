import json
from pathlib import Path

import pytest

from minispec.common.errors import MinispecError
from minispec.lab.folder import FILES, PAGE, PAGE_MARK, PREVIOUS, RESULTS, Folder
from minispec.lab.results import read_results

RELEASED = read_results(Path(__file__).with_name("released-results.json"))


def run(path, name, finished):
    folder = Folder(path)
    folder.save(RELEASED | {"finished": False})
    assert not (path / PAGE).exists()  # no earlier page passes for this run's
    folder.save(RELEASED | {"finished": finished})
    folder.write({PAGE: PAGE_MARK + name.encode()})


def test_however_many_runs_are_interrupted_the_last_finished_report_stays_and_none_is_deleted(tmp_path):
    def previous():
        page, results = ((tmp_path / PREVIOUS / name).read_bytes() for name in (PAGE, RESULTS))
        return page.removeprefix(PAGE_MARK).decode(), json.loads(results)["finished"]

    run(tmp_path, "first", True)
    for name in ("second", "third", "fourth"):
        run(tmp_path, name, False)
        assert previous() == ("first", True)
    run(tmp_path, "fifth", True)
    run(tmp_path, "sixth", False)
    assert previous() == ("fifth", True)
    assert len({page.read_bytes() for page in tmp_path.rglob(PAGE)}) == 6


@pytest.mark.parametrize("name", FILES)
def test_the_users_own_file_under_one_of_our_names_is_refused_and_stays(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(MinispecError, match=f"{name} isn't of a minispec report"):
        Folder(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"mine": 1}')]


def test_the_users_own_files_in_the_folder_for_earlier_reports_stay(tmp_path):
    (tmp_path / PREVIOUS).mkdir()
    (tmp_path / PREVIOUS / RESULTS).write_text("mine")
    for name in ("first", "second", "third"):
        run(tmp_path, name, True)
    assert (tmp_path / PREVIOUS / RESULTS).read_text() == "mine"
