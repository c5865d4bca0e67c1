"""One task of a case: open its run, start the adapter, wait, and keep what was recorded."""

import copy
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace

from receivers.client import Client
from receivers.conformance import progress
from receivers.conformance.adapter_process import Adapter, Started
from receivers.conformance.results import Result
from receivers.conformance.sender import deadlines
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.faults import QUERY, UNANSWERED, FaultPlan, with_query
from receivers.conformance.sender.network import SECOND_CALLER, Network, RunRoute
from receivers.conformance.sender.port import Port
from receivers.conformance.sender.scenario import ScenarioEvent, SenderScenario
from receivers.conformance.sender.scheduling import Scheduler
from receivers.conformance.sender.script import prepare
from receivers.conformance.sender.trace import Trace
from receivers.contract import jsontext
from receivers.contract.profile import Profile
from receivers.contract.sender_rules import is_doubtful
from receivers.contract.story import SKIP_EXIT_CODE, Caller, TaskIds

_HAND_OVER_SECONDS = 1  # Then the next task starts, even if nothing of this one has been seen.
_REPLY_SECONDS = 5  # For the receivers to answer a request that has arrived by the deadline.
_TICK_SECONDS = 0.25  # How soon a wait notices that the check was stopped.

COMPLETES = [
    ScenarioEvent("transition.complete", actor="agent"),
    ScenarioEvent("job.succeeded", exit_code=0),
]
_SIBLING = SenderScenario("the sibling task", COMPLETES)


@dataclass(frozen=True)
class Harness:
    """What all the cases of one check share."""

    client: Client
    # Starts another stand-in, in which a run can have the same id as one in the first.
    start_second_caller: Callable[[], AbstractContextManager[Client]]
    network: Network
    adapter: Adapter
    scheduler: Scheduler
    timing: Timing
    tokens: dict[str, str] = field(default_factory=dict)  # Each one so far, and whose it is.


@dataclass(frozen=True)
class TaskSetup:
    scenario: SenderScenario
    profile: Profile
    port: Port
    may_queue: bool = False
    keeps_alive: bool = False
    is_unresponsive: bool = False  # Its receiver never answers a notice.
    # Only a busy day sets the rest.
    is_in_busy_day: bool = False
    second_caller: Client | None = None
    caller_run_id: str | None = None
    token: str | None = None
    query: str = ""


class OpenTasks(AbstractContextManager["OpenTasks"]):
    """The tasks of one case. Their runs and adapters last until the `with` block ends.

    Judge them inside the block, because a sender may still send as it shuts down.
    """

    def __init__(self, harness: Harness, name: str) -> None:
        self.started: list[Task] = []
        self._harness, self._name = harness, name
        self._stacks: list[ExitStack] = []

    def __exit__(self, *_: object) -> None:
        # An adapter may take seconds to end, so they are ended side by side.
        with ThreadPoolExecutor(len(self._stacks) or 1) as pool:
            list(pool.map(ExitStack.close, self._stacks))

    def start(self, setup: TaskSetup, holder: Hashable = None) -> "Task":
        """`holder` holds the task's slots in the scheduler. The default is the case's thread."""
        harness, holder = self._harness, holder or threading.current_thread()
        self._stacks.append(stack := ExitStack())
        harness.scheduler.jobs.take(holder)
        client = setup.second_caller or harness.client
        script = prepare(
            client,
            self._name,
            setup.scenario,
            setup.profile,
            caller_run_id=setup.caller_run_id,
            token=setup.token,
        )
        runs = [(setup, script.task, script.caller)]
        sibling = replace(setup, scenario=_SIBLING)
        runs += [(sibling, s.task, s.caller) for s in script.story if s.task and s.caller]
        changed = threading.Event()
        routes = [self._route(*run, script.service_token or "", changed) for run in runs]
        for route in routes:
            stack.enter_context(harness.network.routing(route))
        if setup.scenario.network == "refused-at-first":
            routes[0].refuse_connections(harness.timing.outage)

        document = jsontext.dumps(script).encode()
        process = stack.enter_context(harness.adapter.start(document, on_exit=changed.set))
        self.started.append(task := Task(harness, client, routes, process, holder))
        return task

    def _route(
        self,
        setup: TaskSetup,
        ids: TaskIds,
        caller: Caller,
        service_token: str,
        changed: threading.Event,
    ) -> RunRoute:
        """Also point the caller's URLs at our network, which stands before the receivers."""
        harness, network, scenario = self._harness, self._harness.network, setup.scenario
        receivers_url = (setup.second_caller or harness.client).url
        prefix = SECOND_CALLER if setup.second_caller else ""
        query = QUERY if scenario.network == "query" else setup.query
        for callback, url in caller.callbacks.items():
            url = network.address.url(setup.port) + prefix + url.removeprefix(receivers_url)
            caller.callbacks[callback] = with_query(url, query) if query else url
        control_path = f"{prefix}/_control/runs/{caller.caller_run_id}"
        caller.control_url = network.address.url(network.shared_port) + control_path

        whose = f"run {caller.caller_run_id} ({setup.profile.name}/{self._name})"
        harness.tokens[caller.token] = f"the token of {whose}"
        harness.tokens[service_token] = f"the service token of {whose}"
        trace = Trace(
            scenario=scenario,
            profile=setup.profile,
            task=ids,
            caller=caller,
            service_token=service_token,
            query=query,
            may_queue=setup.may_queue,
            is_in_busy_day=setup.is_in_busy_day,
        )
        other_port = network.new_port() if scenario.redirects_to_other_origin else setup.port
        faults = FaultPlan(
            trace,
            harness.timing.outage,
            is_unresponsive=setup.is_unresponsive,
            other_origin=network.address.url(other_port),
        )
        return RunRoute(
            trace, setup.port, faults, changed, receivers_url, prefix, setup.keeps_alive
        )


