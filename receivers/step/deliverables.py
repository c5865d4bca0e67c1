"""Find a deliverable however its path is written, and inspect the file."""

import hashlib
import os
import stat
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

OUTSIDE = "outside the workspace"
NOT_A_FILE = "not a regular file"


@dataclass(frozen=True)
class Found:
    """`problem` is None only for a non-empty regular file inside the workspace."""

    path: str
    problem: str | None = None
    size: int | None = None
    sha256: str | None = None


class Deliverable:
    """`places` holds the path. If it repeats the step's folder, the corrected path comes first."""

    def __init__(self, workspace: Path, spelled: str) -> None:
        self._spelled = spelled
        self._workspace = workspace.resolve()
        literal = self._workspace / spelled
        # The last name is left unresolved, so that a link can be set aside as a link.
        literal = Path(os.path.realpath(literal.parent), literal.name)
        self.places = [literal]
        if self._holds(literal) and (once := self._without_repeat(literal)):
            self.places.insert(0, once)

    def escapes(self) -> bool:
        return not all(map(self._holds, self.places))

    def inspect(self, unfinished: Container[Path] = ()) -> Found:
        if self.escapes():
            return Found(self._spelled, OUTSIDE)
        place = next(filter(os.path.lexists, self.places), self.places[0])
        path = self.relative(place).as_posix()
        if place in unfinished:
            return Found(path, "unfinished (a background process was still writing it)")
        try:
            if not stat.S_ISREG(place.stat().st_mode):  # opening a FIFO would hang
                return Found(path, NOT_A_FILE)
            with place.open("rb") as file:
                digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        except (FileNotFoundError, NotADirectoryError):
            return Found(path, "missing")
        except OSError as error:
            return Found(path, f"unreadable ({error.strerror})")
        # An empty file gets no digest, because a digest looks like proof of work.
        return Found(path, None, size, digest) if size else Found(path, "empty", 0)

    def relative(self, place: Path) -> Path:
        return place.relative_to(self._workspace)

    def _holds(self, place: Path) -> bool:
        real = Path(os.path.realpath(place))
        return place.is_relative_to(self._workspace) and real.is_relative_to(self._workspace)

    def _without_repeat(self, place: Path) -> Path | None:
        """The repeated folder may be at the start of the path, or at the end of the workspace."""
        inner, outer = self.relative(place).parts, self._workspace.parts
        for length in range(len(inner) - 1, 0, -1):
            folder, rest = inner[:length], inner[length:]
            if folder in (rest[:-1][:length], outer[-length:]):
                # A folder such as app/app/ may really exist, and then it is not a mistake.
                if length == 1 and os.path.isdir(place.parent):  # noqa: PTH112, as it never raises
                    return None
                return self._workspace.joinpath(*rest)
        return None
