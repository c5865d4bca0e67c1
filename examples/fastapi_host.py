"""A small Mai that embeds the contract, with FastAPI and its own SQLite tables.

    uvicorn --app-dir examples fastapi_host:app --port 8000

DATABASE_FILE names the database. The default is mai.db.
"""

import json
import os
import secrets
import sqlite3
from contextlib import closing, contextmanager
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from mai_profile import PROFILE
from receivers.contract import MAX_BODY, RunView, token_digest

app = FastAPI()


@contextmanager
def transaction():
    """Holds SQLite's write lock from its start, and commits at its end."""
    with closing(sqlite3.connect(os.environ.get("DATABASE_FILE", "mai.db"), timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("BEGIN IMMEDIATE")
        yield db


with transaction() as db:
    db.execute("CREATE TABLE IF NOT EXISTS runs (id PRIMARY KEY, task_id, token_digest, status)")
    db.execute("CREATE TABLE IF NOT EXISTS deliveries (run_id, callback, effect, payload)")
    db.execute("CREATE INDEX IF NOT EXISTS deliveries_by_run ON deliveries (run_id)")


async def raw_body(request: Request) -> bytes:
    """The body as bytes. Reading stops past the limit, and `decide` then answers 413."""
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY:
            break
    return bytes(body)


@app.post("/runs/{run_id}/{callback}")
def receive(
    run_id: str, callback: str, request: Request, body: Annotated[bytes, Depends(raw_body)]
):
    with transaction() as db:
        query = "SELECT id, status, task_id, token_digest FROM runs WHERE id = ?"
        run = db.execute(query, [run_id]).fetchone()
        outcome = PROFILE.decide(run and RunView(**run), callback, request.headers, body)
        if outcome.effect != "rejected":
            db.execute("UPDATE runs SET status = ? WHERE id = ?", [outcome.status, run_id])
            delivery = [run_id, callback, outcome.effect, json.dumps(outcome.payload)]
            db.execute("INSERT INTO deliveries VALUES (?, ?, ?, ?)", delivery)
    return JSONResponse(outcome.reply, outcome.http_status, outcome.headers)  # After the commit.


# The two test routes of `receivers check-receiver`. Leave them out of a production build.


@app.post("/_control/runs", status_code=201)
def create_run(task_id: Annotated[str, Body(embed=True)]):
    run_id, token = f"gwr_{secrets.token_hex(10)}", secrets.token_urlsafe()
    with transaction() as db:
        row = [run_id, task_id, token_digest(token)]
        db.execute("INSERT INTO runs VALUES (?, ?, ?, 'running')", row)
    urls = {name: f"/runs/{run_id}/{name}" for name in PROFILE.callbacks}
    return {"id": run_id, "token": token, "callbacks": urls}


@app.get("/_control/runs/{run_id}")
def read_run(run_id: str):
    with transaction() as db:
        run = db.execute("SELECT status FROM runs WHERE id = ?", [run_id]).fetchone()
        deliveries = db.execute("SELECT * FROM deliveries WHERE run_id = ?", [run_id]).fetchall()
    if run is None:
        raise HTTPException(404)
    closings = [each for each in deliveries if each["effect"] == "closed"]
    closed_by = closings[0]["callback"] if closings else None
    payload = json.loads(closings[0]["payload"]) if closings else None
    found = {
        "status": run["status"],
        "closed_by": closed_by,
        "diagnostics": payload if closed_by == "platform_terminal" else {},
        "result": None if closed_by == "platform_terminal" else payload,
        "closings": len(closings),
        "events": len(deliveries),
    }
    # json.dumps escapes half an emoji, which FastAPI's own encoder cannot write.
    return Response(json.dumps(found), media_type="application/json")
