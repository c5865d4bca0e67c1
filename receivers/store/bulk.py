"""A statement for many rows, compiled once."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Update


class Bulk:
    """SQLAlchemy writes the SQL and converts the values, but is spared its work for each row.

    That work was a fifth of a callback's whole cost. Every row must have all of `columns`, and
    any parameter of the statement's WHERE.
    """

    def __init__(
        self, statement: Insert | Update, columns: Sequence[str], dialect: Dialect
    ) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=list(columns))
        self._sql = str(compiled)
        self._converters = [
            (name, convert)
            for name in columns
            if (
                convert := statement.table.c[name]
                .type.dialect_impl(dialect)
                .bind_processor(dialect)
            )
        ]

    def execute(self, connection: Connection, rows: list[dict[str, Any]]) -> None:
        for name, convert in self._converters:
            for row in rows:
                row[name] = convert(row[name])
        if rows:
            connection.exec_driver_sql(self._sql, rows)
