"""How fast one worker takes notices from PostgreSQL's intake to a sink that answers at once.

A rate is timed at the sink, from its first request to its last, so start-up is left out. The
tables are not analysed, since a backlog can grow faster than autovacuum looks.
"""

import asyncio
import re
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import create_engine, text

from benchmarks.measure import ENVIRONMENT
from benchmarks.outbox_peers import PEERS
from receivers.sender import Ending, notifier, open_outbox
from receivers.sender.callback import key
from receivers.sender.database import OutboxDatabase
from receivers.support.processes import process_group
from tests.postgres import Cluster

NOTICES = 10_000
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
        yield from large_tables(cluster, min(rounds, 3))


def large_tables(cluster, rounds):
    with (
        new_database(cluster) as with_history,
        new_database(cluster) as with_backlog,
        socket.socket() as down,
    ):
        down.bind(("127.0.0.1", 0))  # It does not listen, so it refuses connections.
        fill_history(with_history, 1_000_000)
        fill(with_backlog, url_of(down), 300_000)
        with open_outbox(with_backlog) as store:
            store.resend(dead=True)  # This takes the intake in.
        cases = {
            "empty tables": {},
            "a million delivered rows": {"database": with_history},
            "300,000 waiting for a host that is down": {"database": with_backlog},
            "50,000 in the intake": {"count": 50_000},
        }
        results = [
            [drain(cluster, "outbox", **case) for case in cases.values()] for _ in range(rounds)
        ]
        for index, case in enumerate(cases):
            if index:
                ratios = [each[index][0] / each[0][0] for each in results]
                yield f"outbox with {case}, rate / rate with empty tables", ">= 0.8", ratios
            yield f"outbox with {case}, peak MB", "< 100", [each[index][1] for each in results]
        yield "show with a million delivered rows, ms", "< 100", list(show_times(with_history))


def show_times(database):
    """All of the command's work after it has connected, which includes the database's."""
    with open_outbox(database) as store:
        for number in range(5):
            began = time.perf_counter()
            assert store.of_task(f"old_{number}")
            yield (time.perf_counter() - began) * 1000


def drain(cluster, name, database=None, count=NOTICES):
    """The rate of one worker, and its peak memory in MB."""
    with (
        nullcontext(database) if database else new_database(cluster) as database,
        socket.create_server(("127.0.0.1", 0), backlog=512) as sink,
    ):
        if name == "outbox":
            fill(database, url_of(sink), count)
            command = ["receivers", "outbox", "work", "--database", database]
        else:
            count = count // 5 if name == "procrastinate" else count  # It is much slower.
            body = notifier.encode(notifier.notice(ENDING, "gwr_1", TOKEN))
            urls = (f"{url_of(sink)}{number}" for number in range(count))
            jobs = [{"url": url, "token": TOKEN, "body": body} for url in urls]
            asyncio.run(PEERS[name](database, jobs))
            command = ["benchmarks.outbox_peers", name, database]
        execute(f"{cluster.url}/postgres", "CHECKPOINT")
        environment = ENVIRONMENT | {"no_proxy": "127.0.0.1"}
        with process_group(
            [sys.executable, "-m", *command], env=environment, stderr=subprocess.DEVNULL
        ) as worker:
            rate = asyncio.run(asyncio.wait_for(rate_at(sink, count), 240))
            status = Path(f"/proc/{worker.pid}/status").read_text()
    return rate, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def fill(database, url, count):
    with OutboxDatabase(database) as outbox:
        outbox.create()
    execute(
        database,
        """INSERT INTO callback_intake (task_id, state, url, token, caller_run_id, run_id, actor,
            event_type, summary, runner_status)
        SELECT gen_random_uuid(), :state, CAST(:url AS text) || n, :token, 'gwr_' || n, :run_id,
            :actor, :event_type, :summary, :runner_status
        FROM generate_series(1, :count) n""",
        **vars(ENDING),
        url=url,
        token=TOKEN,
        count=count,
    )


def fill_history(database, count):
    """The first few tasks have their true keys, so that `show` finds them."""
    with OutboxDatabase(database) as outbox:
        outbox.create()
    execute(
        database,
        """INSERT INTO callback_history (task_id, task_key, caller_run_id, kind, destination, url,
            body, created_at, attempts, last_status, last_outcome, address, ended_at)
        SELECT 'old_' || n, coalesce((CAST(:keys AS bigint[]))[n + 1], hashint8extended(n, 0)),
            'gwr_' || n, 'notice', 'mai.example:443', 'https://mai.example/runs/' || n, :body,
            now - n, 1, 200, '200 OK: {}', md5(CAST(n AS text)), now - n
        FROM generate_series(0, :count - 1) n, extract(epoch FROM now()) now""",
        keys=[key(f"old_{number}") for number in range(5)],
        body=notifier.encode(notifier.notice(ENDING, "gwr_1", TOKEN)),
        count=count,
    )


async def rate_at(listener, count):
    loop, arrivals = asyncio.get_running_loop(), []
    finished = loop.create_future()

    class Sink(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            if data.endswith(b"}"):  # the end of a notice
                self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
                arrivals.append(time.perf_counter())
                if len(arrivals) == count:
                    finished.set_result(count / (arrivals[-1] - arrivals[0]))

    await loop.create_server(Sink, sock=listener, backlog=512)
    return await finished


@contextmanager
def new_database(cluster):
    name = f"bench_{secrets.token_hex(6)}"
    execute(f"{cluster.url}/postgres", f"CREATE DATABASE {name}")
    yield f"{cluster.url}/{name}"
    execute(f"{cluster.url}/postgres", f"DROP DATABASE {name} WITH (FORCE)")


def execute(database, statement, **values):
    url = database.replace("postgresql:", "postgresql+psycopg:")
    engine = create_engine(url, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(text(statement), values)
    engine.dispose()


def url_of(bound):
    return f"http://127.0.0.1:{bound.getsockname()[1]}/platform_terminal/gwr_"
