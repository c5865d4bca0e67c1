"""Play a busy day against the receiver, round by round."""

import time
from collections.abc import Sequence
from itertools import count

from receivers.conformance.progress import waiting_for
from receivers.conformance.receiver import requests, steps
from receivers.conformance.receiver.day import drawing, judging, report, sending
from receivers.conformance.receiver.day.drawing import Dealer, Drawn
from receivers.conformance.receiver.day.history import Day, DayRun, Entry
from receivers.conformance.receiver.day.sending import CrashTime, Outgoing
from receivers.conformance.receiver.judging import awaited, did_not_move
from receivers.conformance.receiver.playing import must_be_open
from receivers.conformance.receiver.scenario import CallbackStep
from receivers.conformance.receiver.subject import BETWEEN_READS, Subject
from receivers.conformance.receiver.trace import Exchange, Snapshot
from receivers.conformance.results import Result
from receivers.contract.rules import INITIAL_STATUS, Status

CRASHES = 4  # For each --restart command.
RUNS_IN_A_CRASH = 34
_FIRST_MARK = 1000  # With four digits, no mark looks like a shortened form of another.


def play(receiver: Subject, seed: int) -> Result:
    return report.result_of(DayPlayer(receiver, seed).play(), receiver.control.secrets)


class DayPlayer:
    def __init__(self, receiver: Subject, seed: int) -> None:
        self._receiver, self._seed = receiver, seed
        self._day = Day(receiver.profile)
        self._round = 0
        self._marks = count(_FIRST_MARK)
        self._bodies: dict[tuple[DayRun, str], dict[str, object]] = {}  # The last correct ones.
        self._shared_callbacks: set[str] = set()  # Those for which runs have the same URL.

    def play(self) -> Day:
        runs = self._open_runs(drawing.RUNS)
        dealer = self._dealer(runs)
        for number in range(1, drawing.ROUNDS + 1):
            self._play_round(dealer.ordinary_round(runs, number), runs)
        self._read_at_deadline()
        commands = self._receiver.restart_commands
        if commands and all(self._play_crashes(dealer, command) for command in commands):
            self._play_round(dealer.round_after_crashes(self._day.runs), self._day.runs)
            self._read_at_deadline()
        return self._day

    def _open_runs(self, how_many: int) -> list[DayRun]:
        receiver, runs = self._receiver, self._day.runs
        opened = [receiver.create() for _ in range(how_many)]
        # They are read only now, since creating one run may change another.
        for each in opened:
            runs.append(DayRun(len(runs) + 1, each, receiver.read(each)))
            must_be_open(runs[-1].now)
        return runs[-how_many:]

    def _dealer(self, runs: Sequence[DayRun]) -> Dealer:
        """Other cases report the callbacks that this receiver cannot be sent."""
        receiver, roles = self._receiver, {}
        for callback, role in receiver.profile.roles.items():
            if not receiver.has_url_for(callback):
                continue
            if role == "notice" or not receiver.business_body(callback).refusal:
                roles[role] = callback
                if len({run.opened.callbacks.get(callback) for run in runs}) < len(runs):
                    self._shared_callbacks.add(callback)
        with_run_id = [
            role for role, name in roles.items() if role == "notice" or receiver.takes_run_id(name)
        ]
        return Dealer(self._seed, roles, with_run_id, shares_urls=bool(self._shared_callbacks))

    def _play_round(self, drawn: Sequence[Drawn], watched: Sequence[DayRun]) -> None:
        outgoing = {each.run: self._outgoing(each) for each in drawn}
        batches = {
            (run, index): [callback]
            for run, callbacks in outgoing.items()
            for index, callback in enumerate(callbacks)
        }
        for each in drawn:
            if each.lender and each.follows_lender:
                batches[each.lender, 0] += batches.pop((each.run, 0))
        sending.send_together(self._receiver, list(batches.values()))
        self._record(drawn, outgoing, watched)

    def _play_crashes(self, dealer: Dealer, command: str) -> bool:
        """False if a callback was lost. Each later round would wait long, and show the same."""
        crash: CrashTime | None = None
        for _ in range(CRASHES):
            runs = self._open_runs(RUNS_IN_A_CRASH)
            drawn = dealer.crash_round(runs)
            outgoing = {each.run: self._outgoing(each) for each in drawn}
            callbacks = [each for its in outgoing.values() for each in its]
            crash = sending.send_during_restart(self._receiver, command, callbacks, crash)
            self._record(drawn, outgoing, runs, command)
            exchanges = [run.entries[-1].exchange for run in runs]
            if is_lost := any(each and did_not_move(each) for each in exchanges):
                break
        self._record([], {}, self._day.runs, command)
        return not is_lost

    def _outgoing(self, drawn: Drawn) -> list[Outgoing]:
        return [self._build(drawn, written) for written in drawn.written]

    def _build(self, drawn: Drawn, written: CallbackStep) -> Outgoing:
        receiver, run, lender = self._receiver, drawn.run, drawn.lender
        common = run.now.common_status
        status: Status = common if common == "done" or common == "failed" else INITIAL_STATUS
        step = steps.resolve(written, receiver.profile, status)
        # --config may select this callback by a field that the drawn step changes.
        step = step or steps.resolve(CallbackStep(role=written.role), receiver.profile, status)
        assert step
        if not (written.repeat and (body := self._bodies.get((run, step.callback)))):
            body = requests.sample(receiver.profile, step.callback, run.opened)
            where, number = receiver.places_to_vary(step.callback), len(run.entries) + 1
            body = requests.varied(body, number, where, written.text, next(self._marks))
        if not step.is_refusal:
            self._bodies[run, step.callback] = body
        url = receiver.url_of(run.opened, step.callback)
        other = lender.opened if lender else None
        return Outgoing(step, requests.build(step, url, body, run.opened, other))

    def _record(
        self,
        drawn: Sequence[Drawn],
        outgoing: dict[DayRun, list[Outgoing]],
        watched: Sequence[DayRun],
        restart: str | None = None,
    ) -> None:
        """Read the runs after a round. Those that got a callback are given time to show it."""
        self._round += 1
        lenders = {each.run: each.lender for each in drawn}
        for run, callbacks in outgoing.items():
            entry = Entry(self._round, run.now, [], lender=lenders[run], restart=restart)
            entry.exchange = self._exchange(run, callbacks, entry.reads)
            run.entries.append(entry)
        self._await_effects(list(outgoing))
        for run in outgoing:
            self._learn_from(run, run.entries[-1])
        for run in (each for each in watched if each not in outgoing):
            if not run.is_retired:
                run.entries.append(Entry(self._round, run.now, [], restart=restart))
            elif self._receiver.has_restarted:
                continue
            # What a retired run shows later still belongs to its last callback.
            run.entries[-1].reads.append(self._receiver.read(run.opened))
            run.is_retired |= run.now.common_status is None

    def _exchange(
        self, run: DayRun, callbacks: Sequence[Outgoing], reads: list[Snapshot]
    ) -> Exchange:
        deliveries = [each.delivery._replace(may_retry=True) for each in callbacks if each.delivery]
        exchange = Exchange(deliveries, run.now, reads)
        step, request = exchange.step, exchange.delivery.request
        exchange.shares_url = step.callback in self._shared_callbacks
        # A business body with nothing that may vary is always a repeat.
        exchange.is_repeat = step.written.repeat or any(
            each.step.callback == step.callback
            and each.request.body | {"run_id": None} == request.body | {"run_id": None}
            for entry in run.entries
            for each in entry.deliveries
        )
        return exchange

    def _await_effects(self, runs: Sequence[DayRun]) -> None:
        """A receiver may work through a queue, so the deadline starts anew with each effect."""
        receiver = self._receiver
        deadline = time.monotonic() + receiver.patience
        with waiting_for(f"a change that is due within {receiver.patience:g} s"):
            while True:
                asked = time.monotonic()
                for run in runs:
                    run.entries[-1].reads.append(receiver.read(run.opened))
                left = [run for run in runs if judging.is_pending(self._day, run, run.entries[-1])]
                if len(left) < len(runs):
                    deadline = time.monotonic() + receiver.patience
                if not left or asked >= deadline:
                    return
                runs = left
                time.sleep(BETWEEN_READS)  # Another case's callback would queue behind ours.

    def _learn_from(self, run: DayRun, entry: Entry) -> None:
        assert entry.exchange
        exchange, step = entry.exchange, entry.exchange.step
        # If a wrong callback was let in, its effect may still be on its way.
        was_let_in = step.is_refusal and exchange.delivery.is_accepted
        is_off = exchange.is_race and step.closes and not entry.now.is_closed
        run.is_retired = (
            (was_let_in and step.before == "open")
            or did_not_move(exchange)
            or is_off
            or entry.now.common_status is None
        )
        if was_let_in and entry.lender and step.written.token == "other-run":
            entry.lender.excused_from = entry.lender.excused_from or self._round
        if not (entry.restart or exchange.is_race or step.is_refusal or run.is_retired):
            lacking = self._day.never_shown.setdefault(judging.kind_of(step), set())
            lacking |= awaited(exchange, entry.now)

    def _read_at_deadline(self) -> None:
        """Read every run once more, so that a wrong change that comes late is seen too."""
        if settle := self._receiver.settle:
            with waiting_for(f"any late change within {settle:g} s"):
                self._receiver.scheduler.sleep(settle)
            self._record([], {}, self._day.runs)
