"""What a step leaves behind: each attempt's logs, the files set aside, and the trace."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from receivers.contract import jsontext
from receivers.step.deliverables import Deliverable
from receivers.step.judge import Evidence, Judgement

DEFAULT_FOLDER = ".receivers"


def describe(judgement: Judgement, evidence: Evidence | None) -> dict[str, Any]:
    """A judgement as JSON. There is no evidence of a command that was never launched."""
    facts = asdict(evidence) if evidence else {"exit_code": None, "deliverables": []}
    return {
        "verdict": judgement.verdict,
        "code": judgement.code,
        "reason": judgement.sentence,
    } | facts


class Records:
    """The records of one step.

    An attempt must not find an earlier attempt's work. So records that belong inside the workspace
    wait in a temporary folder, and move to their final place when the step is over.
    """

    def __init__(self, root: Path, workspace: Path) -> None:
        self.step_id = f"step_{datetime.now(UTC):%Y%m%dT%H%M%S}_{secrets.token_hex(3)}"
        self.trace_file = root / "trace.jsonl"
        self._root = self._current_root = root
        self._workspace = workspace
        self._open_files: dict[Path, BinaryIO] = {}

    @contextmanager
    def outside_the_workspace(self, say: Callable[[str], None]) -> Iterator[Path]:
        """Keep the records out of the workspace for now. Yields a private folder outside it."""
        self._root.mkdir(parents=True, exist_ok=True)
        note = self._root / f"{self.step_id}.unfinished"  # for a reader after a SIGKILL
        folder = Path(tempfile.mkdtemp(prefix=f"receivers-{self.step_id}-", dir=self._outside()))
        try:
            if self._root.is_relative_to(self._workspace):
                note.write_bytes(b"Until this step ends, its records are in %b\n" % bytes(folder))
                self._current_root = folder
            yield folder
        finally:
            self._current_root = self._root
            try:
                self._move_in(folder)
                note.unlink(missing_ok=True)
                shutil.rmtree(folder, ignore_errors=True)
            except OSError as error:
                say(f"Cannot write {self._root}: {error}. The records stay in {folder}")

    def hold(self, *paths: Path) -> None:
        """Keep these files open, so that `put_back` can restore them if a command removes them."""
        for path in paths:
            with suppress(OSError):  # a file that cannot be read is no reason to fail the step
                if path not in self._open_files and path.is_file():
                    self._open_files[path] = path.open("rb")

    def put_back(self) -> None:
        for path, file in self._open_files.items():
            if not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                file.seek(0)
                with file, path.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                self._open_files[path] = path.open("rb")

    def attempt_folder(self, attempt: int) -> Path:
        folder = self._current_root / self.step_id / f"attempt-{attempt}"
        folder.mkdir(parents=True)
        return folder

    def final_place(self, path: Path) -> str:
        """Where a file in an attempt's folder will be when the step is over."""
        return str(self._root / path.relative_to(self._current_root))

    def keep(self, name: str, text: str, say: Callable[[str], None]) -> Path | None:
        """Save a file of this step, even if the records' own folder cannot be written."""
        for root in (self._root, Path(tempfile.gettempdir())):
            try:
                (root / self.step_id).mkdir(parents=True, exist_ok=True)
                (path := root / self.step_id / name).write_text(text)
                return path
            except OSError as error:
                say(f"Cannot write {name} in {root}: {error.strerror}.")
        return None

    def trace(self, **fields: Any) -> None:
        line = jsontext.dumps({"time": datetime.now(UTC), "step": self.step_id, **fields})
        self._append(f"{line}\n".encode())

    def _append(self, lines: bytes) -> None:
        self._current_root.mkdir(parents=True, exist_ok=True)
        trace_file = self._current_root / self.trace_file.name
        with trace_file.open("ab", buffering=0) as file:  # one write, so that steps can share it
            file.write(lines)

    def _outside(self) -> Path:
        for name in (tempfile.gettempdir(), "/tmp", "/var/tmp"):
            folder = Path(name).resolve()
            if not folder.is_relative_to(self._workspace) and os.access(folder, os.W_OK):
                return folder
        return Path(tempfile.gettempdir())  # the workspace holds them all, as / does

    def _move_in(self, folder: Path) -> None:
        self._root.mkdir(parents=True, exist_ok=True)
        if (attempts := folder / self.step_id).exists():
            shutil.move(attempts, self._root / self.step_id)
        if (trace_file := folder / self.trace_file.name).exists():
            self._append(trace_file.read_bytes())


def set_aside(deliverables: Sequence[Deliverable], folder: Path) -> Iterator[tuple[Path, Path]]:
    """Move away each deliverable that already exists, so that it cannot count. Yields each move."""
    for deliverable in deliverables:
        for place in filter(os.path.lexists, deliverable.places):
            target = folder / "set-aside" / deliverable.relative(place)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(place, target)
            yield place, target
