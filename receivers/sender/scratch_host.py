"""The reference sender's platform: an outbox in a temporary file, and a worker that can crash."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL, Engine, MetaData, NullPool, create_engine, event

from receivers.contract.notice import Ending
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.contract.story import Caller, CrashPoint
from receivers.sender import delivery
from receivers.sender.connections import ReceiverReply
from receivers.sender.courier import Courier
from receivers.sender.database import OutboxDatabase
from receivers.sender.delivery import Poster
from receivers.sender.outbox import Outbox
from receivers.sender.retries import Policy, Undelivered

_SECONDS_TO_SEND = 0.5  # By then a request has reached the receiver, which holds its reply back.


def end_tasks(
    endings: Iterable[tuple[Ending, Caller]],
    policy: Policy,
    crash: CrashPoint | None,
    log: Callable[[str], None],
) -> None:
    """Return when every notice is delivered or dead."""
    logging.basicConfig(format="%(message)s", level=logging.ERROR)
    with TemporaryDirectory(prefix="reference-sender-") as folder:
        engine, metadata = _engine(Path(folder, "platform.db")), MetaData()
        outbox = Outbox(metadata)
        with engine.begin() as connection:
            metadata.create_all(connection, checkfirst=False)
            for ending, caller in endings:
                outbox.enqueue(
                    connection,
                    ending,
                    url=caller.callbacks[PLATFORM_TERMINAL],
                    token=caller.token,
                    caller_run_id=caller.caller_run_id,
                )
        database = OutboxDatabase(engine)
        if crash and _work_until_killed(database, policy, crash):
            log(f"The courier was killed ({crash}).")
        _drain(database, Poster(policy))


def _engine(file: Path) -> Engine:
    # A connection must not be carried into a child process, so none is kept open.
    engine = create_engine(URL.create("sqlite", database=str(file)), poolclass=NullPool)
    # The file must survive the death of a process, but not that of the machine.
    event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA synchronous = OFF"))
    return engine


def _drain(database: OutboxDatabase, poster: Poster) -> None:
    delivery.run(Courier(database, poster).deliver_all())


def _work_until_killed(database: OutboxDatabase, policy: Policy, crash: CrashPoint) -> bool:
    """Work in a child process. False if it finished before it came to the point `crash`."""
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
    try:
        if crash == "before-send":
            _die()
        # The next worker has to wait for this one's lease, which follows from its timeout.
        _drain(database, _DoomedPoster(replace(policy, timeout=1.2 * _SECONDS_TO_SEND), crash))
    finally:
        os._exit(0)


class _DoomedPoster(Poster):
    def __init__(self, policy: Policy, crash: CrashPoint) -> None:
        super().__init__(policy)
        self._crash = crash

    async def attempt(self, url: str, token: str, data: str) -> ReceiverReply:
        later = asyncio.get_running_loop().call_later
        if self._crash == "during-send":
            later(_SECONDS_TO_SEND, _die)
        try:
            return await super().attempt(url, token, data)
        except Undelivered:
            later(self.policy.first_wait / 2, _die)
            raise


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)
