"""Play a case against the receiver, and record what happens.

There is one deadline: `settle` seconds after its reply, a callback has had all its effects. A step
that has a next one waits up to then for the change that it must make. When the deadline of a case's
last callback has passed, each run is read once more, so a wrong change that comes late is seen too.
"""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from http import HTTPStatus
from itertools import cycle

from receivers.conformance.progress import waiting_for
from receivers.conformance.receiver import judging, report, requests, steps
from receivers.conformance.receiver.control import CaseError
from receivers.conformance.receiver.steps import ResolvedStep, RunScript
from receivers.conformance.receiver.subject import BETWEEN_READS, Subject
from receivers.conformance.receiver.trace import (
    CallbackPost,
    Delivery,
    Exchange,
    OpenedRun,
    RunTrace,
    Snapshot,
    Trace,
)
from receivers.conformance.results import NotChecked, Result
from receivers.contract.rules import PLATFORM_TERMINAL

_ONE_RUN_FOR_A_TASK = NotChecked(
    "A second run of one task",
    "The create call gives no second run with the same task_id and its own URL. That is allowed.",
)

# Without a lock, a run shows the first callback's status and then the second's. That is the only
# sign of a race if the read call returns just `status`, so the rounds vary their timing to show it.
# This is the time from the first callback to the last, as a share of the time that a reply takes.
_SPREADS = (0, 0.7, 0.5, 0.8, 0.6)
# Guesses at when a read call looks at the run, as a share of the time that the call takes. A driver
# that is started for each call spends most of its time starting up.
_LOOKS_AT = (0.95, 0.9, 0.8, 1.0, 0.85, 0.7, 0.5)
_THREADS_READY = 0.005
_BETWEEN_READS_IN_RACE = 0.003


def play(receiver: Subject, scripts: Sequence[RunScript]) -> Result:
    return report.result_of(Player(receiver, scripts).play(), receiver.control.secrets)


