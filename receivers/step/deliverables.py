"""Find a deliverable however its path is written, and inspect the file."""

import codecs
import hashlib
import os
import re
import stat
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

OUTSIDE = "outside the workspace"
NOT_A_FILE = "not a regular file"

# An editor may save an empty file with a byte order mark or a zero-width space in it. A crash
# may leave a file that has its full size and holds only NULs.
_NOT_BLANK = re.compile(r"[^\s\0\u200b\ufeff]")

# A file's device and inode, and then its size and time of change, since an inode can be reused.
Identity = tuple[int, int, int, int]


@dataclass(frozen=True)
class Found:
    """`problem` is None only for a file that counts as delivered."""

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

    @property
    def place(self) -> Path:
        return next(filter(os.path.lexists, self.places), self.places[0])

    def inspect(self, inputs: Container[Identity] = (), unfinished: Container[Path] = ()) -> Found:
        if not all(map(self._holds, self.places)):
            return Found(self._spelled, OUTSIDE)
        place = self.place
        path = self.relative(place).as_posix()
        if place in unfinished:
            return Found(path, "unfinished (a background process was still writing it)")
        try:
            status = place.stat()
            if not stat.S_ISREG(status.st_mode):  # opening a FIFO would hang
                return Found(path, NOT_A_FILE)
            # These get no digest, because a digest looks like proof of work.
            if is_blank(place):
                problem = "only white space or NULs" if status.st_size else "empty"
                return Found(path, problem, status.st_size)
            if _identity(status) in inputs:
                return Found(path, "the step's own input", status.st_size)
            with place.open("rb") as file:
                digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        except (FileNotFoundError, NotADirectoryError):
            return Found(path, "missing")
        except OSError as error:
            return Found(path, f"unreadable ({error.strerror})")
        return Found(path, None, size, digest)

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
            # A single repeated name, as in shop/shop/, is an ordinary layout and no mistake.
            if len(set(folder)) > 1 and folder in (rest[:-1][:length], outer[-length:]):
                return self._workspace.joinpath(*rest)
        return None


def is_blank(path: Path) -> bool:
    with path.open("rb") as start:  # PowerShell writes a blank line as UTF-16
        is_utf16 = start.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if is_utf16 else "utf-8", errors="replace") as file:
        return not any(map(_NOT_BLANK.search, iter(lambda: file.read(65536), "")))


def identities(files: Iterable[Path | int]) -> set[Identity]:
    """What these paths or descriptors have in common with every link to them."""
    found = set()
    for file in files:
        with suppress(OSError):  # the step may have removed its input
            found.add(_identity(os.stat(file)))  # noqa: PTH116, as it may be a descriptor
    return found


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
