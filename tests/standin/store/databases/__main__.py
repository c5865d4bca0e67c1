"""`python -m tests.standin.store.databases` dumps what today's schema writes, on both databases."""

import json
import sqlite3
import subprocess
import tempfile
from contextlib import closing

from receivers.client import Client
from receivers.server import Server
from receivers.standin.store.schema import REVISIONS
from tests.helpers import RunFactory, post, request
from tests.postgres import Cluster
from tests.standin.store.databases import FOLDER, contents


def fill(server):
    """Something for every column."""

    def new_run(id, profile, **fields):
        fields = RunFactory(profile=profile, id=id, token=f"token-of-{id}", **fields)
        return Client(server.url).create_run(**fields)

    failed = new_run("failed", "mai", faults=[{"status": 429, "retry_after": 1}])
    post(failed, "delivery_update")
    post(failed, "delivery_update", b'\xef\xbb\xbf{"n": 9007199254740993}', {"User-Agent": None})
    post(failed, headers={"Authorization": "Bearer wrong"})
    post(failed, terminal_reason_kind="agent_failed")
    post(failed, terminal_summary="磁盘已满 \x00 \ud83d " + "long " * 220)
    post(failed, "delivery_result")
    post(new_run("done", "mb"), "result")
    new_run("unbound", "mb", task_id=None)
    faults = [{"callback": "platform_terminal", "status": 502}]
    post(
        new_run("open", "mai", task_id="task_1", reason_kinds=["agent_failed"], faults=faults),
        "delivery_update",
    )
    request("POST", f"{server.url}/astray", {})
    request("POST", f"{server.url}/mai/runs/done/failed", {})


def record(name, database, dump):
    with Server(database=database) as server:
        fill(server)
        said = contents(server)
    with (FOLDER / f"{REVISIONS[-1]}.{name}.sql").open("x", encoding="utf-8") as file:
        file.writelines(
            f"{line}\n" for line in dump() if line and not line.startswith(("--", "\\"))
        )
    (FOLDER / f"{REVISIONS[-1]}.{name}.json").write_text(json.dumps(said, indent=1) + "\n")


with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/db")) as file:
    record("sqlite", f"sqlite:///{folder}/db", file.iterdump)
with Cluster() as cluster:
    url = f"{cluster.url}/postgres"
    command = ["pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    record("postgresql", url, lambda: subprocess.check_output(command, text=True).split("\n"))