class Player:
    """Plays one case."""

    def __init__(self, receiver: Subject, scripts: Sequence[RunScript]) -> None:
        self._receiver, self._scripts = receiver, scripts
        self._trace = Trace(receiver.profile)
        # A restart, or a second run of its task, could disturb the last read of an earlier run. So
        # each step waits instead.
        self._reads_at_the_end = not any(each.restarts or each.reuses_task for each in scripts)
        self._restart_commands = cycle(receiver.restart_commands)
        self._read_seconds = self._reply_seconds = 0.0
        # Of the newest run: how many different bodies it has had, and which each callback had last.
        self._copies = 0
        self._last_copy: dict[str, int] = {}

    def play(self) -> Trace:
        for script in self._scripts:
            if all([self._can_send(step) for step in script.essential_steps()]):  # Note every gap.
                self._play_script(script)
        self._read_at_deadline(self._trace.runs)
        # Where an unusual callback has failed, a plain one shows whether that is the cause.
        failed = [each.step for each in self._trace.exchanges() if judging.did_not_move(each)]
        count = len(self._trace.runs)
        for callback in dict.fromkeys(s.callback for s in failed if s.clause != s.state_clause):
            self._play_script(RunScript([steps.plain(self._receiver.profile, callback)]))
        self._read_at_deadline(self._trace.runs[count:])
        return self._trace

    def _can_send(self, step: ResolvedStep) -> bool:
        """False, with a note that says why, if the receiver cannot take this callback at all."""
        receiver = self._receiver
        if not receiver.has_url_for(step.callback):
            what = f"{receiver.profile.title}'s {step.callback} callback"
            how = "It has no URL of its own here, and we only assume that it has one."
            self._trace.not_checked.append(NotChecked(what, how))
            return False
        if step.written.as_notice:  # Unless this URL serves notices too.
            urls = receiver.spare_run().callbacks
            return urls.get(step.callback) != urls.get(PLATFORM_TERMINAL)
        if step.role == "notice" or step.written.body:
            return True
        if refusal := receiver.business_body(step.callback).refusal:
            self._trace.refused_guesses[step.callback] = refusal
        return not refusal

    def _play_script(self, script: RunScript) -> None:
        steps, racers = (list(filter(self._can_send, s)) for s in (script.steps, script.racers))
        for number in range(script.rounds if len(racers) > 1 else 1):
            if script.separate_runs:
                self._send_to_separate_runs(racers)
                continue
            run = self._take_steps(steps, more_follows=len(racers) > 1)
            if not run or len(racers) < 2:
                return
            race = self._race(run, racers, number)
            if any(each.harm == "wrong" for each in judging.of_race(self._receiver.profile, race)):
                return

    def _take_steps(self, steps: Sequence[ResolvedStep], *, more_follows: bool) -> RunTrace | None:
        """The run after its last step, or None if no run can be brought that far."""
        has_others = any(step.written.needs_other_runs for step in steps)
        opened = None
        if steps and steps[0].written.same_task and self._trace.runs:
            opened = self._receiver.create_for_task_of(self._trace.runs[-1].run)
            if not opened:
                self._trace.not_checked.append(_ONE_RUN_FOR_A_TASK)
                return None
        is_compared = bool(steps) and not steps[0].closes
        run = self._new_run(has_others, opened, is_compared=is_compared)
        for index, step in enumerate(steps):
            is_last = index == len(steps) - 1 and not more_follows
            if self._take(run, step, waits=not (is_last and self._reads_at_the_end)):
                continue
            if step.moves_run or is_last or step.written.restart:
                return None
            # One mistake must not hide the next, so bring a new run to the same point.
            run = self._new_run(has_others)
            if not all(self._take(run, each) for each in steps[:index] if each.moves_run):
                return None
        return run

    def _new_run(
        self, has_others: bool, opened: OpenedRun | None = None, *, is_compared: bool = True
    ) -> RunTrace:
        """A run that is closed at once is not compared with its start, so one read serves all."""
        receiver = self._receiver
        # A step's "other-run" is the first of the other runs. The next two are created just before
        # and just after our own, to catch a receiver that changes a neighbour or the newest run.
        older = [receiver.create() for _ in range(2 if has_others else 0)]
        opened = opened or receiver.create()
        others = [*older, receiver.create()] if has_others else []
        if is_compared or not self._trace.runs:
            began = time.monotonic()
            run = RunTrace(opened, others, receiver.read(opened))
            self._read_seconds = time.monotonic() - began
        else:
            run = RunTrace(opened, others, self._trace.runs[0].when_new)
        must_be_open(run.now)
        self._trace.runs.append(run)
        self._copies, self._last_copy = 0, {}
        return run

    def _request(self, run: RunTrace, step: ResolvedStep, *, first_copy: int = 1) -> CallbackPost:
        """The next request. Copy 1 is the plain sample, and each later one carries its number."""
        receiver, callback = self._receiver, step.callback
        if not (step.written.repeat and callback in self._last_copy):
            self._copies = self._last_copy[callback] = max(self._copies + 1, first_copy)
        body_of = PLATFORM_TERMINAL if step.written.as_notice else callback
        where = receiver.places_to_vary(body_of)
        if not where and step.role == "result":
            how = "In --config, give a result body with text or a number that may vary."
            what = "Whether a late result overwrites the first one"
            self._trace.not_checked.append(NotChecked(what, how))
        body = requests.sample(receiver.profile, body_of, run.run)
        body = requests.varied(body, self._last_copy[callback], where, step.written.text)
        url, other = receiver.url_of(run.run, callback), next(iter(run.others), None)
        request = requests.build(step, url, body, run.run, other)
        receiver.control.secrets.hide(request.token)  # A near miss shows most of the real token.
        return request

    def _take(self, run: RunTrace, step: ResolvedStep, *, waits: bool = True) -> bool:
        """Send a step's callback. False if the run is no longer where the next step needs it."""
        receiver, written = self._receiver, step.written
        others = run.others if written.needs_other_runs else []
        just_read = run.exchanges[-1].others_now if others and run.exchanges else []
        others_before = just_read or list(map(receiver.read, others))
        for _ in range(written.times):
            delivery = receiver.deliver(step, self._request(run, step))
            if delivery.is_accepted == step.is_refusal:
                break
        if written.restart and delivery.is_accepted:
            receiver.restart(next(self._restart_commands))
        first_read = receiver.read(run.run)

        exchange = Exchange([delivery], run.now, [first_read], others_before=others_before)
        urls = (each.callbacks.get(step.callback) for each in (run.run, receiver.spare_run()))
        exchange.shares_url = len(set(urls)) == 1
        exchange.is_repeat = any(
            not each.step.is_refusal and each.delivery.request == delivery.request
            for each in run.exchanges
        )
        run.exchanges.append(exchange)
        if waits:
            self._await_change(run.run, exchange)
        exchange.others_now = list(map(receiver.read, others))
        # If a wrong callback was let in, its effect may still be on its way.
        was_let_in = step.is_refusal and step.before == "open" and delivery.is_accepted
        return exchange.now.common_status == step.after and not was_let_in

    def _await_change(self, run: OpenedRun, exchange: Exchange) -> None:
        receiver, is_after_crash = self._receiver, exchange.step.written.restart
        asked = began = time.monotonic() if is_after_crash else exchange.delivery.ended

        def is_due() -> bool:
            missing = judging.awaited(exchange, exchange.now)
            # Some fields are always null, so only the status is worth the longer wait.
            seconds = receiver.patience if "status" in missing else receiver.settle
            return bool(missing) and asked < began + seconds

        with waiting_for(f"a change that is due within {receiver.settle:g} s"):
            while is_due():
                receiver.scheduler.sleep(BETWEEN_READS)
                asked = time.monotonic()
                exchange.reads.append(receiver.read(run))

    def _read_at_deadline(self, runs: Sequence[RunTrace]) -> None:
        receiver, runs = self._receiver, [run for run in runs if run.exchanges]
        runs = [run for run in runs if not _is_finished_race(run.exchanges[-1])]
        if not (runs and receiver.settle and self._reads_at_the_end):
            return
        replied = max(each.ended for each in runs[-1].exchanges[-1].deliveries)
        with waiting_for(f"any late change within {receiver.settle:g} s"):
            receiver.scheduler.sleep(max(replied + receiver.settle - time.monotonic(), 0))
        for run in runs:
            last = run.exchanges[-1]
            last.reads.append(receiver.read(run.run))
            if last.others_before:
                last.others_now = list(map(receiver.read, run.others))

    def _send_to_separate_runs(self, steps: Sequence[ResolvedStep]) -> None:
        receiver, runs, bodies = self._receiver, [], []
        for number, step in enumerate(steps):
            runs.append(self._new_run(has_others=False, is_compared=not step.closes))
            # With two digits, no copy looks like a shortened form of another.
            bodies.append(self._request(runs[-1], step, first_copy=10 + number))
        with ThreadPoolExecutor(len(steps) or 1) as pool:
            deliveries = list(pool.map(partial(receiver.deliver, in_thread=True), steps, bodies))
        for run, delivery in zip(runs, deliveries, strict=True):
            run.exchanges.append(Exchange([delivery], run.now, [receiver.read(run.run)]))

    def _race(self, run: RunTrace, racers: Sequence[ResolvedStep], number: int) -> Exchange:
        """Send the callbacks at once, and read the run while they are on their way."""
        receiver = self._receiver
        entries = [(step, self._request(run, step, first_copy=2)) for step in racers]
        first = number % len(entries)
        entries = entries[first:] + entries[:first]
        delays = race_delays(len(entries), number, self._reply_seconds, self._read_seconds)
        start, during = time.monotonic() + _THREADS_READY, []

        def send(index: int) -> Delivery:
            time.sleep(max(start + delays[index] - time.monotonic(), 0))
            return receiver.deliver(*entries[index], in_thread=True)

        with ThreadPoolExecutor(len(entries)) as pool:
            futures = [pool.submit(send, index) for index in range(len(entries))]
            while wait(futures, timeout=_BETWEEN_READS_IN_RACE).not_done:
                during.append(receiver.read(run.run))
        deliveries = [future.result() for future in futures]
        if len(set(delays)) == 1:
            self._reply_seconds = max(each.ended - each.started for each in deliveries)
        race = Exchange(deliveries, run.now, [receiver.read(run.run)], during)
        run.exchanges.append(race)
        return race


