"""Statements that SQLAlchemy compiles once, and that then run on the driver's own cursor.

SQLAlchemy still writes the SQL and converts the values. Its work on each execution is skipped,
because that costs more than a callback's statements do.
"""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Dialect, Insert, Select, Update
from sqlalchemy.engine.interfaces import DBAPICursor


class Query:
    def __init__(self, statement: Select[*tuple[Any, ...]], dialect: Dialect) -> None:
        self._sql = str(statement.compile(dialect=dialect))
        types = (column.type.dialect_impl(dialect) for column in statement.selected_columns)
        self._converters = [each.result_processor(dialect, None) for each in types]

    def rows(self, cursor: DBAPICursor, parameters: dict[str, Any]) -> list[list[Any]]:
        cursor.execute(self._sql, parameters)
        return [
            [
                convert(value) if convert else value
                for convert, value in zip(self._converters, row, strict=True)
            ]
            for row in cursor.fetchall()
        ]


class Change:
    def __init__(self, statement: Insert | Update, names: Sequence[str], dialect: Dialect) -> None:
        self._sql = str(statement.compile(dialect=dialect, column_keys=list(names)))
        self._converters: dict[str, Callable[[Any], Any]] = {
            name: convert
            for name in names
            if (
                convert := statement.table.c[name]
                .type.dialect_impl(dialect)
                .bind_processor(dialect)
            )
        }

    def apply(self, cursor: DBAPICursor, rows: list[dict[str, Any]]) -> None:
        """Each row has a value for each of the names, and for each parameter of the WHERE."""
        for row in rows:
            for name, convert in self._converters.items():
                row[name] = convert(row[name])
        if rows:
            cursor.executemany(self._sql, rows)
