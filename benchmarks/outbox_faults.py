"""Two workers on PostgreSQL meet every kind of trouble, in a seeded order, and close every run.

Nobody starts a worker again. Tasks end all the while, and the receiver is the real stand-in behind
a gateway that misbehaves. The workers reach the database through a proxy that we can break.
"""

import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psycopg

from benchmarks.measure import ENVIRONMENT
from receivers.client import Client
from receivers.sender import SetupError, open_outbox
from receivers.sender.database import OutboxDatabase
from receivers.server import Server
from receivers.support.processes import process_group
from tests.helpers import eventually, request
from tests.postgres import Cluster
from tests.sender.hosts import Receiver, answer

SEED = 1
FAULT_SECONDS = 15  # Longer than any of a worker's deadlines, and than `status` trusts a report.
RECOVERY_SECONDS = 30


def rows(folder, rounds):
    with ExitStack() as stack:
        world = World(stack, folder)
        order = random.Random(SEED).sample(FAULTS, len(FAULTS))
        recoveries, false_greens = [], 0
        for fault in order:
            print(f"  {fault.__name__}", file=sys.stderr)
            with fault(world) as stops_everything:
                time.sleep(FAULT_SECONDS)
                false_greens += bool(stops_everything and world.is_green())
            recoveries.append(world.seconds_to_close_a_new_run())
        world.stop_ending_tasks()
        with suppress(AssertionError):
            eventually(lambda: not world.open_runs(), 120)
        yield "runs whose task failed during the faults", "", [len(world.runs)]
        yield "runs left open", "<= 0", [len(world.open_runs())]
        yield "workers that exited", "<= 0", [sum(w.poll() is not None for w in world.workers)]
        yield "faults that stopped delivery while status was green", "<= 0", [false_greens]
        yield (
            "longest wait for delivery after a fault, s",
            f"<= {RECOVERY_SECONDS}",
            [max(recoveries)],
        )


class World:
    def __init__(self, stack, folder):
        self.stack, self.runs, self.random = stack, [], random.Random(SEED)
        self.cluster = stack.enter_context(Cluster())
        self.server = stack.enter_context(Server(database=f"sqlite:///{folder}/receivers.db"))
        self.client, self.gateway = Client(self.server.url), Receiver(self.forward)
        stack.callback(self.gateway.shutdown)
        with OutboxDatabase(self.url) as database:
            database.create()
        self.sql("CREATE ROLE worker LOGIN; GRANT ALL ON ALL TABLES IN SCHEMA public TO worker")
        self.proxy = Proxy(self.cluster)
        self.worker_url = f"postgresql://worker@127.0.0.1:{self.proxy.port}/postgres"
        command = [sys.executable, "-m", "receivers", "outbox", "work", "--database"]
        options = {"env": ENVIRONMENT | {"no_proxy": "127.0.0.1"}, "stderr": subprocess.DEVNULL}
        self.workers = [
            stack.enter_context(process_group([*command, self.worker_url], **options)) for _ in "ab"
        ]
        eventually(lambda: len(self.sql("SELECT name FROM callback_workers")) == 2)
        self.switching = threading.Lock()  # No task ends while we change the primary.
        self._stop, self._platform = threading.Event(), threading.Thread(target=self._end_tasks)
        self._platform.start()
        stack.callback(self.stop_ending_tasks)

    @property
    def url(self):
        return f"{self.cluster.url}/postgres"

    def sql(self, statement, values=None):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, values)
            return cursor.fetchall() if cursor.description else None

    def forward(self, handler):
        sent = next(each for each in reversed(self.gateway.requests) if each.target == handler.path)
        headers = {"Authorization": sent.headers["Authorization"]}
        answer(request("POST", self.server.url + handler.path, sent.body, headers).status)(handler)

    def end_task(self):
        run = self.client.create_run(self.random.choice(["mai", "mb"]))
        url = run.callbacks["platform_terminal"].replace(self.server.url, self.gateway.url)
        with self.switching:
            self.sql(
                "INSERT INTO callback_intake (task_id, state, url, token, runner_status) "
                "VALUES (%s, 'failed', %s, %s, 'success')",
                [run.task_id, url, run.token],
            )
        self.runs.append(run.id)
        return run

    def _end_tasks(self):
        while not self._stop.wait(0.1):
            with suppress(psycopg.OperationalError):  # That task has not ended.
                self.end_task()

    def stop_ending_tasks(self):
        self._stop.set()
        self._platform.join()

    def seconds_to_close_a_new_run(self):
        began, run = time.monotonic(), self.end_task()
        eventually(lambda: self.client.get_run(run.id).closed_by, 4 * RECOVERY_SECONDS)
        return time.monotonic() - began

    def open_runs(self):
        return [id for id in self.runs if self.client.get_run(id).status != "failed"]

    def is_green(self):
        try:
            with open_outbox(self.url) as store:
                return not store.health().problems
        except SetupError:
            return False


