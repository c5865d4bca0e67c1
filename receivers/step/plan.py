"""What a step is asked to do, and whether its workspace is ready for that."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from receivers.step.deliverables import NOT_A_FILE, OUTSIDE, Deliverable
from receivers.step.judge import Judgement, refuse
from receivers.support.text import quote


@dataclass(frozen=True)
class Step:
    command: Sequence[str]
    workspace: Path
    deliverables: Sequence[Deliverable]
    required: Sequence[Path]
    reads_events: bool
    retries: int
    timeout: float | None
    reads_stdin: bool
    max_pause: float

    @property
    def places(self) -> list[Path]:
        # Sorted, so that one of two steps with the same deliverables can claim them all.
        return sorted({place for each in self.deliverables for place in each.places})


def not_ready(step: Step) -> Judgement | None:
    """The reason why the step must not be launched, if there is one."""
    for deliverable in step.deliverables:
        # We must not move either of these away, and no attempt could correct it.
        if (found := deliverable.inspect()).problem in (OUTSIDE, NOT_A_FILE):
            return refuse(found)
    for path in step.required:
        if not path.is_file():
            problem = "is missing"
        elif _is_blank(path):
            problem = "is empty"
        elif path.resolve() in step.places:
            problem = "is also a deliverable, which must not exist before the step"
        else:
            continue
        why = f"the required input {quote(str(path), 300)} {problem}, so nothing was launched"
        return Judgement("permanent", "missing_input", why)
    return None


def _is_blank(path: Path) -> bool:
    """An editor may save an empty file with a newline or a byte order mark in it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return all(chunk.isspace() for chunk in iter(lambda: file.read(65536), ""))
