"""Load an export into its table, and refuse one that cannot be trusted."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

from receivers.audit import files
from receivers.audit.engine import Engine
from receivers.audit.exports import RUNS, TASKS, AuditError, Export
from receivers.audit.formats import Source
from receivers.audit.renames import Names, suggestion
from receivers.contract.rules import STATES
from receivers.support.text import counted, either, quote

_SHOWN = 10

# The columns of each table, besides its id and its value. Reading a time is slow, so it stays
# text until it is needed. Only a notice needs a summary.
_DETAILS = {
    TASKS: f"raw_ended_at, CASE WHEN state IN {STATES} THEN clean(raw_summary) END AS summary",
    RUNS: "clean(raw_task_id) AS task_id",
}


class Loaded(NamedTuple):
    label: str
    header: list[str]
    columns: set[str]
    title_rows: int
    rows: int = 0
    repeats: int = 0


def load(engine: Engine, path: Path, label: str, names: Names) -> Loaded:
    """Create the table `tasks` or `runs`, with one row for each id."""
    export = names.export
    loaded = files.read(engine, path, label, names, partial(_create, engine, label, names))
    _check_ids(engine, label, export)
    _check_values(engine, label, export)
    [rows] = engine.one(f"SELECT count(*) FROM {export.name}")
    if not rows:
        raise AuditError(f"{label} has no {export.name}, so there is nothing to compare.")
    count = _merge_repeats(engine, label, export) if _may_repeat(engine, export) else rows
    return loaded._replace(rows=count, repeats=rows - count)


def _create(engine: Engine, label: str, names: Names, source: Source) -> Loaded:
    export, places = names.export, _places(label, names, source.header)
    cells = ", ".join(
        f"{f'c{places[column]}' if column in places else 'NULL::VARCHAR'} AS raw_{column}"
        for column in export.columns
    )
    id_column, value = export.id_column, export.value_column
    id_place, value_place = places[id_column], places[value]
    engine.all(
        f"""
        CREATE TABLE {export.name} AS
        WITH raw AS (
            SELECT {cells} FROM ({source.query})
            -- Drop empty rows, and the repeated header of files that were joined with cat.
            WHERE CASE
                WHEN c{value_place} = $value_name AND clean(c{id_place}) = $id_name THEN false
                WHEN is_visible(c{id_place}) THEN true
                ELSE filled
            END
        ), parsed AS (
            SELECT *, ($ours::ENUM {export.values}[])[CASE
                WHEN raw_{value} IN $theirs THEN list_position($theirs, raw_{value})
                ELSE list_position($theirs, coalesce(lower(clean(raw_{value})), ''))
            END] AS {value}
            FROM raw
        )
        SELECT
            clean(raw_{id_column}) AS {id_column},
            {value},
            CASE WHEN {value} IS NULL THEN coalesce(clean(raw_{value}), '') END AS unknown_value,
            {_DETAILS[export]}
        FROM parsed""",
        id_name=source.header[id_place].strip(),
        value_name=source.header[value_place],
        theirs=list(names.values),
        ours=list(names.values.values()),
        **source.parameters,
    )
    return Loaded(label, source.header, set(places), source.title_rows)


def _places(label: str, names: Names, header: list[str]) -> dict[str, int]:
    export, places = names.export, names.places(header)
    if not header:
        raise AuditError(f"{label} has no {export.name}, so there is nothing to compare.")
    if missing := [column for column in export.required if column not in places]:
        flags = " ".join(suggestion(export, "COLUMN", column) for column in missing)
        raise AuditError(
            f"{label} has no column {either(missing)}. Its columns are "
            f"{', '.join(quote(name, 40) for name in header[:30])}. Check that it is the export "
            f"of {export.name}. If a column has another name, add {flags}."
        )
    for column, found in places.items():
        if len(found) > 1:
            raise AuditError(
                f"{label} has more than one column for {column}: "
                f"{', '.join(quote(header[place]) for place in found)}. Keep only one of them."
            )
    return {column: found[0] for column, found in places.items()}


def _check_ids(engine: Engine, label: str, export: Export) -> None:
    [count] = engine.one(f"SELECT count(*) FROM {export.name} WHERE {export.id_column} IS NULL")
    if count:
        raise AuditError(
            f"{label} has {counted(count, 'row')} with no {export.id_column}. "
            "Fill it in, or remove the row if it is a note or a total."
        )


def _check_values(engine: Engine, label: str, export: Export) -> None:
    unknown = engine.all(
        f"""
        SELECT min(unknown_value), count(*) FROM {export.name} WHERE unknown_value IS NOT NULL
        GROUP BY lower(unknown_value) ORDER BY 2 DESC, 1 LIMIT {_SHOWN + 1}"""
    )
    if not unknown:
        return
    column = export.value_column
    lines = [f"{label} has a {column} that the audit does not know:"]
    for value, count in unknown[:_SHOWN]:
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
            FROM (SELECT hash({export.id_column}) AS hash FROM {export.name})
        )"""
    )
    return bool(found)


def _merge_repeats(engine: Engine, label: str, export: Export) -> int:
    """Keep one row for each id, provided that its rows agree. Returns the number of rows left."""
    table, id_column = export.name, export.id_column
    for column in (column for column in export.required if column != id_column):
        conflicts = engine.all(
            f"""
            SELECT {id_column}, count(*) OVER ()
            FROM (SELECT DISTINCT {id_column}, {column} FROM {table})
            GROUP BY 1 HAVING count(*) > 1 ORDER BY 1 LIMIT 1"""
        )
        for id, count in conflicts:
            sql = f"SELECT DISTINCT {column} FROM {table} WHERE {id_column} = $id ORDER BY 1"
            first, second = (quote(value) for [value] in engine.all(f"{sql} LIMIT 2", id=id))
            raise AuditError(
                f"{label} gives the {export.noun} {quote(id)} two different values for {column}: "
                f"{first} and {second}. It has {counted(count, export.noun)} like this. "
                f"Export one row for each {export.noun}, with its current {export.value_column}."
            )
    # The earliest end is kept, so that a repeated row cannot move a task into the grace period.
    order = "ORDER BY seconds(raw_ended_at), summary" if export == TASKS else ""
    [count] = engine.one(
        f"""
        CREATE OR REPLACE TABLE {table} AS
        FROM {table} QUALIFY row_number() OVER (PARTITION BY {id_column} {order}) = 1"""
    )
    return int(count)
