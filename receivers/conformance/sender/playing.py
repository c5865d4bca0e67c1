"""Play one listed case: its task, and any other tasks that its scenario asks for."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from msgspec import structs

from receivers.conformance.results import Result
from receivers.conformance.sender import rules
from receivers.conformance.sender.scenario import ScenarioEvent, SenderScenario
from receivers.conformance.sender.tasks import (
    COMPLETES,
    Harness,
    OpenTasks,
    Task,
    TaskSetup,
    unless_our_own_error,
)
from receivers.contract.profile import Profile
from receivers.control.api import Fault

# How many notices wait for the other receiver of an isolation case. They fill a small worker pool.
# An unanswered attempt frees its worker when it times out, so more of those are needed.
WAITING_NOTICES = {"down": 8, "mute": 16}
_UNTIL_THE_CASE_ENDS = 86_400

# The stories of a case's other tasks.
_SUCCEEDS = SenderScenario(
    "another task", [ScenarioEvent("agent.callback", role="result"), *COMPLETES]
)
_FAILS = SenderScenario("another task", [ScenarioEvent("job.failed", exit_code=137)])
_FAILS_INTO_AN_OUTAGE = structs.replace(_FAILS, faults=[Fault(status=503, times=1_000_000)])


def play(harness: Harness, name: str, profile: Profile, scenario: SenderScenario) -> Result:
    is_plain = not (scenario.faults or scenario.network or scenario.other_tasks)
    port = harness.network.shared_port if is_plain else harness.network.new_port()
    own = TaskSetup(scenario, profile, port, keeps_alive=scenario.network == "stale-connection")
    with OpenTasks(harness, name) as tasks:
        _play(harness, tasks, own)
        shown, result = _result(tasks.started, scenario)
    result.output = shown.output()
    return result


def _play(harness: Harness, tasks: OpenTasks, own: TaskSetup) -> None:
    scenario = own.scenario
    failing = replace(own, scenario=_FAILS, may_queue=True)
    if scenario.other_tasks == "earlier" and not tasks.start(failing).await_all():
        return
    if scenario.tests_isolation and not _leave_notices_waiting(harness, tasks, own):
        return
    task, others = tasks.start(own), []
    if scenario.other_tasks == "meanwhile" and task.await_first_attempt():
        others = [tasks.start(replace(failing, scenario=each)) for each in (_SUCCEEDS, _FAILS)]
    if all([each.await_all() for each in (task, *others)]):
        task.watch_for_a_wrong_notice()


def _leave_notices_waiting(harness: Harness, tasks: OpenTasks, own: TaskSetup) -> bool:
    """Start many tasks for a second receiver that takes none. False if nothing is ever sent."""
    is_down = own.scenario.other_tasks == "down"
    count = WAITING_NOTICES["down" if is_down else "mute"]
    waiting = TaskSetup(
        _FAILS_INTO_AN_OUTAGE if is_down else _FAILS,
        own.profile,
        harness.network.new_port(),
        may_queue=True,
        is_unresponsive=not is_down,
    )
    first = tasks.start(waiting)
    if not first.await_first_attempt():
        return False
    _hand_over(harness, tasks, [waiting] * (count - 2))
    # The 503s have shown that the notices are being tried. Now connections fail too.
    if is_down:
        first.routes[0].refuse_connections(_UNTIL_THE_CASE_ENDS)
    _hand_over(harness, tasks, [waiting])
    # When a later task has run, those tasks have left the platform's job queue. From then on,
    # only their notices can hold up the case's own.
    tasks.start(replace(own, scenario=_SUCCEEDS)).await_agent_callbacks()
    for task in tasks.started:
        task.is_judged = False
    return True


def _hand_over(harness: Harness, tasks: OpenTasks, setups: list[TaskSetup]) -> None:
    """Start these tasks, as many at once as --jobs allows."""
    jobs = harness.scheduler.jobs

    def hand_over(setup: TaskSetup) -> None:
        try:
            tasks.start(setup).await_hand_over()
        finally:
            jobs.leave(threading.current_thread())

    jobs.leave(threading.current_thread())
    with ThreadPoolExecutor(jobs.count) as pool:
        list(pool.map(hand_over, setups))


def _result(tasks: list[Task], scenario: SenderScenario) -> tuple[Task, Result]:
    """The result, and the task whose adapter's output goes with it."""
    for task in tasks:
        if no_verdict := task.without_verdict():
            no_verdict.timeline = task.trace.timeline()
            return task, no_verdict

    result, judged = Result(), [task for task in tasks if task.is_judged]
    traces = [trace for task in judged for trace in task.final_traces()]
    for trace in traces:
        whose = "" if trace.scenario is scenario else f"For {trace.scenario.title}: "
        findings = rules.judge(trace, judged[0].harness.timing)
        result.findings += [each._replace(happened=whose + each.happened) for each in findings]
        result.checked |= rules.checked(trace)
        result.timeline += [whose + line for line in trace.timeline()]
    own = (task for task in judged if task.trace.scenario is scenario)
    return next(own, judged[0]), unless_our_own_error(result, traces)
