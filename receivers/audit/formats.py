"""Present a CSV, JSON or Parquet file to DuckDB as rows of text.

DuckDB's own detection of a CSV dialect is off, because it may take rows for a title or for
comments and skip them silently. We find the header, and DuckDB reads strictly from there.
"""

import csv
import io
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from receivers.audit.engine import Engine
from receivers.audit.exports import AuditError
from receivers.audit.renames import Names, fold_value
from receivers.support.text import quote

MAX_TITLE_ROWS = 100
MAX_ROW_BYTES = 2_000_000

_DELIMITERS = ",;\t|"
# Besides "tasks" and "runs", these are the keys under which an API usually returns its list.
_LIST_KEYS = ("data", "items", "records", "results", "rows")


class Source(NamedTuple):
    """A query with one text column for each name in `header`: c0, c1 and so on.

    Its column `filled` is false for an empty row.
    """

    header: list[str]
    query: str
    parameters: dict[str, object]
    title_rows: int = 0


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    last_line: int
    rows_above: list[list[str]]


def tail(file: Path, size: int) -> bytes:
    with file.open("rb") as opened:
        opened.seek(max(file.stat().st_size - size, 0))
        return opened.read()


def parquet_source(engine: Engine, file: Path, names: Names) -> Source:
    table = "read_parquet($file, binary_as_string = true, hive_partitioning = false)"
    types = {name: type for name, type, *_ in engine.all(f"DESCRIBE FROM {table}", file=str(file))}
    header, cells = list(types), ""
    for place, type in enumerate(types.values()):
        cell = f"#{place + 1}::VARCHAR"
        if place in names.id_places(header) and type not in ("VARCHAR", "UUID"):
            # A 32-bit float cannot even hold every id of eight digits.
            cell = f"exact_id({cell}, {type != 'FLOAT'})"
        cells += f"{cell} AS c{place}, "
    return Source(header, f"SELECT {cells} true AS filled FROM {table}", {"file": str(file)})


def json_source(engine: Engine, file: Path, label: str, head: str, names: Names) -> Source:
    is_array = head.lstrip().startswith("[")
    # DuckDB would accept a list that is cut off after a comma.
    if is_array and not tail(file, 4096).rstrip().endswith(b"]"):
        raise AuditError(f"{label} does not end with the ] of its list. Is it cut short?")
    objects = "read_json_objects($file, format = $format, hive_partitioning = false)"
    parameters: dict[str, object] = {
        "file": str(file),
        "format": "array" if is_array else "unstructured",
    }

    header = _json_keys(engine, objects, parameters)
    lists = [key for key in (names.export.name, *_LIST_KEYS) if key in header]
    is_wrapped = bool(lists) and not names.places(header).keys() >= set(names.export.required)
    if is_wrapped:
        # An object that lacks the list, such as an error reply, stays as a row and is refused.
        path = f"$.{lists[0]}"
        rows = f"if(json_type(json, '{path}') = 'ARRAY', json->'{path}[*]', [json])"
        objects = f"(SELECT unnest({rows}) AS json FROM {objects})"
        header = _json_keys(engine, objects, parameters)

    parameters["pointers"] = ["/" + key.replace("~", "~0").replace("/", "~1") for key in header]
    cells = ""
    for place in range(len(header)):
        pointer = f"$pointers[{place + 1}]"
        cell = f"(json->>{pointer})"
        if place in names.id_places(header):
            # Taking the rows out of a wrapper rewrites their numbers, so their spelling is lost.
            is_as_written = "false" if is_wrapped else f"contains(json, {cell})"
            exact = f"exact_id({cell}, {is_as_written})"
            cell = f"if(json_type(json, {pointer}) = 'VARCHAR', {cell}, {exact})"
        cells += f"{cell} AS c{place}, "
    filled = """CASE json_type(json)
        WHEN 'OBJECT' THEN clean(array_to_string(json->>'$.*', '')) IS NOT NULL
        ELSE json_type(json) != 'NULL'
    END"""
    return Source(header, f"SELECT {cells} {filled} AS filled FROM {objects}", parameters)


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


def find_header(text: str, names: Names) -> Header:
    """The first row that names our columns. If none does, the closest row, for the error."""
    candidates = [Header([], ",", 1, [])]
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
        above: list[list[str]] = []
        with suppress(csv.Error):  # DuckDB reports a broken row, with its number
            for row in islice(reader, MAX_TITLE_ROWS + 1):
                candidates.append(Header(row, delimiter, reader.line_num, above))
                above = [*above, row]

    def fit(header: Header) -> tuple[int, bool, int, int]:
        found = names.places(header.names).keys() & names.export.required
        return len(found), len(header.names) > 1, -header.last_line, len(header.names)

    return max(candidates, key=fit)


def csv_source(file: Path, label: str, header: Header, names: Names, parallel: bool) -> Source:
    """If there are rows above the header, the caller must have blanked them and the header."""
    for place in names.places(header.names).get(names.export.value_column, []):
        for row in header.rows_above:
            if place < len(row) and fold_value(row[place]) in names.values:
                raise AuditError(
                    f"{label} has data above its header, which is on line {header.last_line}: "
                    f"{quote(header.delimiter.join(row))}. Move the header to the top."
                )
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
    return Source(header.names, query, parameters, title_rows)
