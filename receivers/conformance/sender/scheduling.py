"""Play cases side by side. `--jobs` limits the adapters that run, and not the cases that wait."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Literal

from receivers.conformance.plan import Case, Played

MAX_OPEN_CASES = 256
_SLICE_SECONDS = 0.2  # Python may not run a signal handler during a wait that has no timeout.

# A case that waits long starts early, so that the others are played meanwhile.
Turn = Literal["early", "ordinary", "alone"]
_ORDER: list[Turn] = ["early", "ordinary", "alone"]


class Scheduler:
    """Each case has a thread, which starts with a slot. An adapter may run only in a slot."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self.turns: dict[str, Turn] = {}  # By case id.
        self._change = threading.Condition()
        self._open: set[threading.Thread] = set()
        self._in_slots: set[threading.Thread] = set()
        self._is_stopped = False

    def schedule(self, play: Callable[[Case], Played], cases: Sequence[Case]) -> Iterator[Played]:
        """The results come in the order of `cases`."""
        work = [(case, Future[Played]()) for case in cases]
        queue = sorted(work, key=lambda item: _ORDER.index(self.turns[item[0].id]))
        threading.Thread(target=self._dispatch, args=(play, queue), daemon=True).start()
        for _, future in work:
            while not wait([future], _SLICE_SECONDS).done:
                pass
            yield future.result()

    def take_slot(self) -> None:
        """For a case that starts its adapter again."""
        me = threading.current_thread()
        with self._change:
            self._change.wait_for(lambda: me in self._in_slots or self._has_free_slot())
            self._in_slots.add(me)

    def leave_slot(self) -> None:
        with self._change:
            self._in_slots.discard(threading.current_thread())
            self._change.notify_all()

    def stop(self) -> None:
        """Start no more cases, and wait for the open ones to end."""
        with self._change:
            self._is_stopped = True
            self._change.notify_all()
            while self._open:
                self._change.wait(_SLICE_SECONDS)

    def _has_free_slot(self) -> bool:
        return len(self._in_slots) < self.jobs

    def _dispatch(
        self, play: Callable[[Case], Played], queue: Sequence[tuple[Case, Future[Played]]]
    ) -> None:
        for case, future in queue:
            # The cases that must be alone come last, so no ordinary case can join one.
            limit = 1 if self.turns[case.id] == "alone" else MAX_OPEN_CASES
            with self._change:
                while not self._is_stopped and not (
                    len(self._open) < limit and self._has_free_slot()
                ):
                    self._change.wait()
                if self._is_stopped:
                    return
                thread = threading.Thread(target=self._play, args=(play, case, future), daemon=True)
                self._open.add(thread)
                self._in_slots.add(thread)
                thread.start()

    def _play(self, play: Callable[[Case], Played], case: Case, future: Future[Played]) -> None:
        try:
            future.set_result(play(case))
        except BaseException as error:
            future.set_exception(error)
        finally:
            with self._change:
                self._open.discard(threading.current_thread())
                self.leave_slot()
