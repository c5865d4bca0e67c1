"""Load the sources of one side into its table, and refuse a source that cannot be trusted."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from receivers.audit.engine import Engine
from receivers.audit.exports import (
    DUE_STATES,
    RUNS,
    SECRET_COLUMNS,
    TASKS,
    AuditError,
    Export,
    Loaded,
    Rows,
)
from receivers.audit.files import Load
from receivers.audit.renames import Names, fold_value, suggestion
from receivers.support.text import counted, either, quote

_SHOWN = 10

# The text columns of each table, besides its id. To save memory, a cell is kept only in the rows
# that may need it. Reading a time is slow, so it stays text until it is needed.
_DETAILS = {
    TASKS: {"raw_ended_at": "raw_ended_at"}
    | {
        column: f"CASE WHEN state IN {DUE_STATES} THEN clean(raw_{column}) END"
        for column in ("summary", *SECRET_COLUMNS)
    },
    RUNS: {
        "task_id": "clean(raw_task_id)",
        "raw_created_at": "raw_created_at",
    },
}
# All sources of tasks describe one platform, but two services may use the same run id.
_KEYS = {TASKS: "task_id", RUNS: "source, id"}


class Source(Protocol):
    """A file, a database or a stand-in."""

    label: str  # its name in messages and reports
    is_live: bool  # whether a second reading may give other rows

    def read(self, engine: Engine, names: Names, load: Load) -> Loaded:
        """Call `load` on all the rows. After an error from DuckDB, it may be called again."""


def load(engine: Engine, sources: Sequence[Source], names: Names) -> list[Loaded]:
    """Create the table `tasks` or `runs`. Its column `source` is an index into `sources`."""
    export, loaded = names.export, []
    engine.all(
        f"""
        CREATE TABLE {export.name} (
            source USMALLINT, {export.id_column} TEXT, {export.value_column} ENUM {export.values},
            unknown_value TEXT, {", ".join(f"{column} TEXT" for column in _DETAILS[export])}
        )"""
    )
    for number, source in enumerate(sources):
        engine.progress(f"Reading the {export.name} of {source.label}")
        label = source.label
        if sum(other.label == label for other in sources) > 1:
            label += f" ({number + 1})"  # One database may be given twice, with two queries.
        loaded.append(source.read(engine, names, partial(_insert, engine, number, label, names)))
        _check_rows(engine, loaded[-1], export)
    return _merge_repeats(engine, loaded, export) if _may_repeat(engine, export) else loaded


def places(label: str, names: Names, header: list[str]) -> dict[str, int]:
    """Where each of our columns is. Raises AuditError if one is missing or repeated."""
    export, found = names.export, names.places(header)
    if not header:
        raise _empty(label, export)
    if missing := [column for column in export.required if column not in found]:
        flags = " ".join(suggestion(export, "COLUMN", column) for column in missing)
        # A row of data may hold a token, so it is not shown.
        is_data = any("://" in name or fold_value(name) in names.values for name in header)
        columns = f"Its columns are {', '.join(quote(name, 40) for name in header[:30])}"
        raise AuditError(
            f"{label} has no column {either(missing)}. "
            f"{'It starts with data, and needs a header' if is_data else columns}. Check that it "
            f"is the export of {export.name}. If a column has another name, add {flags}."
        )
    for column, its_places in found.items():
        if len(its_places) > 1:
            raise AuditError(
                f"{label} has more than one column for {column}: "
                f"{', '.join(quote(header[place]) for place in its_places)}. Keep only one of them."
            )
    return {column: its_places[0] for column, its_places in found.items()}


def require_column(source: Loaded, export: Export, column: str, flag: str) -> None:
    if column not in source.columns:
        raise AuditError(
            f'{flag} needs the column "{column}", which {source.label} does not have. '
            f"If it has another name, add {suggestion(export, 'COLUMN', column)}."
        )


def _insert(engine: Engine, number: int, label: str, names: Names, rows: Rows) -> Loaded:
    export, found = names.export, places(label, names, rows.header)
    cells = ", ".join(
        f"{f'c{found[column]}' if column in found else 'NULL::VARCHAR'} AS raw_{column}"
        for column in export.columns
    )
    id_column, value = export.id_column, export.value_column
    id_place, value_place = found[id_column], found[value]
    [count] = engine.one(
        f"""
        INSERT INTO {export.name}
        WITH raw AS (
            SELECT {cells} FROM ({rows.query})
            -- Drop empty rows, and the repeated header of files that were joined with cat.
            WHERE CASE
                WHEN c{value_place} = $value_name AND clean(c{id_place}) = $id_name THEN false
                WHEN is_visible(c{id_place}) THEN true
                ELSE filled
            END
        ), parsed AS (
            SELECT *, ($ours::ENUM {export.values}[])[CASE
                WHEN raw_{value} IN $theirs THEN list_position($theirs, raw_{value})
                ELSE coalesce(
                    list_position($theirs, coalesce(lower(clean(raw_{value})), '')),
                    list_position($theirs, typed_word(raw_{value}))
                )
            END] AS {value}
            FROM raw
        )
        SELECT
            {number},
            clean(raw_{id_column}),
            {value},
            CASE WHEN {value} IS NULL THEN coalesce(clean(raw_{value}), '') END,
            {", ".join(_DETAILS[export].values())}
        FROM parsed""",
        id_name=rows.header[id_place].strip(),
        value_name=rows.header[value_place],
        theirs=list(names.values),
        ours=list(names.values.values()),
        **rows.parameters,
    )
    return Loaded(label, rows.header, set(found), rows.title_rows, count)


def _empty(label: str, export: Export) -> AuditError:
    return AuditError(f"{label} has no {export.name}, so there is nothing to compare.")


def _check_rows(engine: Engine, source: Loaded, export: Export) -> None:
    """Any bad row in the table is from this source, since the earlier ones passed."""
    if not source.rows:
        raise _empty(source.label, export)
    [count] = engine.one(f"SELECT count(*) FROM {export.name} WHERE {export.id_column} IS NULL")
    if count:
        raise AuditError(
            f"{source.label} has {counted(count, 'row')} with no {export.id_column}. "
            "Fill it in, or remove the row if it is a note or a total."
        )
    unknown = engine.all(
        f"""
        SELECT min(unknown_value), count(*) FROM {export.name} WHERE unknown_value IS NOT NULL
        GROUP BY lower(unknown_value) ORDER BY 2 DESC, 1 LIMIT {_SHOWN + 1}"""
    )
    if not unknown:
        return
    column = export.value_column
    lines = [f"{source.label} has a {column} that the audit does not know:"]
    for value, count in unknown[:_SHOWN]:
        # If a row's cells are out of order, this one may be its URL or its token.
        if source.columns & set(SECRET_COLUMNS) and re.search(r"://|\S{20}|\d\D*\d", value):
            lines.append(f"  a value that may be a secret, in {counted(count, 'row')}")
        else:
            flag = suggestion(export, value, column.upper())
            lines.append(f"  {quote(value)} in {counted(count, 'row')}: add {flag}")
    if len(unknown) > _SHOWN:
        lines.append(f"  There are more. Check that the {column} column is the right one.")
    lines.append(f"Replace {column.upper()} with {either(export.values)}.")
    raise AuditError("\n".join(lines))


def _may_repeat(engine: Engine, export: Export) -> bool:
    """Ids whose hashes all differ cannot repeat. Sorting hashes is quicker than grouping text."""
    [found] = engine.one(
        f"""
        SELECT bool_or(is_repeat) FROM (
            SELECT hash = lag(hash) OVER (ORDER BY hash) AS is_repeat
            FROM (SELECT hash({_KEYS[export]}) AS hash FROM {export.name})
        )"""
    )
    return bool(found)


def _merge_repeats(engine: Engine, loaded: list[Loaded], export: Export) -> list[Loaded]:
    """Keep one row for each task or run, provided that its rows agree."""
    table, id_column, key = export.name, export.id_column, _KEYS[export]
    for column in (column for column in export.required if column != id_column):
        conflicts = engine.all(
            f"""
            SELECT {id_column}, count(*) OVER (), list(origin), list({column} ORDER BY {column})
            FROM (
                FROM (SELECT {key}, {column}, min(source) AS origin FROM {table} GROUP BY ALL)
                QUALIFY count(*) OVER (PARTITION BY {key}) > 1
            )
            GROUP BY {key} ORDER BY 1 LIMIT 1"""
        )
        for id, count, numbers, values in conflicts:
            labels = " with ".join(loaded[number].label for number in sorted(set(numbers)))
            raise AuditError(
                f"{labels} gives the {export.noun} {quote(id)} two different values for {column}: "
                f"{quote(values[0])} and {quote(values[1])}. It has {counted(count, export.noun)} "
                f"like this. Export one row for each {export.noun}, with its current "
                f"{export.value_column}."
            )
    # The earliest time is kept, so that a repeated row cannot make a task or a run look recent.
    time = f"raw_{export.time_column}"
    earliest = f"first({time}) OVER (PARTITION BY {key} ORDER BY seconds({time}))"
    fullest = "callback_token IS NULL, callback_url IS NULL, summary, " if export == TASKS else ""
    engine.all(
        f"""
        CREATE OR REPLACE TABLE {table} AS
        SELECT * REPLACE ({earliest} AS {time})
        FROM {table} QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {fullest} source) = 1"""
    )
    left = dict(engine.all(f"SELECT source, count(*) FROM {table} GROUP BY 1"))
    return [
        source._replace(rows=left.get(number, 0), repeats=source.rows - left.get(number, 0))
        for number, source in enumerate(loaded)
    ]
