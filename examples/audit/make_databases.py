"""Make tobatsu.db and mb.db for docs/audit.md: a task has failed, and its run is still open.

The run is also opened on the stand-in whose URL is given, so that its notice can be sent.
"""

import sys

from sqlalchemy import MetaData, create_engine

from receivers.client import Client
from receivers.sender import Outbox

run = Client(sys.argv[1]).create_run("mb", id="gwr_01", task_id="63e5")

with create_engine("sqlite:///tobatsu.db").begin() as tobatsu:
    metadata = MetaData()
    Outbox(metadata)
    metadata.create_all(tobatsu)
    tobatsu.exec_driver_sql(
        "CREATE TABLE tasks (id, state, ended_at, summary, callback_url, callback_token)"
    )
    tobatsu.exec_driver_sql(
        "INSERT INTO tasks VALUES (?, 'failed', '2026-05-29T10:00:00Z', 'internal_error', ?, ?)",
        (run.task_id, run.callbacks["platform_terminal"], run.token),
    )

with create_engine("sqlite:///mb.db").begin() as mb:
    mb.exec_driver_sql("CREATE TABLE runs (id, task_id, status, created_at)")
    mb.exec_driver_sql(
        "INSERT INTO runs VALUES (?, ?, 'running', '2026-05-29T09:00:00Z')", (run.id, run.task_id)
    )
