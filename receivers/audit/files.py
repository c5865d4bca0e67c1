"""Present a CSV, JSON or Parquet file to DuckDB as rows of text.

If DuckDB cannot read the file as it is, we make a tidy copy. No message quotes a row, because a
row may hold a token.
"""

import csv
import gzip
import io
import json
import os
import re
import shutil
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

import duckdb

from receivers.audit import quotes, wrappers
from receivers.audit.cells import INEXACT_ID
from receivers.audit.engine import OUT_OF_SPACE, Engine, first_line
from receivers.audit.exports import AuditError, Loaded, Rows
from receivers.audit.renames import Names, fold_value
from receivers.support.text import printable, quote

Load = Callable[[Rows], Loaded]

MAX_TITLE_ROWS = 100
MAX_ROW_BYTES = 2_000_000

_DELIMITERS = ",;\t|"
_FENCE = "```"  # around text that was copied from a chat or a README
_STARTS_AS_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\]])')
# An escaped backslash, a surrogate pair, or (as the group) an unpaired surrogate.
_JSON_ESCAPE = re.compile(r"(?i)\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)")
# MongoDB writes a value inside its type: {"$oid": "63e5"}, {"$date": {"$numberLong": "1780"}}.
_TYPED_VALUE = r'^(?:\{"\$\w+":)+"?([^"{}\\]*)"?\}+$'

_NOT_UTF8 = "is not UTF-8 text. Save it as CSV in UTF-8, or use JSON or Parquet"
_CSV_MISTAKES = {
    r"Expected Number of Columns: (\d+) Found: (\d+)": "does not have the {0} fields of the "
    "header. Put quotes around a value that contains the separator, and remove any footer",
    "unterminated quote": 'has a quote that is not closed. Inside quotes, write " as ""',
    "Invalid unicode": _NOT_UTF8,
    "Maximum line size": f"is over the limit of {MAX_ROW_BYTES:,} bytes, or has an unclosed quote",
}


class File:
    is_live = False

    def __init__(self, path: Path, rows_at: Collection[str] = ()) -> None:
        self._path = path
        self._rows_at = rows_at
        self._is_named_json = path.suffix.lower() in (".json", ".jsonl")
        self.label = printable(str(path))

    def read(self, engine: Engine, names: Names, load: Load) -> Loaded:
        # Our own name for the file keeps DuckDB from reading [1] as a pattern or a=b/ as a column.
        with engine.scratch_file() as file, explained(self.label, file):
            file.symlink_to(self._plain_file(engine))
            head = _head(file)
            if head.startswith(b"PAR1"):
                return load(_parquet_rows(engine, file, names))
            if b"\0" in head[:16]:  # UTF-16, a workbook or an archive
                raise AuditError(f"{self.label} {_NOT_UTF8}. UTF-16 and .xlsx files are not read.")
            if head.startswith(_FENCE.encode()):
                with _rewriting(file) as (lines, copy):
                    copy.writelines("\n" if line.startswith(_FENCE) else line for line in lines)
            text = _head(file).decode("utf-8-sig", "replace")
            if not text.strip():
                raise AuditError(f"{self.label} is empty. Check that the export succeeded.")
            if _STARTS_AS_JSON.match(text) or self._is_named_json:
                return _read_json(engine, file, self.label, text, names, self._rows_at, load)
            return _read_csv(engine, file, self.label, text, names, load)

    def _plain_file(self, engine: Engine) -> Path:
        """An uncompressed file that can be read again. A pipe is copied when it is first read."""
        with self._path.open("rb") as opened:
            zipped = opened.peek(2).startswith(b"\x1f\x8b")
            if zipped or not self._path.resolve().is_file():
                self._path = engine.lasting_file()
                with create_private(self._path) as copy:
                    shutil.copyfileobj(gzip.GzipFile(fileobj=opened) if zipped else opened, copy)
        return self._path.resolve()


def create_private(file: Path) -> BinaryIO:
    return os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb", 1 << 20)


