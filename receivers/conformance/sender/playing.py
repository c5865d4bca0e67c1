"""Play one case: open its runs, start the adapter, wait, and judge what was recorded."""

import copy
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace

from msgspec import structs

from receivers.client import Client
from receivers.conformance import progress
from receivers.conformance.adapter_process import Adapter, Started
from receivers.conformance.results import Result
from receivers.conformance.sender import deadlines, rules
from receivers.conformance.sender.deadlines import Timing
from receivers.conformance.sender.network import Network, Route
from receivers.conformance.sender.port import Port
from receivers.conformance.sender.scenario import ScenarioEvent, SenderScenario
from receivers.conformance.sender.scheduling import Scheduler
from receivers.conformance.sender.script import prepare
from receivers.conformance.sender.trace import Trace
from receivers.conformance.sender.trouble import QUERY, UNANSWERED, Troubles, with_query
from receivers.contract import jsontext
from receivers.contract.profile import Profile
from receivers.contract.story import SKIP_EXIT_CODE
from receivers.control.api import Fault

CROWD = 8  # This many notices wait for the other receiver, which fills a small pool of workers.
_HAND_OVER_SECONDS = 1.5  # Then the next task of a crowd starts, even if nothing has been seen.
_REPLY_SECONDS = 5  # For the receivers to answer a request that has arrived by the deadline.
_TICK_SECONDS = 0.25  # How soon a wait notices that the check was stopped.
_UNTIL_THE_CASE_ENDS = 86_400

# The stories of a case's other tasks.
_COMPLETES = [
    ScenarioEvent("transition.complete", actor="agent"),
    ScenarioEvent("job.succeeded", exit_code=0),
]
_SIBLING = SenderScenario("the sibling task", _COMPLETES)
_SUCCEEDS = SenderScenario(
    "another task", [ScenarioEvent("agent.callback", role="result"), *_COMPLETES]
)
_FAILS = SenderScenario("another task", [ScenarioEvent("job.failed", exit_code=137)])
_FAILS_INTO_AN_OUTAGE = structs.replace(_FAILS, faults=[Fault(status=503, times=1_000_000)])


@dataclass(frozen=True)
class Harness:
    """What all the cases of one check share."""

    client: Client
    network: Network
    adapter: Adapter
    scheduler: Scheduler
    timing: Timing


@dataclass
class Task:
    """One start of the adapter."""

    route: Route
    siblings: list[Trace]
    process: Started
    timing: Timing
    is_judged: bool = True

    @property
    def trace(self) -> Trace:
        return self.route.trace


def play(harness: Harness, name: str, profile: Profile, scenario: SenderScenario) -> Result:
    with ExitStack() as stack:
        case = OpenCase(harness, name, profile, scenario, stack)
        case.play()
        # Judge before the adapters are ended, because a sender may still send as it shuts down.
        shown, result = case.result()
    result.output = shown.process.stdout.last_lines(*shown.trace.service_tokens)
    return result