class Proxy:
    """Each connection stays with the server that was the target when it opened."""

    def __init__(self, target):
        self.target, self.is_silent, self.silenced = target, False, set()
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, reader, writer):
        async def copy(source, sink):
            while data := await source.read(65536):
                if self.is_silent:
                    self.silenced.add(writer)  # This connection never answers again.
                if writer not in self.silenced:
                    sink.write(data)
            if writer not in self.silenced:
                sink.close()

        with suppress(OSError):
            port = int(self.target.url.rpartition(":")[2])
            from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(copy(reader, to_server), copy(from_server, writer))
        writer.close()


# Each fault yields whether it stops all delivery, in which case `status` must not be green.


@contextmanager
def a_silent_proxy(world):
    world.proxy.is_silent = True
    yield True
    world.proxy.is_silent = False


@contextmanager
def frozen_backends(world):
    for (pid,) in world.sql("SELECT pid FROM pg_stat_activity WHERE usename = 'worker'"):
        os.kill(pid, signal.SIGSTOP)
        threading.Timer(2 * FAULT_SECONDS, _thaw, [pid]).start()
    yield False


def _thaw(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)


@contextmanager
def a_switchover(world):
    """The old primary stays up, and its open connections become read-only."""
    old, new = world.cluster, world.stack.enter_context(Cluster())
    new.crash()
    with world.switching, tempfile.TemporaryDirectory() as copy:
        world.sql("ALTER SYSTEM SET default_transaction_read_only = on")
        world.sql("SELECT pg_reload_conf()")
        subprocess.run(["pg_basebackup", "-c", "fast", "-d", world.url, "-D", copy], check=True)
        os.truncate(f"{copy}/postgresql.auto.conf", 0)
        subprocess.run(["find", new.folder, "-mindepth", "1", "-delete"], check=True)
        subprocess.run(["cp", "-rT", copy, new.folder], check=True)
        subprocess.run(["chown", "-R", "--reference", old.folder, new.folder], check=True)
        new.start()
        world.cluster = new
    yield True
    world.proxy.target = new


@contextmanager
def a_crash_of_the_database(world):
    world.cluster.crash()
    yield True
    world.cluster.start()


@contextmanager
def an_uncommitted_alter_table(world):
    with psycopg.connect(world.url) as connection:
        connection.execute("ALTER TABLE callback_queue ADD COLUMN unused text")
        yield True
        connection.rollback()


@contextmanager
def a_missing_privilege(world):
    world.sql("REVOKE UPDATE ON ALL TABLES IN SCHEMA public FROM worker")
    yield True
    world.sql("GRANT UPDATE ON ALL TABLES IN SCHEMA public TO worker")


@contextmanager
def a_full_disk(world):
    """A trigger raises the error that a full disk would."""
    world.sql(
        "CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$; "
        "CREATE TRIGGER no_space BEFORE INSERT ON callback_queue "
        "FOR EACH ROW EXECUTE FUNCTION no_space()"
    )
    yield True
    world.sql("DROP FUNCTION no_space CASCADE")


@contextmanager
def row_level_security(world):
    world.sql("ALTER TABLE callback_intake ENABLE ROW LEVEL SECURITY")
    yield True
    world.sql("ALTER TABLE callback_intake DISABLE ROW LEVEL SECURITY")


@contextmanager
def locked_and_damaged_rows(world):
    """New runs must close while the lock is still held. The damaged row belongs to no run."""
    world.gateway.replies[:] = [answer(503)]
    world.sql(
        "INSERT INTO callback_intake (task_id, url, token, body) VALUES ('damaged', %s, 't', '{}')",
        [world.gateway.url],
    )
    eventually(lambda: world.sql("SELECT id FROM callback_queue WHERE task_id = 'damaged'"))
    eventually(lambda: len(world.sql("SELECT id FROM callback_queue")) > 5)
    world.sql("UPDATE callback_queue SET body = 'x', attempts = -1 WHERE task_id = 'damaged'")
    with psycopg.connect(world.url) as connection:
        connection.execute("SELECT FROM callback_queue WHERE kind = 'notice' FOR UPDATE")
        world.gateway.replies[:] = [world.forward]
        yield False
        assert world.seconds_to_close_a_new_run() < RECOVERY_SECONDS
    with open_outbox(world.url) as store:
        assert store.drop(dead=True) == ["damaged"]


@contextmanager
def doubtful_replies(world):
    def misbehave(handler):
        answer(world.random.choice([302, 401, 404, 407, 409, 502]), Location="/")(handler)

    world.gateway.replies[:] = [misbehave]
    yield False
    world.gateway.replies[:] = [world.forward]


FAULTS = [
    a_silent_proxy,
    frozen_backends,
    a_switchover,
    a_crash_of_the_database,
    an_uncommitted_alter_table,
    a_missing_privilege,
    a_full_disk,
    row_level_security,
    locked_and_damaged_rows,
    doubtful_replies,
]
