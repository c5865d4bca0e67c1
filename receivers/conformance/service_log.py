"""--log: search a service's own log for the tokens that the check used."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from receivers.conformance.plan import Case, Secrecy
from receivers.conformance.results import Finding, HarnessError, NotChecked, Result
from receivers.support.text import counted

NOT_GIVEN = NotChecked(
    "Whether the service writes a token to its log", "Add --log FILE, with the service's own log."
)
BLOCK = 1024 * 1024
SHORTEST_TOKEN = 8  # A shorter one could be in a log by chance.
# A service may log after it has replied. The search starts once the log has not grown for the
# first of these times, or at the latest after the second.
QUIET_SECONDS, MAX_WAIT_SECONDS = 0.3, 3

_LANDMARK = 4096
_LONGEST_ESCAPE = 8
_PLACES_SHOWN = 3
# How JSON or a URL may escape a visible ASCII character.
_ESCAPED = re.compile(rb'(?:\\+u00|%)([2-7][0-9A-Fa-f])|\\+([/"])')


class Log:
    """One log file. Create it before the first case, so that older lines need not be searched."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise HarnessError(f"--log {path} is not a regular file. Send the log to a file.")
        self.path = path
        self._old_size = self.size()
        self._landmark = b""
        if self._old_size:
            with path.open("rb") as file:
                self._landmark = self._end_of_old_lines(file)

    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def new_blocks(self, overlap: int) -> Iterator[tuple[int, bytes]]:
        """What was written during the check. Each block comes with its offset in the file."""
        with self.path.open("rb") as file:
            if self._end_of_old_lines(file) != self._landmark:  # It was emptied or replaced.
                file.seek(0)
            tail = b""
            while block := file.read(BLOCK):
                yield file.tell() - len(block) - len(tail), tail + block
                tail = (tail + block)[-overlap:]

    def line_at(self, offset: int) -> int:
        lines = 1
        with self.path.open("rb") as file:
            while block := file.read(min(BLOCK, offset - file.tell())):
                lines += block.count(b"\n")
        return lines

    def _end_of_old_lines(self, file: BinaryIO) -> bytes:
        file.seek(max(0, self._old_size - _LANDMARK))
        return file.read(min(self._old_size, _LANDMARK))


class Search:
    def __init__(self, paths: Sequence[Path], secrecy: Secrecy) -> None:
        self._logs, self._secrecy = [Log(path) for path in paths], secrecy
        self._leaks: dict[Log, str] = {}
        self._grown: set[Log] = set()

    def as_case(self) -> Case:
        title = "The service's log holds none of the tokens that were used"
        return Case("", "log", title, self._result, None if self._logs else NOT_GIVEN)

    def look_now(self) -> None:
        """Search what has been written so far. The case reports a log that cannot be read."""
        for log in self._logs:
            with suppress(OSError):
                self._look_at(log)

    def _look_at(self, log: Log) -> None:
        owners = {
            token.encode(errors="replace"): owner
            for token, owner in self._secrecy.tokens().items()
            if len(token) >= SHORTEST_TOKEN
        }
        if any(log.new_blocks(1)):
            self._grown.add(log)
        if found := sorted(_find(log, owners).items(), key=lambda each: each[1]):
            places = "; ".join(
                f"line {log.line_at(offset)} has {owners[token]}"
                for token, offset in found[:_PLACES_SHOWN]
            )
            self._leaks[log] = f"{log.path} holds {counted(len(found), 'token')}: {places}."

    def _result(self) -> Result:
        _wait_for_last_lines(self._logs)
        result, rule = Result(), self._secrecy.rule
        for log in self._logs:
            try:
                self._look_at(log)
            except OSError as error:
                return Result(error=f"--log {log.path} cannot be read: {error.strerror}.")
            if log in self._leaks:
                result.findings.append(Finding("log", rule, self._leaks[log], "leak"))
            if log in self._grown:
                result.checked.add(rule.id)
            else:
                how = f"Nothing was written to {log.path} during the check. Is it the right file?"
                result.not_checked.append(NotChecked(NOT_GIVEN.what, how))
        return result


def _wait_for_last_lines(logs: Sequence[Log]) -> None:
    deadline, sizes = time.monotonic() + MAX_WAIT_SECONDS, None
    while sizes != (sizes := [log.size() for log in logs]) and time.monotonic() < deadline:
        time.sleep(QUIET_SECONDS)


def _find(log: Log, owners: Mapping[bytes, str]) -> dict[bytes, int]:
    """Each token that is in the log, with an offset in the first line that has it."""
    found: dict[bytes, int] = {}
    for offset, block in log.new_blocks(max(map(len, owners), default=1) * _LONGEST_ESCAPE):
        plain = _plain(block)
        for token in owners.keys() - found.keys():
            if (at := plain.find(_plain(token))) >= 0:
                rest = block.split(b"\n", plain.count(b"\n", 0, at))[-1]
                found[token] = offset + len(block) - len(rest)
    return found


def _plain(data: bytes) -> bytes:
    """Without escapes, and without the NULs that UTF-16 puts between ASCII characters."""
    data = data.replace(b"\0", b"")
    return _ESCAPED.sub(lambda found: found[2] or bytes([int(found[1], 16)]), data)