class OpenCase:
    """The runs and the adapters of one case. They last until `stack` is closed."""

    def __init__(
        self,
        harness: Harness,
        name: str,
        profile: Profile,
        scenario: SenderScenario,
        stack: ExitStack,
    ) -> None:
        self._harness, self._name, self._profile, self._scenario = harness, name, profile, scenario
        self._stack = stack
        self._changed = threading.Event()
        self._tasks: list[Task] = []
        self._adapters: list[ExitStack] = []
        stack.callback(self._end_adapters)

    def _end_adapters(self) -> None:
        """Each may take seconds to end, so they are ended side by side."""
        with ThreadPoolExecutor(2 * CROWD) as pool:
            list(pool.map(ExitStack.close, self._adapters))

    def play(self) -> None:
        scenario, timing, network = self._scenario, self._harness.timing, self._harness.network
        is_plain = not (scenario.faults or scenario.network or scenario.other_tasks)
        port = network.shared_port if is_plain else network.new_port()
        # Other tasks only set the scene, and may have to wait behind the trouble of some case.
        patient = replace(timing, settle=timing.settle and timing.retry)

        if scenario.other_tasks == "earlier":
            earlier = self._start(_FAILS, port, patient)
            if not self._await_all(earlier):
                return
        if scenario.has_a_crowd and not self._start_crowd(port, patient):
            return
        task = self._start(scenario, port, timing)
        others = []
        if scenario.other_tasks == "meanwhile" and self._await_first_attempt(task):
            others = [self._start(story, port, patient) for story in (_SUCCEEDS, _FAILS)]
        if all([self._await_all(each) for each in (task, *others)]):
            self._watch_for_a_wrong_notice(task)

    def _start_crowd(self, own_port: Port, timing: Timing) -> bool:
        """Leave many notices waiting for a receiver of their own. False if none is ever sent."""
        port, is_mute = self._harness.network.new_port(), self._scenario.other_tasks == "mute"
        story = _FAILS if is_mute else _FAILS_INTO_AN_OUTAGE
        first = self._start(story, port, timing, is_mute=is_mute)
        if not self._await_first_attempt(first):
            return False
        first.is_judged = False
        for number in range(2, CROWD + 1):
            # The 503s have shown that the notices are being tried. Now connections fail too.
            if number == CROWD and not is_mute:
                first.route.refuse_connections(_UNTIL_THE_CASE_ENDS)
            task = self._start(story, port, timing, is_mute=is_mute)
            task.is_judged = False
            self._await_hand_over(task)
        # When a later task has run, the crowd has left the platform's job queue. From then on,
        # only its notices can hold up the case's own.
        last = self._start(_SUCCEEDS, own_port, self._harness.timing)
        last.is_judged = False
        self._wait(
            "a callback",
            lambda: last.process.code or not last.trace.unposted,
            lambda: self._deadline(last),
        )
        return True

    def _start(
        self, scenario: SenderScenario, port: Port, timing: Timing, *, is_mute: bool = False
    ) -> Task:
        client, network = self._harness.client, self._harness.network
        self._harness.scheduler.jobs.take()
        script = prepare(client, self._name, scenario, self._profile)
        runs = [(scenario, script.task, script.caller)]
        runs += [
            (_SIBLING, step.task, step.caller) for step in script.story if step.task and step.caller
        ]
        routes = []
        for story, ids, caller in runs:
            for callback, url in caller.callbacks.items():
                url = network.address.url(port) + url.removeprefix(client.url)
                caller.callbacks[callback] = (
                    with_query(url, QUERY) if story.network == "query" else url
                )
            shared_url = network.address.url(network.shared_port)
            caller.control_url = f"{shared_url}/_control/runs/{caller.caller_run_id}"
            trace = Trace(
                scenario=story,
                profile=self._profile,
                task=ids,
                caller=caller,
                service_token=script.service_token or "",
            )
            troubles = Troubles(trace, timing.outage, is_mute=is_mute)
            keeps_alive = self._scenario.network == "stale-connection"
            routes.append(Route(trace, port, troubles, self._changed, keeps_alive))
            self._stack.enter_context(network.routing(routes[-1]))
        if scenario.network == "refused-at-first":
            routes[0].refuse_connections(timing.outage)

        start = self._harness.adapter.start(
            jsontext.dumps(script).encode(), on_exit=self._changed.set
        )
        self._adapters.append(ExitStack())
        process = self._adapters[-1].enter_context(start)
        self._tasks.append(Task(routes[0], [route.trace for route in routes[1:]], process, timing))
        return self._tasks[-1]

    def _wait(self, what: str, is_over: Callable[[], object], until: Callable[[], float]) -> None:
        with progress.waiting_for(what):
            while not self._harness.adapter.is_stopped:
                self._changed.clear()
                if is_over() or (left := until() - time.monotonic()) <= 0:
                    return
                self._changed.wait(min(left, _TICK_SECONDS))

    def _deadline(self, task: Task) -> float:
        exited_at = task.process.exited_at
        ends = exited_at or task.process.started_at + self._harness.adapter.timeout
        return deadlines.deadline(task.trace, task.timing, ends, has_exited=bool(exited_at))

    def _await_hand_over(self, task: Task) -> None:
        self._wait(
            "an adapter",
            lambda: task.process.exited_at or task.trace.notices,
            lambda: task.process.started_at + _HAND_OVER_SECONDS,
        )

    def _await_first_attempt(self, task: Task) -> bool:
        def is_over() -> object:
            self._make_room(task, keeps_job=not task.process.exited_at)
            return task.trace.notices or task.process.code

        self._wait("a notice", is_over, lambda: self._deadline(task))
        return bool(task.trace.notices)

    def _await_all(self, task: Task) -> bool:
        """Wait for all that is due, and for the adapter's exit. False if something did not come."""
        trace, process, timeout = task.trace, task.process, self._harness.adapter.timeout

        def has_all() -> object:
            self._make_room(task)
            return process.code or not deadlines.is_anything_due(trace)

        def has_exited() -> object:
            self._make_room(task)
            return process.exited_at

        what = "a retry" if trace.scenario.fails_an_attempt else "a callback"
        self._wait(what, has_all, lambda: self._deadline(task))
        if not deadlines.is_anything_due(trace) and trace.expect.notice != "abandoned":
            # The time that our own trouble took does not count against the adapter.
            since = time.monotonic() if deadlines.trouble_ends(trace) else process.started_at
            self._wait("an adapter", has_exited, lambda: since + timeout)
        self._await_replies(trace)
        return process.code == 0 and not deadlines.is_anything_due(trace)

    def _await_replies(self, trace: Trace) -> None:
        until = time.monotonic() + _REPLY_SECONDS
        self._wait(
            "the receivers",
            lambda: all(r.ended or r.trouble == UNANSWERED.words for r in trace.requests),
            lambda: until,
        )

    def _make_room(self, task: Task, *, keeps_job: bool = False) -> None:
        """Let other cases start, as soon as this one is only waiting."""
        scheduler, trace = self._harness.scheduler, task.trace
        # With one job, the adapter never runs beside itself.
        only_waits = scheduler.jobs.count > 1 and deadlines.trouble_ends(trace)
        if (task.process.exited_at or only_waits) and not keeps_job:
            scheduler.jobs.leave()
        if trace.notices or trace.outage_ends or not deadlines.is_anything_due(trace):
            scheduler.backlog.leave()

    def _watch_for_a_wrong_notice(self, task: Task) -> None:
        traces = [task.trace, *task.siblings]
        seconds = max(deadlines.quiet_seconds(trace, task.timing) for trace in traces)
        until = time.monotonic() + seconds
        self._wait(
            f"{seconds:g} s without a wrong notice",
            lambda: any(
                each.applied for t in traces if t.expect.notice == "none" for each in t.notices
            ),
            lambda: until,
        )

    def result(self) -> tuple[Task, Result]:
        """The result, and the task whose adapter's output goes with it."""
        for task in self._tasks:
            if no_verdict := self._without_verdict(task):
                no_verdict.timeline = task.trace.timeline()
                return task, no_verdict

        result, judged = Result(), [task for task in self._tasks if task.is_judged]
        for task in judged:
            for trace in map(self._final, [task.trace, *task.siblings]):
                findings, timeline = rules.judge(trace, task.timing), trace.timeline()
                if trace.scenario is not self._scenario:
                    whose = f"For {trace.scenario.title}: "
                    findings = [each._replace(happened=whose + each.happened) for each in findings]
                    timeline = [whose + line for line in timeline]
                result.findings += findings
                result.checked |= rules.checked(trace)
                result.timeline += timeline
        requests = [each for task in judged for each in task.trace.requests]
        if result.findings and any(each.met_our_own_error for each in requests):
            why = "the check's own receivers were too slow to answer. Use a less busy machine."
            result = Result(error=why, timeline=result.timeline)
        own = (task for task in judged if task.trace.scenario is self._scenario)
        return next(own, judged[0]), result

    def _without_verdict(self, task: Task) -> Result | None:
        code, trace = task.process.code, task.trace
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
        # An adapter may stay until its notice is delivered, so it can outlast the case's trouble.
        met_trouble = deadlines.trouble_ends(trace) or trace.scenario.has_a_crowd
        is_held_up = met_trouble and deadlines.is_anything_due(trace)
        may_run = is_held_up or trace.expect.notice == "abandoned" or not task.is_judged
        if code is None and not may_run:
            return Result(
                error=f"the adapter was still running after {self._harness.adapter.timeout:g} s, "
                "and its process group was ended. If it is only slow, raise --timeout."
            )
        return None

    def _final(self, live: Trace) -> Trace:
        """A copy that no later request can change, with what the receiver says of the run."""
        trace = replace(live, requests=[copy.copy(each) for each in live.requests])
        for request in trace.requests:
            request.ended = request.ended or time.monotonic()
        for event in self._harness.client.events(trace.caller.caller_run_id):
            trace.status = event.status_after
            trace.closed_by = event.callback if event.effect == "closed" else trace.closed_by
            trace.warnings = [*trace.warnings, *event.warnings]
        return trace
