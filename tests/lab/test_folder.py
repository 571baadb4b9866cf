import json

from minispec.lab.folder import PAGE, PREVIOUS, RESULTS, Folder


def test_however_many_runs_are_interrupted_the_last_finished_report_stays(tmp_path):
    def run(name, finished):
        folder = Folder(tmp_path)
        folder.save({"finished": False})
        assert not (tmp_path / PAGE).exists()  # no earlier page passes for this run's
        folder.save({"finished": finished})
        folder.write(PAGE, name.encode())

    def previous():
        return (tmp_path / PREVIOUS / PAGE).read_text(), json.loads((tmp_path / PREVIOUS / RESULTS).read_text())

    run("first", True)
    for name in ("second", "third", "fourth"):
        run(name, False)
        assert previous() == ("first", {"finished": True})
    run("fifth", True)
    run("sixth", False)
    assert previous() == ("fifth", {"finished": True})