@contextmanager
def explained(label: str, file: Path) -> Iterator[None]:
    """`label` is the user's name for the source, and `file` is our link to it or copy of it."""
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise AuditError(f"{label} is a gzip file that is damaged or cut short.") from None
    except RecursionError:
        raise AuditError(f"{label} is nested too deeply.") from None
    except OSError as error:
        if error.errno in OUT_OF_SPACE:
            raise  # the temporary folder is full, and the engine says so
        raise AuditError(f"{label} cannot be read: {error.strerror}.") from None
    except (duckdb.IOException, duckdb.OutOfMemoryException):
        raise  # the engine explains these too
    except (duckdb.Error, csv.Error, json.JSONDecodeError) as error:
        raise AuditError(_cause(label, str(error).replace(str(file), label))) from None


def _cause(label: str, message: str) -> str:
    if row := re.search(r"CSV Error on Line: (\d+)", message):
        for pattern, cause in _CSV_MISTAKES.items():
            if found := re.search(pattern, message):
                return f"{label}: row {row[1]} {cause.format(*found.groups())}."
    if INEXACT_ID in message:
        id = quote(message.partition(INEXACT_ID)[2], 80)
        return (
            f"{label} has an id that is neither text nor an exact whole number. "
            f"It reads as {id}. Export the ids as text."
        )
    if "maximum_object_size" in message:
        return (
            f"{label} has a JSON object that is over the limit of 16 MB. If it holds the list of "
            "rows, save that list alone, or write one row on each line."
        )
    if record := re.search(r"Malformed JSON .* in (?:record/value|line) (\d+): ([^.]*)", message):
        return f"{label} is not valid JSON, near record {record[1]}: {record[2]}."
    cause = first_line(message).partition(' value "')[0]
    return f"{label} cannot be read, and may be damaged: {cause}."


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(MAX_ROW_BYTES)


def _tail(file: Path, size: int) -> bytes:
    with file.open("rb") as opened:
        opened.seek(max(file.stat().st_size - size, 0))
        return opened.read()


@contextmanager
def _rewriting(file: Path) -> Iterator[tuple[Iterator[str], TextIO]]:
    """Give the file's lines, and a new file that replaces it. The user's file is not changed."""
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as old:
        file.unlink()
        with io.TextIOWrapper(create_private(file), "utf-8", "surrogateescape") as new:
            # A long line comes in pieces, because a list in JSON may be one line of any size.
            yield iter(lambda: old.readline(MAX_ROW_BYTES), ""), new


# Parquet


def _parquet_rows(engine: Engine, file: Path, names: Names) -> Rows:
    table = "read_parquet($file, binary_as_string = true, hive_partitioning = false)"
    types = {name: type for name, type, *_ in engine.all(f"DESCRIBE FROM {table}", file=str(file))}
    header, cells = list(types), ""
    for place, type in enumerate(types.values()):
        cell = f"#{place + 1}::VARCHAR"
        if place in names.id_places(header) and type not in ("VARCHAR", "UUID"):
            # A 32-bit float cannot even hold every id of eight digits.
            cell = f"exact_id({cell}, {type != 'FLOAT'})"
        cells += f"{cell} AS c{place}, "
    return Rows(header, f"SELECT {cells} true AS filled FROM {table}", {"file": str(file)})


# JSON


def _read_json(
    engine: Engine,
    file: Path,
    label: str,
    head: str,
    names: Names,
    rows_at: Collection[str],
    load: Load,
) -> Loaded:
    with suppress(duckdb.InvalidInputException):
        return load(_json_rows(engine, file, label, head, names, rows_at))
    # DuckDB refuses half an emoji, which a shortened summary may end with.
    with _rewriting(file) as (lines, copy):
        for line in lines:
            copy.write(_JSON_ESCAPE.sub(lambda found: "\ufffd" if found[1] else found[0], line))
    return load(_json_rows(engine, file, label, head, names, rows_at))


