"""What a step leaves behind: each attempt's logs, the files set aside, and the trace."""

import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from receivers.protocol import jsontext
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
    def __init__(self, root: Path) -> None:
        self.step_id = f"step_{datetime.now(UTC):%Y%m%dT%H%M%S}_{secrets.token_hex(3)}"
        self.trace_file = root / "trace.jsonl"
        self._root = root
        self._held: dict[Path, BinaryIO] = {}

    def attempt_folder(self, attempt: int) -> Path:
        folder = self._root / self.step_id / f"attempt-{attempt}"
        folder.mkdir(parents=True)
        return folder

    def trace(self, **fields: Any) -> None:
        line = jsontext.dumps({"time": datetime.now(UTC), "step": self.step_id, **fields})
        self._root.mkdir(parents=True, exist_ok=True)
        with self.trace_file.open("ab", buffering=0) as file:  # one write, so steps can share it
            file.write(f"{line}\n".encode())

    def hold(self, *paths: Path) -> None:
        """Keep these open: an open file outlives a command that cleans its workspace."""
        for path in paths:
            with suppress(OSError):  # one that cannot be read is no reason to fail the step
                if path not in self._held and path.is_file():
                    self._held[path] = path.open("rb")

    def put_back(self) -> None:
        """Write again each held file that has been removed."""
        for path, file in self._held.items():
            if not os.path.lexists(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                file.seek(0)
                with path.open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                file.close()
                self._held[path] = path.open("rb")


def set_aside(deliverables: Sequence[Deliverable], folder: Path) -> Iterator[tuple[Path, Path]]:
    """Move away what is already there, so that it cannot count. Yields each move as it is made."""
    for deliverable in deliverables:
        for place in filter(os.path.lexists, deliverable.places):
            target = folder / "set-aside" / deliverable.relative(place)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(place, target)
            yield place, target
