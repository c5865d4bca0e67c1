"""Present a CSV, JSON or Parquet file to DuckDB as rows of text.

DuckDB's own detection of a CSV dialect is off, because it may take rows for a title or for
comments and skip them without a word. We find the header, and DuckDB reads strictly from there.
"""

import csv
import errno
import gzip
import io
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import duckdb

from receivers.audit.engine import Engine, first_line
from receivers.audit.exports import AuditError
from receivers.audit.renames import Names, fold_value
from receivers.support.text import printable, quote

MAX_TITLE_ROWS = 100
MAX_ROW_BYTES = 2_000_000

_DELIMITERS = ",;\t|"
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
_NOT_UTF8 = "is not UTF-8 text. Save it as CSV in UTF-8, or use JSON or Parquet"
_CSV_MISTAKES = {
    r"Expected Number of Columns: (\d+) Found: (\d+)": "does not have the {0} fields of the "
    "header. Put quotes around a value that contains the separator, and remove any footer",
    "unterminated quote": 'has a quote that is not closed. Inside quotes, write " as ""',
    "Invalid unicode": _NOT_UTF8,
    "Maximum line size": f"is over the limit of {MAX_ROW_BYTES:,} bytes, or has an unclosed quote",
}

T = TypeVar("T")


class Source(NamedTuple):
    """A query with one text column for each name in `header`: c0, c1 and so on.

    Its column `filled` is false for an empty row.
    """

    header: list[str]
    query: str
    parameters: dict[str, object]
    title_rows: int = 0


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    last_line: int
    rows_above: list[list[str]]


def read(engine: Engine, path: Path, label: str, names: Names, load: Callable[[Source], T]) -> T:
    """Call `load` on the file's rows. Each error names the file by `label`."""
    # Our own name for the file keeps DuckDB from reading [1] as a pattern or a=b/ as a column.
    file = engine.folder / names.export.name
    with _explained(label, file):
        _fetch(path, file)
        with file.open("rb") as opened:
            head = opened.read(MAX_ROW_BYTES)
        if head.startswith(b"PAR1"):
            return load(_parquet(engine, file))
        if b"\0" in head[:16]:  # UTF-16, a workbook or an archive
            raise AuditError(f"{label} {_NOT_UTF8}. UTF-16 and .xlsx files are not read.")
        text = head.decode("utf-8-sig", "replace")
        if not text.strip():
            raise AuditError(f"{label} is empty. Check that the export succeeded.")

        def load_text() -> T:
            if _STARTS_AS_JSON.match(text) or path.suffix.lower() in (".json", ".jsonl"):
                return load(_json(engine, file, label, text.lstrip()[0] == "[", names))
            return load(_csv(file, label, _find_header(text, names), names))

        try:
            return load_text()
        except duckdb.InvalidInputException:
            # Copying is slow, so only a file that DuckDB refuses is tidied.
            _tidy(file)
            return load_text()


def _fetch(path: Path, file: Path) -> None:
    """Make `file` an uncompressed file that can be read twice. `path` may be a pipe."""
    with path.open("rb") as opened:
        zipped = opened.peek(2).startswith(b"\x1f\x8b")
        if zipped or not path.resolve().is_file():
            with file.open("xb") as copy:
                shutil.copyfileobj(gzip.GzipFile(fileobj=opened) if zipped else opened, copy)
        else:
            file.symlink_to(path.resolve())