def _json_rows(
    engine: Engine, file: Path, label: str, head: str, names: Names, rows_at: Collection[str]
) -> Rows:
    is_array = head.lstrip().startswith("[")
    # DuckDB would accept a list that is cut off after a comma.
    if is_array and not _tail(file, 4096).rstrip().endswith(b"]"):
        raise AuditError(f"{label} does not end with the ] of its list. Is it cut short?")
    objects = "read_json_objects($file, format = $format, hive_partitioning = false)"
    parameters: dict[str, Any] = {
        "file": str(file),
        "format": "array" if is_array else "unstructured",
    }
    header = _json_keys(engine, objects, parameters)
    is_one_object = len(engine.all(f"SELECT 1 FROM {objects} LIMIT 2", **parameters)) == 1
    list_at = None
    # Several objects that have all of our columns are rows, whatever lists they hold.
    if is_one_object or not names.is_whole(header):
        longest = f"SELECT arg_max(json, strlen(json)) FROM {objects}"  # A page may be empty.
        [text] = engine.one(longest, **parameters)
        list_at = wrappers.find_list(json.loads(text or "{}"), label, names, rows_at)
    if list_at:
        parameters["list"] = _pointer(*list_at)
        shapes = engine.all(
            f"SELECT DISTINCT json_type(json, $list), json_keys(json, $levels) FROM {objects}",
            levels=[_pointer(*list_at[:depth]) for depth in range(len(list_at))],
            **parameters,
        )
        wrappers.check_whole(shapes, list_at, label, rows_at)
        objects = f"(SELECT unnest(json->$list->'$[*]') AS json FROM {objects})"
        header = _json_keys(engine, objects, parameters)

    parameters["pointers"] = [_pointer(key) for key in header]
    cells = ""
    for place in range(len(header)):
        pointer = f"$pointers[{place + 1}]"
        cell = other = f"(json->>{pointer})"
        if place in names.id_places(header):
            # Taking the rows out of a wrapper rewrites their numbers, so their spelling is lost.
            other = f"exact_id({cell}, {'false' if list_at else f'contains(json, {cell})'})"
        cells += f"""CASE
            WHEN json_type(json, {pointer}) = 'VARCHAR' THEN {cell}
            ELSE coalesce(nullif(regexp_extract({cell}, '{_TYPED_VALUE}', 1), ''), {other})
        END AS c{place}, """
    filled = """CASE json_type(json)
        WHEN 'OBJECT' THEN clean(array_to_string(json->>'$.*', '')) IS NOT NULL
        ELSE json_type(json) != 'NULL'
    END"""
    return Rows(header, f"SELECT {cells} {filled} AS filled FROM {objects}", parameters)


def _json_keys(engine: Engine, objects: str, parameters: dict[str, object]) -> list[str]:
    """The keys of all objects, since an optional key may first appear on the last line.

    A key that one object repeats is listed twice, like a repeated column in a CSV header.
    """
    keys = engine.all(
        f"""
        SELECT key, max(len(list_filter(keys, lambda other: other = key)))
        FROM (SELECT DISTINCT json_keys(json) AS keys FROM {objects}), unnest(keys) AS each(key)
        GROUP BY key ORDER BY key""",
        **parameters,
    )
    return [key for key, count in keys for _ in range(min(count, 2))]


def _pointer(*keys: str) -> str:
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


# CSV. DuckDB's own detection of a dialect is off, because it may take rows for a title or for
# comments and skip them silently. We find the header, and DuckDB reads strictly from there.


class Header(NamedTuple):
    names: list[str]
    delimiter: str = ","
    last_line: int = 1
    rows_above: list[list[str]] = []  # noqa: RUF012


def read_own_csv(file: Path, header: list[str], load: Load) -> Loaded:
    """Read a file that we wrote, with a header and the usual quotes."""
    with suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):
        return load(_csv_rows(file, Header(header), parallel=True))
    return load(_csv_rows(file, Header(header), parallel=False))


