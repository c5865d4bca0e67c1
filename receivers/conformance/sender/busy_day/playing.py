"""Play a busy day. Every run stays open until the last task has ended."""

import secrets
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack

from receivers.client import Client
from receivers.conformance.results import NotChecked, Result
from receivers.conformance.sender.busy_day import judging
from receivers.conformance.sender.busy_day.drawing import DayTask, draw
from receivers.conformance.sender.faults import QUERY
from receivers.conformance.sender.tasks import (
    Harness,
    OpenTasks,
    Task,
    TaskSetup,
    unless_our_own_error,
)
from receivers.contract.profile import Profile
from receivers.contract.story import SKIP_EXIT_CODE
from receivers.support import minted

NAME = "busy-day"
TITLE = "Dozens of tasks end at once, while their host has a bad day"
_SIGNATURE_BYTES = 140  # This makes a URL longer than a column of 255 characters.


def play(harness: Harness, seed: int, profiles: Sequence[Profile]) -> Result:
    # Each task takes slots of its own.
    harness.scheduler.release(threading.current_thread())
    with harness.start_second_caller() as second_caller, OpenTasks(harness, NAME) as tasks:
        day = _Day(harness, tasks, second_caller)
        day.play(draw(seed, profiles))
        shown, result = day.result()
    result.output = shown.output() if shown else ""
    return result


class _Day:
    def __init__(self, harness: Harness, tasks: OpenTasks, second_caller: Client) -> None:
        self._harness, self._tasks, self._second_caller = harness, tasks, second_caller
        self._host, self._second_host = harness.network.new_port(), harness.network.new_port()
        self._started: dict[DayTask, Task] = {}
        self._began = time.monotonic()

    def play(self, drawn: list[DayTask]) -> None:
        waits: list[Future[None]] = []
        with ExitStack() as stack, ThreadPoolExecutor(len(drawn)) as pool:
            for each in drawn:  # A task that cannot be started must not keep its slots.
                stack.callback(self._harness.scheduler.release, each)
            first = self._start(drawn[0])
            has_begun = first.await_first_attempt()
            waits.append(pool.submit(self._await, first))
            for each in drawn[1:] if has_begun else ():
                if each.start == "after-all-others":
                    wait(w for w, d in zip(waits, drawn, strict=False) if d.start != each.start)
                if any(task.process.code for task in self._played().values()):
                    break  # The adapter crashed or skipped, so the day can have no verdict.
                waits.append(pool.submit(self._await, self._start(each)))
        for future in waits:
            future.result()

    def _start(self, drawn: DayTask) -> Task:
        first = drawn.shares_run_id_with
        signature = secrets.token_hex(_SIGNATURE_BYTES)
        setup = TaskSetup(
            drawn.scenario,
            drawn.profile,
            self._second_host if first else self._host,
            may_queue=drawn.start == "at-once",
            keeps_alive=True,
            is_in_busy_day=True,
            second_caller=self._second_caller if first else None,
            caller_run_id=self._started[first].trace.caller.caller_run_id if first else None,
            token=_long_token(drawn.token_length) if drawn.token_length else None,
            query=f"{QUERY}&state={signature}" if drawn.has_query else "",
        )
        self._harness.scheduler.backlog.take(drawn)
        self._started[drawn] = self._tasks.start(setup, holder=drawn)
        return self._started[drawn]

    def _await(self, task: Task) -> None:
        try:
            has_all = task.await_all()
        finally:
            self._harness.scheduler.release(task.holder)
        if has_all and task.trace.expect.notice == "none":
            task.watch_for_a_wrong_notice()

    def _played(self) -> dict[DayTask, Task]:
        """An adapter may skip a rare story, and the day goes on without it."""
        return {
            drawn: task
            for drawn, task in self._started.items()
            if not (drawn.is_rare and task.process.code == SKIP_EXIT_CODE)
        }

    def result(self) -> tuple[Task | None, Result]:
        """The result, and the task whose adapter's output goes with it."""
        played = self._played()
        # A crash comes first, because the tasks that it cut short may look as if they hung.
        for drawn, task in sorted(played.items(), key=lambda pair: not pair[1].process.code):
            if no_verdict := task.without_verdict():
                no_verdict.timeline = judging.timeline(drawn, task.trace, self._began)
                return task, no_verdict

        traces = {drawn: task.final_traces()[0] for drawn, task in played.items()}
        shown, result = judging.judge(traces, self._harness.timing, self._began)
        for drawn in self._started:
            if drawn not in played:
                [(verb, actor)] = drawn.transitions or ()
                what = f"A transition.{verb} by the {actor}"
                result.not_checked.append(NotChecked(what, "The adapter skipped that story."))
        return played[shown] if shown else None, unless_our_own_error(result, traces.values())


def _long_token(length: int) -> str:
    """Like a signed token: a start that we recognise, and then base64 with its `+`, `/` and `=`."""
    return f"{minted.mint()}.a+b/{secrets.token_hex(length)}"[: length - 2] + "=="
