"""Open an export in any of its formats, and explain why one cannot be read."""

import errno
import gzip
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb

from receivers.audit import formats
from receivers.audit.engine import Engine, first_line
from receivers.audit.exports import AuditError
from receivers.audit.formats import MAX_ROW_BYTES, Source
from receivers.audit.renames import Names
from receivers.support.text import quote

_STARTS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
# An escaped backslash, a surrogate pair, or (as the group) an unpaired surrogate.
_JSON_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")
_NOT_UTF8 = "is not UTF-8 text. Save it as CSV in UTF-8, or use JSON or Parquet"
_CSV_MISTAKES = {
    r"Expected Number of Columns: (\d+) Found: (\d+)": "does not have the {0} fields of the "
    "header. Put quotes around a value that contains the separator, and remove any footer",
    "unterminated quote": 'has a quote that is not closed. Inside quotes, write " as ""',
    "Invalid unicode": _NOT_UTF8,
    "Maximum line size": f"is over the limit of {MAX_ROW_BYTES:,} bytes, or has an unclosed quote",
}

T = TypeVar("T")


def read(engine: Engine, path: Path, label: str, names: Names, load: Callable[[Source], T]) -> T:
    """Call `load` on the file's rows. Each error names the file by `label`."""
    # Our own name for the file keeps DuckDB from reading [1] as a pattern or a=b/ as a column.
    file = engine.folder / names.export.name
    with _explained(label, file):
        _fetch(path, file)
        with file.open("rb") as opened:
            head = opened.read(MAX_ROW_BYTES)
        if head.startswith(b"PAR1"):
            return load(formats.parquet_source(engine, file))
        if b"\0" in head[:16]:  # UTF-16, a workbook or an archive
            raise AuditError(f"{label} {_NOT_UTF8}. UTF-16 and .xlsx files are not read.")
        text = head.decode("utf-8-sig", "replace")
        if not text.strip():
            raise AuditError(f"{label} is empty. Check that the export succeeded.")

        is_json = bool(_STARTS_AS_JSON.match(text)) or path.suffix.lower() in (".json", ".jsonl")
        if is_json:
            source = partial(formats.json_source, engine, file, label, text, names)
        else:
            header = formats.find_header(text, names)
            source = partial(formats.csv_source, file, label, header, names)
            if header.rows_above:
                _tidy(file, blank_lines=header.last_line)
        try:
            return load(source())
        except duckdb.InvalidInputException:
            # Copying is slow, so an ordinary file is tidied only if DuckDB refuses it.
            _tidy(file, is_json=is_json)
            return load(source())


def _fetch(path: Path, file: Path) -> None:
    """Make `file` an uncompressed file that can be read twice. `path` may be a pipe."""
    with path.open("rb") as opened:
        zipped = opened.peek(2).startswith(b"\x1f\x8b")
        if zipped or not path.resolve().is_file():
            with file.open("xb") as copy:
                shutil.copyfileobj(gzip.GzipFile(fileobj=opened) if zipped else opened, copy)
        else:
            file.symlink_to(path.resolve())


def _tidy(file: Path, *, blank_lines: int = 0, is_json: bool = False) -> None:
    """Replace our link with a copy that has one kind of line end, and nothing on its empty rows."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        file.unlink()
        with file.open("x", encoding="utf-8", errors="surrogateescape") as copy:
            # A list in JSON may be one line that does not fit in memory.
            for number, line in enumerate(iter(lambda: lines.readline(MAX_ROW_BYTES), "")):
                if is_json:  # DuckDB refuses half an emoji, which a shortened summary may have
                    line = _JSON_ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], line)
                copy.write("\n" if number < blank_lines or line.isspace() else line)


@contextmanager
def _explained(label: str, file: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AuditError(f"{label} is a gzip file that is damaged or cut short.") from None
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise  # the temporary folder is full, and the engine says so
        raise AuditError(f"{label} cannot be read: {error.strerror}.") from None
    except (duckdb.IOException, duckdb.OutOfMemoryException):
        raise  # these too are about the temporary folder
    except duckdb.Error as error:
        raise AuditError(_cause(label, str(error).replace(str(file), label))) from None


def _cause(label: str, message: str) -> str:
    if row := re.search(r"CSV Error on Line: (\d+)\nOriginal Line: \n*(.*)", message):
        for pattern, cause in _CSV_MISTAKES.items():
            if found := re.search(pattern, message):
                place = f"{label}: row {row[1]} ({quote(row[2], 80)})"
                return f"{place} {cause.format(*found.groups())}."
    if record := re.search(r"Malformed JSON .* in (?:record/value|line) (\d+): ([^.]*)", message):
        return f"{label} is not valid JSON, near record {record[1]}: {record[2]}."
    return f"{label} cannot be read, and may be damaged. DuckDB says: {first_line(message)}."
