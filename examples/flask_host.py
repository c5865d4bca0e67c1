"""A small MB that embeds the contract, with Flask and its own SQLAlchemy tables.

    flask --app examples/flask_host run --port 8000

DATABASE_URL names the database, such as postgresql+psycopg://host/mb. The default is mb.db.
"""

import os
import secrets
import uuid

from flask import Flask, abort, request, url_for
from sqlalchemy import JSON, ForeignKey, create_engine, event
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, sessionmaker

from mb_profile import PROFILE
from receivers.contract import MAX_BODY, RunView, token_digest


class Base(DeclarativeBase):
    pass


class Run(Base):
    __tablename__ = "mb_runs"

    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    task_id: Mapped[str]
    token_digest: Mapped[str]
    status: Mapped[str] = mapped_column(default="running")
    turn: Mapped[str] = mapped_column(default="open")
    events: Mapped[list["Event"]] = relationship()


class Event(Base):
    __tablename__ = "mb_events"

    id: Mapped[int] = mapped_column(primary_key=True)
    run_id: Mapped[uuid.UUID] = mapped_column(ForeignKey("mb_runs.id"), index=True)
    callback: Mapped[str]
    effect: Mapped[str]
    payload: Mapped[dict] = mapped_column(JSON)  # Not JSONB, which refuses a NUL in a summary.


engine = create_engine(os.environ.get("DATABASE_URL", "sqlite:///mb.db"))
if engine.name == "sqlite":
    # SQLite ignores FOR UPDATE, so each transaction takes the write lock at its start.
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
Base.metadata.create_all(engine)
Session = sessionmaker(engine)

app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = MAX_BODY + 1  # One more, so that `decide` sees a longer body.


@app.post("/runs/<uuid:run_id>/<callback>")
def receive(run_id, callback):
    body = request.get_data()  # Read before the lock, so that a slow client blocks nobody.
    with Session.begin() as session:
        run = session.get(Run, run_id, with_for_update=True)
        view = run and RunView(
            status=run.status, task_id=run.task_id, token_digest=run.token_digest
        )
        outcome = PROFILE.decide(view, callback, request.headers, body)
        if outcome.effect != "rejected":
            run.status = outcome.status
            session.add(
                Event(
                    run_id=run.id, callback=callback, effect=outcome.effect, payload=outcome.payload
                )
            )
        if outcome.effect == "closed":
            run.turn = "closed"
    return outcome.reply, outcome.http_status, outcome.headers  # Only after the commit.


# The two test routes of `receivers check-receiver`. Leave them out of a production build.


@app.post("/_control/runs")
def create_run():
    token = secrets.token_urlsafe()
    run = Run(id=uuid.uuid4(), task_id=request.json["task_id"], token_digest=token_digest(token))
    urls = {name: url_for("receive", run_id=run.id, callback=name) for name in PROFILE.callbacks}
    created = {"id": run.id, "token": token, "callbacks": urls}
    with Session.begin() as session:
        session.add(run)
    return created, 201


@app.get("/_control/runs/<uuid:run_id>")
def read_run(run_id):
    with Session.begin() as session:
        run = session.get(Run, run_id, with_for_update=True) or abort(404)
        closings = [each for each in run.events if each.effect == "closed"]
        closed_by, payload = (
            (closings[0].callback, closings[0].payload) if closings else (None, None)
        )
        return {
            "status": run.status,
            "turn": run.turn,
            "closed_by": closed_by,
            "diagnostics": payload if closed_by == "platform_terminal" else {},
            "result": None if closed_by == "platform_terminal" else payload,
            "closings": len(closings),
            "events": len(run.events),
        }
