"""The worker that delivers an outbox's callbacks. It may be killed at any moment."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import URL, Engine

from receivers.sender import delivery
from receivers.sender.callback import StoredCallback
from receivers.sender.database import ANSWER_SECONDS, DatabaseTrouble, OutboxDatabase
from receivers.sender.delivery import Poster
from receivers.sender.heartbeat import BEAT_SECONDS, Heartbeat
from receivers.sender.places import QUICK_SECONDS, Places
from receivers.sender.queue import AttemptResult, Claim, Queue
from receivers.sender.retries import DEFAULT_POLICY, Policy, Undelivered, next_wait
from receivers.support.errors import SetupError
from receivers.support.text import cut, printable

# A host's own driver may have no deadline. We then leave the call behind, and make a new one.
CALL_SECONDS = ANSWER_SECONDS + 2
# A supervisor commonly sends SIGKILL 10 s after SIGTERM.
_FINISH_SECONDS = 3  # After a stop, open attempts get this long to end by themselves.
_STOP_SECONDS = 6

log = logging.getLogger("receivers.sender")
T = TypeVar("T")


def work(
    database: str | URL | Engine,
    stop: threading.Event | None = None,
    *,
    schema: str | None = None,
    allowed_hosts: Collection[str] = (),
    ca_file: str | os.PathLike[str] | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> None:
    """Deliver callbacks until `stop` is set. This blocks, so give it a thread or a process.

    It waits for a database that is down. It raises `SetupError` at once for a mistake that
    waiting cannot mend, such as a wrong URL or a database with no outbox.
    """
    poster = Poster(policy, allowed_hosts=allowed_hosts, ca_file=ca_file)
    with OutboxDatabase(database, schema, is_worker=True) as opened:
        delivery.run(Courier(opened, poster).run((stop or threading.Event()).is_set))


class Courier:
    """Three loops run side by side: taking in, delivering, and upkeep. None can stop another."""

    def __init__(self, database: OutboxDatabase, poster: Poster) -> None:
        self._database, self._poster, self._policy = database, poster, poster.policy
        self._queue, self._heartbeat = Queue(database), Heartbeat(database)
        self._next_survey = time.monotonic()  # When to ask which destinations have callbacks due.
        self._places = Places()
        self._attempts: dict[asyncio.Task[None], StoredCallback] = {}
        self._outcomes: list[AttemptResult] = []  # Those that are not recorded yet.
        self._wake = asyncio.Event()
        self._is_stopping = self._until_idle = False
        self._troubles: dict[object, str] = {}  # Why each step that is failing failed.

    async def run(self, stopped: Callable[[], bool], *, must_connect: bool = False) -> None:
        """With `must_connect`, a database that is down at the start raises `SetupError` too."""
        working = asyncio.create_task(self._work(must_connect))
        while not (stopped() or working.done()):
            await asyncio.wait([working], timeout=min(self._policy.poll, 0.25))
        self._is_stopping = True
        self._wake.set()
        try:
            await asyncio.wait_for(working, _STOP_SECONDS)
        except TimeoutError:
            log.warning("The database does not answer. Held callbacks return after their lease.")

    async def deliver_all(self) -> None:
        """Return once no callback is pending. This is for a process that lives for one task."""
        await asyncio.to_thread(self._queue.take_in_all)
        self._until_idle = True
        async with self._poster:
            await self._deliver()

    async def _work(self, must_connect: bool) -> None:
        try:
            await self._verify()
        except DatabaseTrouble as error:
            if must_connect:
                raise
            self._note(self._verify, error)
            while not (self._is_stopping or await self._survive(self._verify)):
                pass
        if self._is_stopping:
            return
        log.info("Delivering the callbacks in %s.", self._database.name)
        others = [asyncio.create_task(self._take_in()), asyncio.create_task(self._keep_up())]
        try:
            async with self._poster:
                await self._deliver()
        finally:
            for loop in others:
                loop.cancel()
            self._heartbeat.close()

    # Trouble.

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        """Use the database in a thread, so that attempts go on meanwhile."""
        try:
            return await asyncio.wait_for(asyncio.to_thread(function, *arguments), CALL_SECONDS)
        except TimeoutError:
            self._database.disconnect()
            raise DatabaseTrouble(self._database.name, f"no answer in {CALL_SECONDS} s") from None

    async def _survive(self, step: Callable[[], Awaitable[object]]) -> bool:
        """Take one step. If it fails in any way, say why, pause and return False."""
        try:
            await step()
        except Exception as error:
            self._note(step, error)
            await asyncio.sleep(min(self._policy.first_wait, 1))
            return False
        if self._troubles.pop(step, None) and not self._troubles:
            log.warning("The database works again.")
        return True

    def _note(self, step: object, error: Exception) -> None:
        # Only our own messages are known to hold no token.
        message = str(error) if isinstance(error, SetupError) else f"{type(error).__name__} raised"
        cause = error.cause if isinstance(error, DatabaseTrouble) else message
        if cause not in self._troubles.values():
            log.error("%s", message)
        self._troubles[step] = cause

    async def _verify(self) -> None:
        await self._call(lambda: self._database.verify(is_primary=True))

    # Taking in, and upkeep.

    async def _take_in(self) -> None:
        while True:
            await self._survive(self._empty_the_intake)
            await asyncio.sleep(self._policy.poll)

    async def _empty_the_intake(self) -> None:
        has_more = True
        while has_more:
            taken, has_more, dead = await self._call(self._queue.take_in)
            for callback in dead:
                log.error("%s is dead: %s", _described(callback), callback.last_outcome)
            self._troubles.pop(self._empty_the_intake, None)
            if taken:
                self._next_survey = time.monotonic()
                self._wake.set()

    async def _keep_up(self) -> None:
        while True:
            await self._survive(self._tidy)
            await self._survive(self._report)
            await asyncio.sleep(BEAT_SECONDS)

    async def _tidy(self) -> None:
        deadline = time.monotonic() + BEAT_SECONDS / 2
        while await self._call(self._queue.tidy) and time.monotonic() < deadline:
            pass

    async def _report(self) -> None:
        troubles = (cause for step, cause in self._troubles.items() if step != self._report)
        await self._call(self._heartbeat.report, next(troubles, None))

    # Delivering.

    async def _deliver(self) -> None:
        while not self._is_stopping:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._next_survey - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            if not await self._survive(self._take_turn):
                self._next_survey = time.monotonic()

        unfinished = [claim.callback for claim in self._places.give_up()]
        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_FINISH_SECONDS)
        unfinished += [callback for task, callback in self._attempts.items() if task.cancel()]
        why = "no reply: the worker was stopped"
        self._outcomes += [AttemptResult(each, False, None, why, 0) for each in unfinished]
        await self._survive(self._take_turn)

    async def _take_turn(self) -> None:
        """Record what has ended, and start what is due."""
        if not self._is_stopping and time.monotonic() >= self._next_survey:
            await self._survey()
        outcomes, wanted = self._outcomes[:], {} if self._is_stopping else self._places.wanted()
        if outcomes or wanted:
            lease = self._policy.lease
            later, claims = await self._call(self._queue.exchange, outcomes, wanted, lease)
            self._outcomes[: len(outcomes)] = later
            if self._places.add(claims, wanted):
                self._wake.set()
            if len(later) < len(outcomes) and not self._places.due:  # Other retries are next now.
                self._next_survey = time.monotonic()
        self._start()

    async def _survey(self) -> None:
        self._next_survey = time.monotonic() + self._policy.poll
        waits = await self._call(self._queue.destinations)
        self._places.due |= {each: None for each, wait in waits.items() if wait <= 0}
        self._is_stopping |= self._until_idle and not waits
        for wait in waits.values():
            if wait > 0:
                soon = time.monotonic() + max(wait, self._policy.first_wait / 4)
                self._next_survey = min(self._next_survey, soon)

    def _start(self, destination: str | None = None) -> None:
        for claim in self._places.fill(destination):
            attempt = asyncio.create_task(self._attempt(claim))
            self._attempts[attempt] = claim.callback
            attempt.add_done_callback(self._attempts.pop)

    async def _attempt(self, claim: Claim) -> None:
        callback, began = claim.callback, time.monotonic()
        if began > claim.expires:  # Another worker may have it by now.
            self._free(claim)
            return
        try:
            if why := callback.what_is_wrong():
                raise Undelivered(f"not sent: {why}")
            reply = await self._poster.attempt(callback.url, callback.token, callback.body)
            text = delivery.first_line(reply, callback.url, callback.token)
        except Exception as error:
            unexpected = Undelivered(f"not sent: {type(error).__name__} raised", retryable=True)
            failure = error if isinstance(error, Undelivered) else unexpected
            self._outcomes.append(self._failed(claim, failure))
            self._wake.set()
            # A failure keeps its place for a while. Otherwise a long backlog for a receiver that
            # refuses at once would take all of our time, and flood that receiver as it restarts.
            rest = began + self._policy.first_wait - time.monotonic() if failure.retryable else 0
            asyncio.get_running_loop().call_later(rest, self._free, claim)
        else:
            log.info("%s was delivered: %s", _described(callback), reply.status)
            self._outcomes.append(AttemptResult(callback, True, reply.status, text))
            self._free(claim, was_quick=time.monotonic() - began < QUICK_SECONDS)

    def _free(self, claim: Claim, *, was_quick: bool = False) -> None:
        if self._places.free(claim, was_quick=was_quick):
            self._wake.set()
        self._start(claim.callback.destination)

    def _failed(self, claim: Claim, failure: Undelivered) -> AttemptResult:
        callback, text = claim.callback, str(failure)
        wait = next_wait(failure, callback.attempts, claim.elapsed, self._policy)
        if wait is not None:
            log.warning("%s is tried again in %.1f s: %s", _described(callback), wait, text)
        else:
            if failure.retryable:
                text = f"out of time after {callback.attempts:,} attempts: {text}"
            log.error("%s is dead: %s", _described(callback), text)
        return AttemptResult(callback, False, failure.status, text, wait)


def _described(callback: StoredCallback) -> str:
    kind = "business callback" if callback.kind == "business" else "notice"
    host = callback.destination or "no valid host"
    return printable(f"The {kind} of {cut(callback.task_id, 200)} for {cut(host, 300)}")
