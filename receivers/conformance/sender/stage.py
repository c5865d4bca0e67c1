"""Play one story: open its runs, start the adapter, wait, and collect what was seen."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import unquote

from receivers.client import Client
from receivers.conformance.adapter_process import Adapter, Started
from receivers.conformance.sender.evidence import MAX_NOTICES, Seen
from receivers.conformance.sender.gateway import Gateway
from receivers.conformance.sender.scenario import SenderScenario
from receivers.conformance.sender.scheduling import Scheduler
from receivers.conformance.sender.telling import prepare
from receivers.conformance.sender.timing import (
    BACKLOG_SECONDS,
    QUIET_SECONDS,
    Timing,
    is_anything_due,
)
from receivers.conformance.sender.watch import Watch
from receivers.contract import jsontext
from receivers.contract.profile import Profile
from receivers.contract.story import Caller, Script, TaskIds


@dataclass(frozen=True)
class Stage:
    """What all the cases of one check share."""

    client: Client
    gateway: Gateway
    adapter: Adapter
    scheduler: Scheduler

    def stop(self) -> None:
        self.adapter.stop()
        self.gateway.wake_all()
        self.scheduler.stop()

    def play(self, name: str, profile: Profile, scenario: SenderScenario, timing: Timing) -> Seen:
        self.scheduler.take_slot()
        script = prepare(self.client, name, scenario, profile)
        with ExitStack() as stack:
            watch, *siblings = self._watch_runs(stack, script, scenario, timing)

            def look() -> Seen:
                attempts, events = watch.attempts, self.client.events(watch.run_id)
                return Seen(scenario, script, watch, siblings, attempts, events)

            started = stack.enter_context(self.adapter.start(jsontext.dumps(script).encode()))
            # The time that our own trouble takes does not count against the adapter's timeout.
            exit_code = self.adapter.wait(started, extra=lambda: watch.trouble_seconds)
            seen = self._wait(look, timing, watch, started) if exit_code == 0 else look()

        seen.exit_code = exit_code
        seen.output = started.stdout.last_lines(*watch.secrets())
        for event in seen.notices[:MAX_NOTICES]:
            if event.body_size is not None:
                seen.bodies[event.seq] = self.client.event_body(watch.run_id, event.seq)
        return seen

    def _watch_runs(
        self, stack: ExitStack, script: Script, scenario: SenderScenario, timing: Timing
    ) -> list[Watch]:
        """Watch the story's own run and then its siblings', and give them the gateway's URLs."""
        changed = threading.Event()
        runs: list[tuple[TaskIds, Caller]] = [(script.task, script.caller)]
        runs += [(step.task, step.caller) for step in script.story if step.task and step.caller]
        watches: list[Watch] = []
        for task, caller in runs:
            paths = {k: url.removeprefix(self.client.url) for k, url in caller.callbacks.items()}
            network = None if watches else scenario.network
            watch = Watch(
                run_id=caller.caller_run_id,
                token=caller.token,
                service_token=script.service_token or "",
                task=task,
                callbacks={unquote(path).rstrip("/"): name for name, path in paths.items()},
                changed=changed,
                network=network,
                outage=timing.outage if network == "refused" else 0,
            )
            watches.append(stack.enter_context(self.gateway.watching(watch)))
            caller.callbacks = {name: watch.url + path for name, path in paths.items()}
            caller.control_url = f"{self.gateway.url}/_control/runs/{watch.run_id}"
        return watches

    def _wait(
        self, look: Callable[[], Seen], timing: Timing, watch: Watch, started: Started
    ) -> Seen:
        if timing.settle:
            self.scheduler.leave_slot()
            self._await_what_is_due(look, timing, watch)
        watch.wait_until_idle(QUIET_SECONDS)
        seen = look()
        quiet = timing.quiet_for(seen.scenario)
        if not quiet or (is_anything_due(seen) and seen.scenario.expect.notice != "abandoned"):
            return seen
        # With one job, what this adapter left running may hold a port that the next one needs.
        if self.scheduler.jobs > 1 or not started.has_survivors():
            self.scheduler.leave_slot()
        self._keep_watching(seen, quiet, timing)
        return look()

    def _await_what_is_due(self, look: Callable[[], Seen], timing: Timing, watch: Watch) -> None:
        handed_over = time.monotonic()
        while True:
            watch.changed.clear()
            now, seen = time.monotonic(), look()
            patience = timing.patience(seen)
            # Each retry gets its own time, but repeats of an accepted notice do not add any.
            attempted = watch.last_attempt if seen.unretried else 0
            deadline = max(handed_over, attempted) + patience
            left = max(deadline, self._end_of_backlog(patience)) - now
            if not patience or left <= 0 or self.adapter.is_stopped:
                return
            watch.changed.wait(left)

    def _keep_watching(self, seen: Seen, seconds: float, timing: Timing) -> None:
        watch, deadline = seen.watch, time.monotonic() + seconds
        allowed = {"none": 0, "refused": seen.attempts}.get(seen.scenario.expect.notice)
        while True:
            watch.changed.clear()
            if timing.settle and (allowed is not None or seen.siblings):
                deadline = max(deadline, self._end_of_backlog(seconds))
            left = deadline - time.monotonic()
            has_failed = allowed is not None and watch.attempts > allowed
            if left <= 0 or has_failed or self.adapter.is_stopped:
                return
            watch.changed.wait(left)

    def _end_of_backlog(self, at_most: float) -> float:
        """While a service is busy with other cases, this one's notice may be waiting its turn."""
        return self.gateway.busy_at + min(at_most, BACKLOG_SECONDS)
