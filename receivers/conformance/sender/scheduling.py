"""Play cases side by side, so that their waits overlap."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, wait

from receivers.conformance.plan import Case, Played

MAX_OPEN_CASES = 256
BACKLOG_PER_JOB = 8
_SLICE_SECONDS = 0.2  # Python may not run a signal handler during a wait that has no timeout.


class Slots:
    """A limited number of slots. A holder is the thread of a case, or one task of a busy day."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._holders: set[Hashable] = set()
        self._change = threading.Condition()

    def take(self, holder: Hashable) -> None:
        """Wait for a slot, unless the holder has one."""
        with self._change:
            self._change.wait_for(
                lambda: holder in self._holders or len(self._holders) < self.count
            )
            self._holders.add(holder)

    def leave(self, holder: Hashable) -> None:
        with self._change:
            self._holders.discard(holder)
            self._change.notify_all()

    def wait_until_empty(self) -> None:
        with self._change:
            while self._holders:
                self._change.wait(_SLICE_SECONDS)


class Scheduler:
    """Each case has a thread. It starts with one of `jobs` and a slot in `backlog`."""

    def __init__(self, jobs: int) -> None:
        self.jobs = Slots(jobs)  # Adapters that are at work.
        # Stories that the platform has not acted on yet. Without this limit, a platform with few
        # workers would be given every story at once, and the last would miss its deadline.
        self.backlog = Slots(BACKLOG_PER_JOB * jobs)
        self.groups: dict[str, str] = {}  # By case id. Only cases of one group run side by side.
        self._open = Slots(MAX_OPEN_CASES)
        self._is_stopped = False

    def schedule(self, play: Callable[[Case], Played], cases: Sequence[Case]) -> Iterator[Played]:
        """The cases start, and their results come, in this order."""
        work = [(case, Future[Played]()) for case in cases]
        threading.Thread(target=self._dispatch, args=(play, work), daemon=True).start()
        for _, future in work:
            while not wait([future], _SLICE_SECONDS).done:
                pass
            yield future.result()

    def release(self, holder: Hashable) -> None:
        self.jobs.leave(holder)
        self.backlog.leave(holder)

    def stop(self) -> None:
        """Start no more cases, and wait for the open ones to end."""
        self._is_stopped = True
        self._open.wait_until_empty()

    def _dispatch(
        self, play: Callable[[Case], Played], work: Sequence[tuple[Case, Future[Played]]]
    ) -> None:
        group = None
        for case, future in work:
            if group != self.groups[case.id]:
                group = self.groups[case.id]
                self._open.wait_until_empty()
            thread = threading.Thread(target=self._play, args=(play, case, future), daemon=True)
            for slots in (self._open, self.backlog, self.jobs):
                slots.take(thread)
            thread.start()

    def _play(self, play: Callable[[Case], Played], case: Case, future: Future[Played]) -> None:
        try:
            if not self._is_stopped:
                future.set_result(play(case))
        except BaseException as error:
            future.set_exception(error)
        finally:
            self.release(threading.current_thread())
            self._open.leave(threading.current_thread())
