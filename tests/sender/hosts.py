"""A platform with an outbox, and receivers that answer as a test tells them to."""

import json
import select
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from sqlalchemy import Column, MetaData, Table, Text, create_engine, text

from receivers.sender import Ending, Outbox, Policy, tables, work

TOKEN = "the-runs-own-token"
QUICK = Policy(timeout=20, first_wait=0.05, longest_wait=0.2, poll=0.05)


def failed(task_id="task_1", **fields):
    return Ending(**{"task_id": task_id, "state": "failed"} | fields)


def row(task_id="task_1", url="http://mai.example/runs/1", **columns):
    """A row for the intake, whose notice is due at once."""
    defaults = {"state": "failed", "token": TOKEN, "runner_status": "failed"}
    return defaults | {"task_id": task_id, "url": url} | columns


def many(count, prefix="task"):
    return [f"{prefix}_{number:03}" for number in range(count)]


class Host:
    def __init__(self, url, schema=None):
        self.url, self.metadata = url, MetaData(schema=schema)
        self.engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        self.tasks = Table("tasks", self.metadata, Column("id", Text, primary_key=True))
        self.outbox, self.tables = Outbox(self.metadata), tables.define(self.metadata)

    def execute(self, statement, parameters=None):
        with self.engine.begin() as connection:
            result = connection.execute(
                text(statement) if isinstance(statement, str) else statement, parameters
            )
            return result.all() if result.returns_rows else None

    def insert(self, *rows):
        with self.engine.begin() as connection:
            for each in rows:
                connection.execute(self.tables.intake.insert(), each)

    def fail(self, url, *task_ids, **columns):
        rows = [row(task_id, url, **columns) for task_id in task_ids or ["task_1"]]
        self.execute(self.tables.intake.insert(), rows)

    def rows(self, table="queue"):
        return self.execute(getattr(self.tables, table).select().order_by("task_id"))

    def dead(self):
        return [each for each in self.rows() if each.due_at is None]

    def is_empty(self):
        return not (self.rows("first_format") or self.rows("intake") or self.rows())

    def pass_time(self, seconds):
        for table in self.tables:
            times = {column: column - seconds for column in table.c if column.name.endswith("_at")}
            self.execute(table.update().values(times))

    @contextmanager
    def working(self, database=None, policy=QUICK, **options):
        stop = threading.Event()
        arguments = (database or self.url, stop)
        worker = threading.Thread(target=work, args=arguments, kwargs=options | {"policy": policy})
        worker.start()
        try:
            yield
            assert worker.is_alive()
        finally:
            stop.set()
            worker.join()


class Request(NamedTuple):
    target: str
    headers: dict
    body: bytes
    at: float
    port: int  # The sender's, which tells its connections apart.

    @property
    def task_id(self):
        return self.json["task_id"]

    @property
    def json(self):
        return json.loads(self.body)


def answer(status, body=b"", **headers):
    def reply(handler):
        handler.send_response_only(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body)

    return reply


def unresponsive(handler):
    select.select([handler.connection], [], [], 60)  # until the sender hangs up
    hang_up(handler)


def hang_up(handler):
    handler.close_connection = True


def endless(start, piece, pause):
    def reply(handler):
        hang_up(handler)
        handler.wfile.write(start)
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            handler.wfile.write(piece)
            time.sleep(pause)

    return reply


class Receiver(ThreadingHTTPServer):
    """Gives its `replies` in order, and repeats the last one."""

    request_queue_size = 512

    def __init__(self, *replies, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.replies, self.requests = list(replies or [answer(200)]), []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def task_ids(self):
        return [request.task_id for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        replies = self.server.replies
        reply = replies.pop(0) if len(replies) > 1 else replies[0]
        self.server.requests.append(
            Request(
                self.requestline.split()[1],
                dict(self.headers),
                body,
                time.time(),
                self.client_address[1],
            )
        )
        reply(self)

    do_CONNECT = do_POST

    def handle(self):
        with suppress(OSError):
            super().handle()
