"""How each server is set up for the same job: run rN has the token token-N, and a state."""

import json
import subprocess
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import func, insert, select

from benchmarks.tools import require
from receivers.standin.records import now
from receivers.standin.store import Store
from receivers.standin.store.database import open_database
from receivers.standin.store.tables import events, runs
from receivers.support import tokens

PEERS = Path(__file__).parent / "node_modules"
ADMIN_TOKEN = "benchmark"
REPLY = {"status": "partial", "effect": "updated", "rule": "mai-update", "warnings": []}


@dataclass
class Contender:
    command: list  # PORT stands for the port
    runs: int = 1000  # how many take load
    stride: int = 1  # their numbers are this far apart
    warm_seconds: int = 3
    checks_tokens: bool = True
    database: str | None = None
    events: int = 0  # how many the database starts with


def echo(hosting):
    return Contender(
        [sys.executable, "-m", "benchmarks.echo", hosting, "PORT"], checks_tokens=False
    )


def ours(folder, *, loaded=1000, stored=None, events_each=0, server="waitress"):
    database = f"sqlite:///{folder}/{uuid.uuid4().hex}.db"
    if stored != 0:
        _seed(database, stored or loaded, events_each)
    command = [sys.executable, "-m", "receivers", "serve", "--port", "PORT"]
    if server == "granian":
        command = [sys.executable, "-m", "granian", "--interface", "wsgi", "--port", "PORT"]
        command += ["--blocking-threads", "192", "receivers.wsgi:app"]
    count = stored or loaded
    return Contender(
        command, loaded, count // loaded, database=database, events=count * events_each
    )


def _seed(database, count, events_each):
    Store(database).close()
    numbers, moment = range(1, count + 1), now()
    run = {"profile": "mai", "status": "partial" if events_each else "running"}
    run |= {"last_seq": events_each, "accepted": events_each, "refused": 0, "unauthenticated": 0}
    event = {"callback": "delivery_update", "effect": "updated", "http_status": 200}
    event |= {"rule": "mai-update", "mark": "agreed", "user_agent": "wrk", "received_at": moment}
    event |= {"status_before": "partial", "status_after": "partial", "body_size": 400}
    event["body"] = json.dumps({"text": "x" * 388}).encode()
    with open_database(database).writing() as connection:
        rows = [
            {
                "number": n,
                "id": f"r{n}",
                "task_id": f"t{n}",
                "token_hash": tokens.digest(f"token-{n}"),
            }
            for n in numbers
        ]
        connection.execute(insert(runs).values(**run, created_at=moment), rows)
        for seq in range(1, events_each + 1):  # so that one run's events lie far apart
            rows = [{"run_number": number} for number in numbers]
            connection.execute(insert(events).values(**event, seq=seq), rows)


def stored_events(database):
    with open_database(database).engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(events))


def install_peers():
    require("java", "npm")
    quiet = ["--silent", "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"]
    subprocess.run(["npm", "install", *quiet], cwd=PEERS.parent, check=True)


def wiremock(folder, count):
    """A scenario for each run, with the two stubs that the least state needs. 0 is stateless."""
    reply = {"status": 200, "jsonBody": REPLY}
    stubs = [
        {
            "scenarioName": f"r{number}",
            "requiredScenarioState": "Started",
            "request": {
                "method": "POST",
                "url": f"/mai/runs/r{number}/{callback}",
                "headers": {"Authorization": {"equalTo": f"Bearer token-{number}"}},
            },
            "response": reply,
        }
        | move
        for number in range(1, count + 1)
        for callback, move in [("delivery_update", {}), ("failed", {"newScenarioState": "failed"})]
    ] or [{"request": {"method": "POST"}, "response": reply}]
    root = folder / uuid.uuid4().hex
    (root / "mappings").mkdir(parents=True)
    (root / "mappings/runs.json").write_text(json.dumps({"mappings": stubs}))
    [jar] = PEERS.glob("wiremock/build/*.jar")
    command = ["java", "-Xmx2g", "-jar", jar, "--port", "PORT", "--bind-address", "127.0.0.1"]
    command += ["--root-dir", root, "--no-request-journal", "--disable-request-logging"]
    return Contender(command, count or 1000, warm_seconds=60, checks_tokens=bool(count))


def mockoon(folder, count=1000):
    """One route, which reads and sets the run's entry in a data bucket."""

    def response(status, body, rules=()):
        return {
            "uuid": str(uuid.uuid4()),
            "statusCode": status,
            "body": body,
            "rules": list(rules),
            "default": not rules,
        }

    field = "(concat (urlParam 'id') '.{}')".format
    token = f"Bearer {{{{data 'runs' {field('token')}}}}}"
    wrong_token = {"target": "header", "modifier": "Authorization", "value": token, "invert": True}
    closed = {"target": "templating", "modifier": f"{{{{data 'runs' {field('status')}}}}}"}
    update = f"{{{{setData 'set' 'runs' {field('status')} 'partial'}}}}"
    responses = [
        response(401, "{}", [wrong_token | {"operator": "equals"}]),
        response(200, "{}", [closed | {"value": "failed", "invert": False, "operator": "equals"}]),
        response(200, update + json.dumps(REPLY)),
    ]
    states = {f"r{n}": {"token": f"token-{n}", "status": "running"} for n in range(1, count + 1)}
    route = {"uuid": str(uuid.uuid4()), "type": "http", "method": "post", "responses": responses}
    environment = {
        "uuid": str(uuid.uuid4()),
        "lastMigration": 33,
        "routes": [route | {"endpoint": "mai/runs/:id/delivery_update"}],
        "rootChildren": [{"type": "route", "uuid": route["uuid"]}],
        "data": [
            {"uuid": str(uuid.uuid4()), "id": "runs", "name": "runs", "value": json.dumps(states)}
        ],
    }
    (folder / "mockoon.json").write_text(json.dumps(environment))
    command = [PEERS / ".bin/mockoon-cli", "start", "--data", folder / "mockoon.json"]
    command += ["--port", "PORT", "--hostname", "127.0.0.1"]
    command += ["--disable-log-to-file", "--disable-admin-api"]
    return Contender(command, count, warm_seconds=15)