@dataclass
class Task:
    """One start of the adapter."""

    harness: Harness
    client: Client
    routes: list[RunRoute]  # The task's own, and then those of its siblings.
    process: Started
    holder: Hashable
    is_judged: bool = True
    # Its run may stay open for other tasks, but what comes after a missed deadline does not count.
    missed_deadline: float | None = None

    @property
    def trace(self) -> Trace:
        return self.routes[0].trace

    def output(self) -> str:
        return self.process.stdout.last_lines(self.trace.caller.token, *self.trace.service_tokens)

    def await_hand_over(self) -> None:
        self._wait(
            "an adapter",
            lambda: self.process.exited_at or self.trace.notices,
            lambda: self.process.started_at + _HAND_OVER_SECONDS,
        )

    def await_agent_callbacks(self) -> None:
        self._wait(
            "a callback", lambda: self.process.code or not self.trace.unposted, self._deadline
        )

    def await_first_attempt(self) -> bool:
        def is_over() -> object:
            self._free_slots(keeps_job=not self.process.exited_at)
            return self.trace.notices or self.process.code

        self._wait("a notice", is_over, self._deadline)
        return bool(self.trace.notices)

    def await_all(self) -> bool:
        """Wait for all that is due, and for the adapter's exit. False if something did not come."""
        trace, process = self.trace, self.process

        def has_all() -> object:
            self._free_slots()
            return process.code or not deadlines.is_anything_due(trace)

        def has_exited() -> object:
            self._free_slots()
            return process.exited_at

        what = "a retry" if trace.scenario.fails_an_attempt else "a callback"
        self._wait(what, has_all, self._deadline)
        if deadlines.is_anything_due(trace) and not deadlines.awaits_doubtful_retry(trace):
            self.missed_deadline = time.monotonic()
        if not deadlines.is_anything_due(trace) and not self._may_retry_for_ever():
            # The time that our own faults took does not count against the adapter.
            met_faults = deadlines.faults_end(trace) or trace.is_in_busy_day
            since = time.monotonic() if met_faults else process.started_at
            self._wait("an adapter", has_exited, lambda: since + self.harness.adapter.timeout)
        until = time.monotonic() + _REPLY_SECONDS
        self._wait(
            "the receivers",
            lambda: all(each.ended or each.fault == UNANSWERED.words for each in trace.requests),
            lambda: until,
        )
        return process.code == 0 and not deadlines.is_anything_due(trace)

    def watch_for_a_wrong_notice(self) -> None:
        traces = [route.trace for route in self.routes]
        seconds = max(deadlines.quiet_seconds(trace, self.harness.timing) for trace in traces)
        began = time.monotonic()
        self._wait(
            f"{seconds:g} s without a wrong notice",
            lambda: any(
                each.applied for t in traces if t.expect.notice == "none" for each in t.notices
            ),
            lambda: deadlines.turn_came_at(self.trace, began) + seconds,
        )

    def _wait(self, what: str, is_over: Callable[[], object], until: Callable[[], float]) -> None:
        changed = self.routes[0].changed
        with progress.waiting_for(what):
            while not self.harness.adapter.is_stopped:
                changed.clear()
                if is_over() or (left := until() - time.monotonic()) <= 0:
                    return
                changed.wait(min(left, _TICK_SECONDS))

    def _deadline(self) -> float:
        exited_at = self.process.exited_at
        ends = exited_at or self.process.started_at + self.harness.adapter.timeout
        return deadlines.deadline(self.trace, self.harness.timing, ends, has_exited=bool(exited_at))

    def _free_slots(self, *, keeps_job: bool = False) -> None:
        """Let other tasks start, as soon as this one is only waiting."""
        scheduler, trace, exited_at = self.harness.scheduler, self.trace, self.process.exited_at
        # With one job, the adapter never runs beside itself.
        only_waits = scheduler.jobs.count > 1 and deadlines.faults_end(trace)
        if (exited_at or only_waits) and not keeps_job:
            scheduler.jobs.leave(self.holder)
        # After --settle, the task is waiting for something other than the platform's job queue.
        waited = time.monotonic() - deadlines.turn_came_at(trace, exited_at) if exited_at else 0
        is_late = waited > self.harness.timing.settle
        if trace.notices or trace.outage_ends or is_late or not deadlines.is_anything_due(trace):
            scheduler.backlog.leave(self.holder)

    def _may_retry_for_ever(self) -> bool:
        """An adapter may stay until its notice is delivered, which this one's never will be."""
        last = self.trace.notices[-1:]
        is_refused = any(not each.fault and is_doubtful(each.status or 0) for each in last)
        return self.trace.expect.notice == "abandoned" or is_refused

    def without_verdict(self) -> Result | None:
        """The case's result if the adapter skipped the story, crashed or hung."""
        code, trace = self.process.code, self.trace
        if code == SKIP_EXIT_CODE:
            needs = " and ".join(trace.scenario.features)
            story = f"a story with {needs}" if needs else "a story that every platform has"
            return Result(skipped=f"the adapter exited {SKIP_EXIT_CODE} for {story}")
        if code:
            ended = f"exited {code}" if code > 0 else f"was killed by signal {-code}"
            return Result(
                error=f"the adapter {ended}. It must exit 0, delivered or not, or 77 to skip. "
                "If it cannot run beside itself, pass --jobs 1."
            )
        # An adapter that stays until its notice is delivered is held up with that notice.
        has_failed = trace.outage_ends or any(not each.is_acknowledged for each in trace.requests)
        may_be_held_up = has_failed or trace.scenario.tests_isolation or trace.is_in_busy_day
        is_held_up = may_be_held_up and (self.missed_deadline or deadlines.is_anything_due(trace))
        if code is None and self.is_judged and not (is_held_up or self._may_retry_for_ever()):
            return Result(
                error=f"the adapter was still running after {self.harness.adapter.timeout:g} s, "
                "and its process group was ended. If it is only slow, raise --timeout."
            )
        return None

    def final_traces(self) -> list[Trace]:
        """Copies that no later request can change, with what the receiver says of each run."""
        traces, end = [], self.missed_deadline or math.inf
        for live in (route.trace for route in self.routes):
            trace = replace(live, requests=[copy.copy(r) for r in live.requests if r.arrived < end])
            for request in trace.requests:
                request.ended = request.ended or time.monotonic()
            for event in self.client.events(trace.caller.caller_run_id):
                trace.status = event.status_after
                trace.closed_by = event.callback if event.effect == "closed" else trace.closed_by
                trace.warnings = [*trace.warnings, *event.warnings]
            self.harness.tokens.update(dict.fromkeys(trace.own_tokens, "your service token"))
            traces.append(trace)
        return traces


def unless_our_own_error(result: Result, traces: Iterable[Trace]) -> Result:
    """A sender is not blamed for a case in which the check's own receivers failed."""
    requests = (each for trace in traces for each in trace.requests)
    if result.findings and any(each.met_our_own_error for each in requests):
        why = "the check's own receivers were too slow to answer. Use a less busy machine."
        return Result(error=why, timeline=result.timeline)
    return result
