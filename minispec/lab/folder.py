"""The folder that a report goes to. No file in it is ever half written, and the last finished report isn't lost."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minispec.common.errors import MinispecError
from minispec.common.files import read_json
from minispec.lab.results import Results

RESULTS = "results.json"
PAGE = "report.html"
CHARTS = ("speed-vs-k", "acceptance", "latency", "losslessness", "drafts", "row-costs", "methods")
FILES = (RESULTS, PAGE, *(f"{chart}.png" for chart in CHARTS))
PREVIOUS = "previous"


class Folder:
    """Making one proves that it can be written to, and changes nothing that is in it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved = False
        previous = path / PREVIOUS
        with self._writing():
            path.mkdir(parents=True, exist_ok=True)
            for folder in (path, previous) if previous.exists() else (path,):
                tempfile.TemporaryFile(dir=folder).close()
                for name in FILES:
                    if (folder / name).is_dir():
                        raise MinispecError(f"{folder / name} is a folder; move it, or choose another --out")

    def save(self, results: Results) -> None:
        if not self.saved:
            self._set_aside()
        self.write(RESULTS, json.dumps(results).encode())
        self.saved = True

    def write(self, name: str, content: bytes) -> None:
        partial = self.path / f".{name}.partial"
        with self._writing():
            try:
                partial.write_bytes(content)
                partial.replace(self.path / name)
            finally:
                partial.unlink(missing_ok=True)

    def _set_aside(self) -> None:
        """Move an earlier report away whole, so that none of its charts passes for this run's."""
        earlier, previous = [name for name in FILES if (self.path / name).exists()], self.path / PREVIOUS
        if not earlier:
            return
        with self._writing():
            if _finished(previous) and not _finished(self.path):  # an interrupted run never displaces a finished one
                for name in earlier:
                    (self.path / name).unlink()
                return
            previous.mkdir(exist_ok=True)
            for name in FILES:
                if name in earlier:
                    (self.path / name).replace(previous / name)
                else:
                    (previous / name).unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = (
                "a file is in the way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
            )
            raise MinispecError(f"can't write the report to {self.path}: {cause}; choose another --out") from None


def _finished(folder: Path) -> bool:
    try:
        return bool(read_json(folder / RESULTS).get("finished"))
    except MinispecError:  # absent or unreadable
        return False
