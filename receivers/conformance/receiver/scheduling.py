"""Let one case at a time use the receiver, and overlap their waits.

A test build or a driver may not be written for two calls at once, and the timing of a race needs
a quiet receiver. So only one case sends requests at a time, and another goes on while it waits.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager

from receivers.conformance.plan import Case, Played
from receivers.conformance.results import HarnessError


class Scheduler:
    def __init__(self) -> None:
        self._turn = threading.Semaphore()
        self._stopped = threading.Event()
        self.gave_up: str | None = None  # Why no more cases can be played.

    def overlapping(
        self, play: Callable[[Case], Played], cases: Sequence[Case]
    ) -> Iterator[Played]:
        futures: list[Future[Played]] = [Future() for _ in cases]

        def play_one(case: Case, future: Future[Played]) -> None:
            try:
                future.set_result(play(case))
            except Exception as error:
                future.set_exception(error)
            finally:
                self._turn.release()

        def start_each() -> None:
            for pair in zip(cases, futures, strict=True):
                self._turn.acquire()
                if self._stopped.is_set():
                    self._turn.release()
                    return
                # As daemons, they do not hold up Ctrl-C while a receiver hangs.
                threading.Thread(target=play_one, args=pair, daemon=True).start()

        threading.Thread(target=start_each, daemon=True).start()
        for future in futures:
            while wait([future], timeout=0.2).not_done:  # Short waits let Ctrl-C through.
                pass
            yield future.result()

    def alone(self, play: Callable[[Case], Played], case: Case) -> Played:
        with self._turn:
            return play(case)

    @contextmanager
    def yielding(self) -> Iterator[None]:
        """Let other cases play meanwhile. Only a case's own thread may do this."""
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()
        if self._stopped.is_set():
            raise HarnessError("The check was stopped.")

    def sleep(self, seconds: float) -> None:
        with self.yielding():
            self._stopped.wait(seconds)

    def give_up(self, reason: str) -> None:
        self.gave_up = self.gave_up or reason

    def stop(self) -> None:
        self._stopped.set()
