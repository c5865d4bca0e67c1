"""Open an export in any of its formats. If DuckDB cannot read it as it is, make a tidy copy."""

import gzip
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO, TypeVar

import duckdb

from receivers.audit import formats
from receivers.audit.engine import Engine
from receivers.audit.exports import AuditError
from receivers.audit.formats import MAX_ROW_BYTES, Header, Source
from receivers.audit.read_errors import NOT_UTF8, explained
from receivers.audit.renames import Names

_STARTS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
# An escaped backslash, a surrogate pair, or (as the group) an unpaired surrogate.
_JSON_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")

T = TypeVar("T")


def read(engine: Engine, path: Path, label: str, names: Names, load: Callable[[Source], T]) -> T:
    """Call `load` on the file's rows. Each error names the file by `label`."""
    # Our own name for the file keeps DuckDB from reading [1] as a pattern or a=b/ as a column.
    file = engine.folder / names.export.name
    with explained(label, file):
        _fetch(path, file)
        with file.open("rb") as opened:
            head = opened.read(MAX_ROW_BYTES)
        if head.startswith(b"PAR1"):
            return load(formats.parquet_source(engine, file, names))
        if b"\0" in head[:16]:  # UTF-16, a workbook or an archive
            raise AuditError(f"{label} {NOT_UTF8}. UTF-16 and .xlsx files are not read.")
        text = head.decode("utf-8-sig", "replace")
        if not text.strip():
            raise AuditError(f"{label} is empty. Check that the export succeeded.")

        if _STARTS_AS_JSON.match(text) or path.suffix.lower() in (".json", ".jsonl"):
            return _read_json(
                file, lambda: load(formats.json_source(engine, file, label, text, names))
            )
        header = formats.find_header(text, names)
        return _read_csv(
            file,
            header,
            lambda parallel: load(formats.csv_source(file, label, header, names, parallel)),
        )


def _read_json(file: Path, load: Callable[[], T]) -> T:
    with suppress(duckdb.InvalidInputException):
        return load()
    # DuckDB refuses half an emoji, which a shortened summary may end with.
    with _rewriting(file) as (lines, copy):
        for line in lines:
            copy.write(_JSON_ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], line))
    return load()


def _read_csv(file: Path, header: Header, load: Callable[[bool], T]) -> T:
    """Read in parallel if DuckDB can. Otherwise, read a tidy copy on one thread."""
    # DuckDB would silently drop a last row that is far over the size limit.
    last_row_fits = b"\n" in formats.tail(file, MAX_ROW_BYTES).rstrip()
    if last_row_fits and not header.rows_above:
        # DuckDB refuses mixed line ends and lines of spaces, and may fail on quoted line breaks.
        with suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):
            return load(True)
    with _rewriting(file) as (lines, copy):
        skipped = header.last_line if header.rows_above else 0
        filler = " \t\n\N{NO-BREAK SPACE}" + header.delimiter
        for number, line in enumerate(lines):  # Blank lines keep the row numbers in errors right.
            copy.write("\n" if number < skipped or not line.strip(filler) else line)
        # On one thread, DuckDB silently drops everything after a quote that is never closed.
        # So we add a row that counts as empty, and whose quotes turn that case into an error.
        copy.write('\n"\N{NO-BREAK SPACE}"' + header.delimiter * (len(header.names) - 1) + "\n")
    return load(False)


def _fetch(path: Path, file: Path) -> None:
    """Make `file` an uncompressed file that can be read twice. `path` may be a pipe."""
    with path.open("rb") as opened:
        zipped = opened.peek(2).startswith(b"\x1f\x8b")
        if zipped or not path.resolve().is_file():
            with file.open("xb") as copy:
                shutil.copyfileobj(gzip.GzipFile(fileobj=opened) if zipped else opened, copy)
        else:
            file.symlink_to(path.resolve())


@contextmanager
def _rewriting(file: Path) -> Iterator[tuple[Iterator[str], TextIO]]:
    """Give the file's lines, and a new file that replaces it. The user's file is not changed."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as old:
        file.unlink()
        with file.open("x", encoding="utf-8", errors="surrogateescape") as new:
            # A long line comes in pieces, because a list in JSON may be one line of any size.
            yield iter(lambda: old.readline(MAX_ROW_BYTES), ""), new
