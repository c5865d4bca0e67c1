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


def parquet_source(engine: Engine, file: Path) -> Source:
    table = "read_parquet($file, binary_as_string = true, hive_partitioning = false)"
    header = [row[0] for row in engine.all(f"DESCRIBE FROM {table}", file=str(file))]
    cells = ", ".join(f"#{place + 1}::VARCHAR AS c{place}" for place in range(len(header)))
    return Source(header, f"SELECT {cells}, true AS filled FROM {table}", {"file": str(file)})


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