def _read_csv(
    engine: Engine, file: Path, label: str, head: str, names: Names, load: Load
) -> Loaded:
    """Read in parallel if DuckDB can. Otherwise, read a tidy copy on one thread."""
    header, loaded = _find_header(head, label, names), None
    # DuckDB would silently drop a last row that is far over the size limit.
    if b"\n" in _tail(file, MAX_ROW_BYTES).rstrip() and not header.rows_above:
        # DuckDB refuses mixed line ends and lines of spaces, and may fail on quoted line breaks.
        with suppress(duckdb.InvalidInputException, duckdb.NotImplementedException):
            loaded = load(_csv_rows(file, header, parallel=True))
    if not loaded:
        _tidy(file, header)
        loaded = load(_csv_rows(file, header, parallel=False))
    if _may_quote_a_line_break(file, loaded.rows):
        csv.field_size_limit(MAX_ROW_BYTES)
        quotes.check(engine, file, label, header.names, header.delimiter, names)
    return loaded


def _find_header(text: str, label: str, names: Names) -> Header:
    """The first row that names our columns. If none does, the closest row, for the error."""
    candidates = [Header([])]
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        above: list[list[str]] = []
        with suppress(csv.Error):  # DuckDB reports a broken row, with its number
            for row in islice(reader, MAX_TITLE_ROWS + 1):
                candidates.append(Header(row, delimiter, reader.line_num, above))
                above = [*above, row]

    def fit(header: Header) -> tuple[int, bool, int, int]:
        return names.fit(header.names), len(header.names) > 1, -header.last_line, len(header.names)

    header = max(candidates, key=fit)
    for place in names.places(header.names).get(names.export.value_column, []):
        if any(
            fold_value(cell) in names.values
            for row in header.rows_above
            for cell in row[place : place + 1]
        ):
            raise AuditError(
                f"{label} has data above its header, which is on line {header.last_line}. "
                "Move the header to the top."
            )
    return header


def _tidy(file: Path, header: Header) -> None:
    with _rewriting(file) as (lines, copy):
        skipped = header.last_line if header.rows_above else 0
        filler = " \t\n\N{NO-BREAK SPACE}" + header.delimiter
        for number, line in enumerate(lines):  # Blank lines keep the row numbers in errors right.
            copy.write("\n" if number < skipped or not line.strip(filler) else line)
        # On one thread, DuckDB silently drops everything after a quote that is never closed.
        # So we add a row that counts as empty, and whose quotes turn that case into an error.
        copy.write('\n"\N{NO-BREAK SPACE}"' + header.delimiter * (len(header.names) - 1) + "\n")


def _csv_rows(file: Path, header: Header, parallel: bool) -> Rows:
    """If there are rows above the header, `_tidy` must have blanked them and the header."""
    columns = {f"c{place}": "VARCHAR" for place in range(len(header.names))}
    query = f"""
        SELECT *, clean(concat({", ".join(columns)})) IS NOT NULL AS filled
        FROM read_csv(
            $file, columns = $columns, delim = $delimiter, header = $has_header,
            quote = '"', escape = '"', auto_detect = false, strict_mode = true,
            max_line_size = {MAX_ROW_BYTES}, parallel = $parallel, hive_partitioning = false
        )"""
    parameters = {
        "file": str(file),
        "columns": columns,
        "delimiter": header.delimiter,
        "parallel": parallel,
        "has_header": not header.rows_above,
    }
    title_rows = sum(any(map(str.strip, row)) for row in header.rows_above)
    return Rows(header.names, query, parameters, title_rows)


def _may_quote_a_line_break(file: Path, rows: int) -> bool:
    """This quick look spares most large files the slow one in `quotes.check`."""

    def chunks() -> Iterator[bytes]:
        with file.open("rb") as opened:
            yield from iter(lambda: opened.read(1 << 18), b"")

    if not any(b'"' in chunk for chunk in chunks()):
        return False
    line_end = b"\n" if b"\n" in _head(file) else b"\r"
    lines = sum(chunk.count(line_end) for chunk in chunks()) + (_tail(file, 1) != line_end)
    return lines != rows + 1
