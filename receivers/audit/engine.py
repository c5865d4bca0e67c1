"""A private DuckDB database, which never downloads an extension."""

import duckdb


def connect() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})
