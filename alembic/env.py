"""Runs the migrations: on the server's own connection at start, or for the `alembic` command."""

import os

from alembic import context
from sqlalchemy import Connection

from receivers.standin.settings import DEFAULT_DATABASE
from receivers.standin.store.database import open_database
from receivers.standin.store.tables import metadata


def run(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, render_as_batch=True)
    context.run_migrations()


if given := context.config.attributes.get("connection"):
    run(given)
else:
    database = open_database(os.environ.get("RECEIVERS_DATABASE") or DEFAULT_DATABASE)
    with database.migrating() as own:
        run(own)
