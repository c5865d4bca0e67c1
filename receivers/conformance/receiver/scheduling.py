"""Let one case at a time use a receiver, and overlap their waits.

The timing of a race needs a quiet receiver, and so does the deadline for a callback's effect. So
only one case sends requests at a time, and another goes on while it waits.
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

    def start(
        self, play: Callable[[Case], Played], cases: Sequence[Case]
    ) -> dict[str, Future[Played]]:
        """Play the cases in the background, in their order. The result has each by its id."""
        futures = {case.id: Future[Played]() for case in cases}

        def play_one(case: Case) -> None:
            try:
                futures[case.id].set_result(play(case))
            except Exception as error:
                futures[case.id].set_exception(error)
            finally:
                self._turn.release()

        def start_each() -> None:
            for case in cases:
                self._turn.acquire()
                if self._stopped.is_set():
                    self._turn.release()
                    return
                # As daemons, they do not hold up Ctrl-C while a receiver hangs.
                threading.Thread(target=play_one, args=[case], daemon=True).start()

        threading.Thread(target=start_each, daemon=True).start()
        return futures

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

    def stop(self) -> None:
        self._stopped.set()


def result_of(future: Future[Played]) -> Played:
    while wait([future], timeout=0.2).not_done:  # Short waits let Ctrl-C through.
        pass
    return future.result()
