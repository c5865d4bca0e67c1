"""The files that an audit writes. None of them may keep the result of an earlier audit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from receivers.audit import reports
from receivers.audit.exports import AuditError
from receivers.audit.result import Audit
from receivers.support.text import printable


class Outputs:
    def __init__(self, junit: Path | None, notices: Path | None) -> None:
        self._junit = junit
        self._notices = notices

    @contextmanager
    def cleared(self, inputs: Sequence[Path | None]) -> Iterator[None]:
        """Empty the files first. If the audit ends with an error, the JUnit report says so."""
        taken = [path for path in inputs if path]
        for path in filter(None, (self._junit, self._notices)):
            with _writing(path):
                if path.is_file() and any(each.exists() and path.samefile(each) for each in taken):
                    raise AuditError(
                        f"{printable(str(path))} is named twice, and would be overwritten. "
                        "Give each report a file of its own."
                    )
                path.parent.mkdir(parents=True, exist_ok=True)
            _write(path, [])
            taken.append(path)
        try:
            yield
        except AuditError as error:
            if self._junit:
                _write(self._junit, [reports.error_as_junit(str(error))])
            raise

    def write(self, audit: Audit) -> None:
        if self._notices:
            _write(self._notices, reports.as_notices(audit))
        if self._junit:
            _write(self._junit, [reports.as_junit(audit)])


def _write(path: Path, pieces: Iterable[str]) -> None:
    with _writing(path), path.open("w", encoding="utf-8") as file:
        file.writelines(pieces)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AuditError(f"{printable(str(path))} cannot be written: {error.strerror}.") from None