def _tidy(file: Path, blank_lines: int = 0) -> None:
    """Replace our link with a copy that has one kind of line end, and nothing on its empty rows."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        file.unlink()
        with file.open("x", encoding="utf-8", errors="surrogateescape") as copy:
            # A list in JSON may be one line that does not fit in memory.
            for number, line in enumerate(iter(lambda: lines.readline(MAX_ROW_BYTES), "")):
                copy.write("\n" if number < blank_lines or line.isspace() else line)


def _parquet(engine: Engine, file: Path) -> Source:
    table = "read_parquet($file, binary_as_string = true, hive_partitioning = false)"
    header = [row[0] for row in engine.all(f"DESCRIBE FROM {table}", file=str(file))]
    cells = ", ".join(f"#{place + 1}::VARCHAR AS c{place}" for place in range(len(header)))
    return Source(header, f"SELECT {cells}, true AS filled FROM {table}", {"file": str(file)})


def _json(engine: Engine, file: Path, label: str, is_array: bool, names: Names) -> Source:
    if is_array:
        with file.open("rb") as opened:
            opened.seek(max(file.stat().st_size - 4096, 0))
            if not opened.read().rstrip().endswith(b"]"):  # DuckDB accepts a cut after a comma
                raise AuditError(f"{label} does not end with the ] of its list. Is it cut short?")
    objects = "read_json_objects($file, format = $format, hive_partitioning = false)"
    parameters: dict[str, object] = {
        "file": str(file),
        "format": "array" if is_array else "unstructured",
    }

    def keys() -> list[str]:
        # Every object is read, since an optional key may first appear on the last line.
        sql = f"SELECT DISTINCT unnest(json_keys(json)) FROM {objects} ORDER BY 1"
        return [key for [key] in engine.all(sql, **parameters)]

    header = keys()
    if names.export.name in header and names.export.id_column not in names.places(header):
        objects = f"(SELECT unnest(json->'$.{names.export.name}[*]') AS json FROM {objects})"
        header = keys()
    parameters["pointers"] = ["/" + key.replace("~", "~0").replace("/", "~1") for key in header]
    cells = "".join(f"json->>$pointers[{place + 1}] AS c{place}, " for place in range(len(header)))
    query = f"SELECT {cells} json::VARCHAR NOT IN ('null', '{{}}') AS filled FROM {objects}"
    return Source(header, query, parameters)


def _find_header(text: str, names: Names) -> _Header:
    """The first row that names our columns. If none does, the closest row, for the error."""
    candidates = [_Header([], ",", 1, [])]
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        above: list[list[str]] = []
        with suppress(csv.Error):  # DuckDB reports a broken row, with its number
            for row in islice(reader, MAX_TITLE_ROWS + 1):
                candidates.append(_Header(row, delimiter, reader.line_num, above))
                above = [*above, row]

    def fit(header: _Header) -> tuple[int, bool, int, int]:
        found = names.places(header.names).keys() & names.export.required
        return len(found), len(header.names) > 1, -header.last_line, len(header.names)

    return max(candidates, key=fit)


def _csv(file: Path, label: str, header: _Header, names: Names) -> Source:
    for place in names.places(header.names).get(names.export.value_column, []):
        for row in header.rows_above:
            if place < len(row) and fold_value(row[place]) in names.values:
                raise AuditError(
                    f"{label} has data above its header, which is on line {header.last_line}: "
                    f"{quote(header.delimiter.join(row))}. Move the header to the top."
                )
    if header.rows_above:
        _tidy(file, blank_lines=header.last_line)
    columns = {f"c{place}": "VARCHAR" for place in range(len(header.names))}
    query = f"""
        SELECT *, clean(concat({", ".join(columns)})) IS NOT NULL AS filled
        FROM read_csv(
            $file, columns = $columns, delim = $delimiter, header = $has_header,
            quote = '"', escape = '"', auto_detect = false, strict_mode = true,
            max_line_size = {MAX_ROW_BYTES}, hive_partitioning = false
        )"""
    parameters = {
        "file": str(file),
        "columns": columns,
        "delimiter": header.delimiter,
        "has_header": not header.rows_above,
    }
    title_rows = sum(any(map(str.strip, row)) for row in header.rows_above)
    return Source(header.names, query, parameters, title_rows)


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
    cause = re.sub(r"^Invalid Input Error: | Try .*", "", first_line(message))
    return printable(f"{label} cannot be read. {cause.rstrip('. ')}.")
