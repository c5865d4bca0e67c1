"""How fast one worker drains a backlog from PostgreSQL, to a sink that answers at once.

A rate is timed at the sink, from its first request to its 3,000th, so start-up is left out. The
tables are not analysed, since a backlog can grow faster than autovacuum looks.
"""

import asyncio
import re
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import MetaData, Text, cast, create_engine, func, select, true

from benchmarks.measure import ENVIRONMENT
from benchmarks.outbox_peers import PEERS
from receivers.sender import Ending, Outbox, notifier
from receivers.support.processes import process_group
from tests.postgres import Cluster

NOTICES = 3000
TOKEN = "a-token-for-the-benchmark"
ENDING = Ending(
    task_id="task",
    run_id="run_1",
    state="failed",
    actor="agent",
    event_type="transition.fail",
    summary="internal_error: the script could not open its input. " * 4,
    runner_status="success",
)


def rows(folder, rounds):
    with Cluster() as cluster:
        rates = {name: [] for name in ("outbox", *PEERS)}
        for number in range(rounds):
            for name in reversed(rates) if number % 2 else rates:
                rates[name].append(drain(cluster, name)[0])
        for name, values in rates.items():
            yield f"{name}, notices a second", "", values
        for name, target in (("pgqueuer", ">= 0.9"), ("procrastinate", "")):
            ratios = [a / b for a, b in zip(rates["outbox"], rates[name], strict=True)]
            yield f"outbox / {name}", target, ratios
        yield from backlogs(cluster, min(rounds, 3))


def backlogs(cluster, rounds):
    cases = {"3,000 waiting": (NOTICES, 0)}
    for size in (30_000, 300_000):
        cases[f"{size:,} waiting"] = (size, 0)
        cases[f"{size:,} waiting, all but 3,000 for a host that is down"] = (
            NOTICES,
            size - NOTICES,
        )
    results = [
        [drain(cluster, "outbox", *sizes) for sizes in cases.values()] for _ in range(rounds)
    ]
    for index, case in enumerate(cases):
        if index:
            ratios = [each[index][0] / each[0][0] for each in results]
            yield f"outbox with {case}, rate / rate with 3,000", ">= 0.8", ratios
        yield f"outbox with {case}, peak MB", "", [each[index][1] for each in results]


def drain(cluster, name, deliverable=NOTICES, stuck=0):
    """The rate of one worker, and its peak memory in MB."""
    with (
        new_database(cluster) as database,
        socket.create_server(("127.0.0.1", 0), backlog=512) as sink,
        socket.socket() as down,
    ):
        down.bind(("127.0.0.1", 0))  # It does not listen, so it refuses connections.
        if name == "outbox":
            fill(database, {url_of(down): stuck, url_of(sink): deliverable})
            command = ["receivers", "outbox", "work", "--database", database]
        else:
            body = notifier.encode(notifier.notice(ENDING, "gwr_1", TOKEN))
            urls = (f"{url_of(sink)}{number}" for number in range(deliverable))
            jobs = [{"url": url, "token": TOKEN, "body": body} for url in urls]
            asyncio.run(PEERS[name](database, jobs))
            command = ["benchmarks.outbox_peers", name, database]
        execute(cluster, "CHECKPOINT")
        environment = ENVIRONMENT | {"no_proxy": "127.0.0.1"}
        with process_group(
            [sys.executable, "-m", *command], env=environment, stderr=subprocess.DEVNULL
        ) as worker:
            rate = asyncio.run(asyncio.wait_for(rate_at(sink), 120))
            status = Path(f"/proc/{worker.pid}/status").read_text()
            worker.kill()
    return rate, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def fill(database, counts):
    """Queue one notice for each URL, and let the server copy it."""
    engine, outbox = engine_for(database), Outbox(MetaData())
    table = outbox.table
    with engine.begin() as connection:
        table.create(connection)
        for url, count in counts.items():
            outbox.enqueue(connection, ENDING, url=url, token=TOKEN, caller_run_id="gwr_1")
            copies = func.generate_series(1, count).table_valued("number").render_derived()
            own_url = table.c.url + cast(copies.c.number, Text)
            own = {"task_id": func.md5(own_url), "url": own_url}
            values = [own.get(column.name, column) for column in table.c]
            source = select(*values).join_from(table, copies, true())
            is_original = table.c.task_id == ENDING.task_id
            connection.execute(table.insert().from_select(table.c, source.where(is_original)))
            connection.execute(table.delete().where(is_original))
    engine.dispose()


async def rate_at(listener):
    loop, arrivals = asyncio.get_running_loop(), []
    finished = loop.create_future()

    class Sink(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            if data.endswith(b"}"):  # the end of a notice
                self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
                arrivals.append(time.perf_counter())
                if len(arrivals) == NOTICES:
                    finished.set_result(NOTICES / (arrivals[-1] - arrivals[0]))

    await loop.create_server(Sink, sock=listener, backlog=512)
    return await finished


@contextmanager
def new_database(cluster):
    name = f"bench_{secrets.token_hex(6)}"
    execute(cluster, f"CREATE DATABASE {name}")
    yield f"{cluster.url}/{name}"
    execute(cluster, f"DROP DATABASE {name} WITH (FORCE)")


def execute(cluster, statement):
    engine = engine_for(f"{cluster.url}/postgres", isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(statement)
    engine.dispose()


def engine_for(database, **options):
    return create_engine(database.replace("postgresql:", "postgresql+psycopg:"), **options)


def url_of(bound):
    return f"http://127.0.0.1:{bound.getsockname()[1]}/platform_terminal/gwr_"