def _is_finished_race(exchange: Exchange) -> bool:
    """True if each callback is seen to have been handled. Other cases watch for late changes."""
    is_queued = any(each.status == HTTPStatus.ACCEPTED for each in exchange.deliveries)
    is_counted = exchange.now.number("events") is not None
    is_decided = exchange.is_race and exchange.now.is_closed and not exchange.before.is_closed
    return is_decided and is_counted and not (is_queued or judging.are_losers_unrecorded(exchange))


def must_be_open(new_run: Snapshot) -> None:
    if new_run.common_status != "open":
        raise CaseError(
            f"A new run is {judging.status_words(new_run)}, and it should be open. If that is your "
            "name for an open run, map it under `statuses` in --config."
        )


def race_delays(count: int, number: int, reply_seconds: float, read_seconds: float) -> list[float]:
    """When to send each callback of round `number`, in seconds after the first read begins.

    A slow read would look at the run only after every reply. So the callbacks are held back,
    until the read is likely to look between the first reply and the last.
    """
    spread = _SPREADS[number % len(_SPREADS)] * reply_seconds
    looks = _LOOKS_AT[number % len(_LOOKS_AT)] * read_seconds
    held_back = max(looks - reply_seconds - spread / 2, 0)
    return [held_back + spread * index / (count - 1) for index in range(count)]
