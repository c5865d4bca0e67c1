"""The worker that delivers an outbox's notices. It may be killed at any moment."""

import asyncio
import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress

from sqlalchemy import URL, Engine

from receivers.sender import delivery
from receivers.sender.delivery import Poster
from receivers.sender.retries import DEFAULT_POLICY, Policy, Undelivered, next_wait
from receivers.sender.store import Claimed, DatabaseTrouble, Outcome, Store, open_outbox
from receivers.support.text import printable

# isolation: these bound the attempts that one worker has open. See `room`.
PER_DESTINATION = 100
SHARED = 400
TOTAL = 800  # Each is a socket, and a process may usually have 1,024.

# A supervisor commonly sends SIGKILL 10 s after SIGTERM.
_FINISH_SECONDS = 3  # After a stop, open attempts get this long to end by themselves.
_STOP_SECONDS = 6

log = logging.getLogger("receivers.sender")


def work(
    database: str | URL | Engine,
    stop: threading.Event | None = None,
    *,
    schema: str | None = None,
    allowed_hosts: Collection[str] = (),
    ca_file: str | os.PathLike[str] | None = None,
    policy: Policy = DEFAULT_POLICY,
) -> None:
    """Deliver notices until `stop` is set. This blocks, so give it a thread or a process."""
    poster = Poster(policy, allowed_hosts=allowed_hosts, ca_file=ca_file)
    with open_outbox(database, schema=schema) as store:
        log.info("Delivering the notices in %s.", store.name)
        delivery.run(Courier(store, poster).run((stop or threading.Event()).is_set))


def room(its_own: int, in_all: int) -> int:
    """How many more attempts a destination may open, given how many are open.

    It gets at most half of the shared places that the others leave. One with nothing open gets
    a place even when those are gone, so hundreds of receivers must hang before another waits.
    """
    share = min(PER_DESTINATION, (SHARED - (in_all - its_own)) // 2)
    return max(share - its_own, int(its_own == 0 and in_all < TOTAL))


class Courier:
    def __init__(self, store: Store, poster: Poster) -> None:
        self._store, self._poster, self._policy = store, poster, poster.policy
        self._next_survey = time.monotonic()  # When to ask which destinations have notices due.
        self._due: dict[str, None] = {}  # Destinations with due notices, in the order of turns.
        self._places: Counter[str] = Counter()  # How many each destination is using.
        self._attempts: dict[asyncio.Task[None], Claimed] = {}
        self._outcomes: list[Outcome] = []  # Those that are not recorded yet.
        self._wake = asyncio.Event()
        self._trouble: str | None = None
        self.is_idle = False  # Whether the last survey found no pending notice.

    async def run(self, stopped: Callable[[], bool]) -> None:
        async with self._poster:
            working = asyncio.create_task(self._work(stopped))
            while not (stopped() or working.done()):
                await asyncio.wait([working], timeout=self._policy.poll)
            self._wake.set()
            try:
                await asyncio.wait_for(working, _STOP_SECONDS)
            except TimeoutError:
                log.warning("The database does not answer. Held notices return with their lease.")

    async def _work(self, stopped: Callable[[], bool]) -> None:
        while not stopped():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._next_survey - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            if not await self._take_turn(claim=not stopped()):
                await asyncio.sleep(self._policy.first_wait)

        if self._attempts:
            await asyncio.wait(self._attempts, timeout=_FINISH_SECONDS)
        for attempt, notice in self._attempts.items():
            if attempt.cancel():
                self._outcomes.append(Outcome(notice, "no reply: the worker was stopped", 0))
        await self._take_turn(claim=False)

    async def _take_turn(self, *, claim: bool) -> bool:
        """Record what has ended and start what is due. False if the database failed."""
        try:
            if claim and time.monotonic() >= self._next_survey:
                await self._survey()
            outcomes, wanted = self._outcomes[:], self._wanted() if claim else {}
            if outcomes or wanted:
                # In a thread, so that attempts go on while the database works.
                exchange, lease = self._store.exchange, self._policy.lease
                claimed = await asyncio.to_thread(exchange, outcomes, wanted, lease)
                del self._outcomes[: len(outcomes)]
                self._start(claimed, wanted)
                if outcomes and not self._due:  # They have changed what is due next.
                    self._next_survey = time.monotonic()
        except DatabaseTrouble as error:
            if str(error) != self._trouble:
                log.error("%s", error)
            self._trouble, self._next_survey = str(error), time.monotonic()
            return False
        if self._trouble:
            log.warning("The database is answering again.")
            self._trouble = None
        return True

    async def _survey(self) -> None:
        waits = await asyncio.to_thread(self._store.destinations)
        self._due |= {destination: None for destination, wait in waits.items() if wait <= 0}
        self.is_idle = not waits
        retries = [max(wait, self._policy.first_wait / 4) for wait in waits.values() if wait > 0]
        self._next_survey = time.monotonic() + min([self._policy.poll, *retries])

    def _wanted(self) -> dict[str, int]:
        wanted, in_all = {}, self._places.total()
        for destination in self._due:
            if places := room(self._places[destination], in_all):
                wanted[destination] = places
                in_all += places
        return wanted

    def _start(self, claimed: list[Claimed], wanted: dict[str, int]) -> None:
        taken = Counter(notice.destination for notice in claimed)
        self._places += taken
        for destination, places in wanted.items():
            del self._due[destination]
            if taken[destination] == places:  # It may have more, so it goes to the back.
                self._due[destination] = None
        for notice in claimed:
            attempt = asyncio.create_task(self._attempt(notice))
            self._attempts[attempt] = notice
            attempt.add_done_callback(self._attempts.pop)

    async def _attempt(self, notice: Claimed) -> None:
        began = time.monotonic()
        try:
            await self._poster.attempt(notice.url, notice.token, notice.body)
        except Undelivered as failure:
            self._outcomes.append(self._failed(notice, failure))
            # A failure keeps its place for a while. Otherwise a long backlog for a receiver that
            # refuses at once would take all of our time, and flood that receiver as it restarts.
            rest = began + self._policy.first_wait - time.monotonic() if failure.retryable else 0
            asyncio.get_running_loop().call_later(rest, self._free_place, notice.destination)
        else:
            self._outcomes.append(Outcome(notice))
            self._free_place(notice.destination)
        self._wake.set()

    def _free_place(self, destination: str) -> None:
        self._places[destination] -= 1
        self._wake.set()

    def _failed(self, notice: Claimed, failure: Undelivered) -> Outcome:
        wait = next_wait(failure, notice.attempts, notice.elapsed, self._policy)
        error, task_id = str(failure), printable(notice.task_id)
        if wait is not None:
            log.warning("The notice of %s is tried again in %.1f s: %s", task_id, wait, error)
            return Outcome(notice, error, wait)
        if failure.retryable:
            error = f"out of time after {notice.attempts:,} attempts: {error}"
        log.error("The notice of %s is dead: %s", task_id, error)
        return Outcome(notice, error)
