"""Take one run through its steps, and note what the receiver did."""

import time
from collections.abc import Hashable, Iterable, Sequence

from receivers.conformance.receiver import coverage, judging, requests, rules
from receivers.conformance.receiver.control import CaseError, OpenedRun, Snapshot
from receivers.conformance.receiver.notes import Notes
from receivers.conformance.receiver.requests import Request
from receivers.conformance.receiver.rules import ASSUMED
from receivers.conformance.receiver.steps import Course, Step
from receivers.conformance.receiver.target import Delivery, Target
from receivers.conformance.results import Finding, NotChecked
from receivers.contract.profile import Profile


class Trial:
    """One new run, and the callbacks that it has had."""

    def __init__(self, target: Target, profile: Profile, notes: Notes, course: Course) -> None:
        self.target, self.profile, self.notes, self._course = target, profile, notes, course
        if notes.result.timeline and course.steps:
            notes.say("On a new run:")
        others = any(step.written.needs_other_runs for step in course.steps)
        # A step's "other-run" is the first of the other runs. The next two are created just before
        # and just after our own, to catch a receiver that changes a neighbour or the newest run.
        older = [target.control.create(profile) for _ in range(2 if others else 0)]
        self.run = target.control.create(profile)
        self._others = [*older, target.control.create(profile)] if others else []
        began = time.monotonic()
        self.now = self.read()
        self.read_seconds = time.monotonic() - began
        self._sent = 0
        self._last: dict[str, int] = {}
        if self.now.standing in ("done", "failed"):
            raise CaseError(f"A new run is already {self.now.standing}.")
        notes.result.checked.add(rules.STATUS.id)
        if self.now.standing is None:
            notes.add([judging.wrong_status("When it is new,", rules.STATUS, self.now, "open")])

    def anew(self) -> "Trial":
        return Trial(self.target, self.profile, self.notes, self._course)

    def read(self, run: OpenedRun | None = None) -> Snapshot:
        return self.target.control.read(self.profile, run or self.run)

    def lacks_url(self, step: Step) -> NotChecked | None:
        """A receiver need not have a URL that we only assume."""
        is_assumed = self.profile.callbacks[step.callback].own_url == "assumed"
        if not is_assumed or self.run.callbacks.get(step.callback):
            return None
        how = "The create call gave no URL for it, and we only assume that it has one."
        return NotChecked(f"{self.profile.title}'s {step.callback} callback", how)

    def can_send(self, step: Step) -> bool:
        """False, with a note that says why, if the receiver cannot take this callback at all."""
        gap = self.lacks_url(step)
        if not gap and step.role != "notice" and not step.written.body:
            refusal = self.target.business_body(self.profile, step.callback, self.run).refusal
            # Our own sample is a guess. A body from --config is one that the receiver must accept.
            if self.profile.callbacks[step.callback].body is None:
                self.notes.result.checked.add("business-body")
                gap = refusal and self._guess_refused(step, refusal)
        if gap:
            self.notes.result.not_checked.append(gap)
        return not gap

    def _guess_refused(self, step: Step, refusal: Delivery) -> NotChecked:
        key = f"[profiles.{self.profile.name}.callbacks.{step.callback}]"
        how = f"In --config, give a `body` that the receiver accepts, under {key}."
        happened = f"The business callback {step.callback} was refused with {refusal.status}. {how}"
        finding = Finding("status-code", ASSUMED["business-body"], happened)
        if self.notes.add([finding]):
            self.notes.say(f"{step.callback}, on a new run: {refusal.got}.")
            self.notes.show(refusal)
        return NotChecked(f"{self.profile.title}'s {step.callback} callback", how)

    def request(self, step: Step, marked: bool = False) -> Request:
        """The next request. A run's first body is the plain sample, unless it must be `marked`."""
        if not (step.written.repeat and step.callback in self._last):
            self._sent = self._last[step.callback] = max(self._sent + 1, 2 if marked else 1)
        where: Iterable[requests.Place] = [("terminal_summary",)]
        if step.role != "notice":
            where = self.target.business_body(self.profile, step.callback, self.run).may_vary
        if not where and step.role == "result":
            how = "In --config, give a result body with text or a number that may vary."
            what = "Whether a late result overwrites the first one"
            self.notes.result.not_checked.append(NotChecked(what, how))
        body = requests.sample(self.profile, step.callback, self.run)
        body = requests.varied(body, self._last[step.callback], list(where))
        url = self.target.url_of(self.run, step.callback)
        request = requests.build(step, url, body, self.run, next(iter(self._others), None))
        self.target.control.tokens.add(request.token)  # A near miss shows most of the real token.
        return request

    def take(self, step: Step) -> bool:
        """Send a step's callback and judge it. False if the run is no longer where it should be."""
        shares_url = step.written.names_other_run and (
            self.run.callbacks.get(step.callback) == self._others[0].callbacks.get(step.callback)
        )
        if shares_url and step.role != "notice":
            return True  # This would be a correct callback for the other run.
        others = [self.read(other) for other in self._others if step.written.needs_other_runs]
        for _ in range(step.written.times):
            request = self.request(step)
            delivery = self.target.deliver(self.profile, request)
            if delivery.is_accepted == step.is_refusal:
                break
        step = judging.fitted(step, request, self.run, shares_url)
        findings = [*judging.of_reply(step, delivery), *self._judge_run(step, delivery)]
        findings += self._judge_others(step, others)
        # If an open run broke this rule too, a warning about closed runs would add nothing.
        if step.clause.id in self.notes.result.broken():
            findings = [each for each in findings if each.clause is not ASSUMED["closed-runs-too"]]

        self.notes.add(findings)
        self.notes.result.checked |= coverage.put_to_the_test(step, self.profile, self.now)
        self.notes.say(f"{step}: {delivery.got}, and the run is {judging.standing(self.now)}.")
        if findings:
            self.notes.show(delivery)
        was_let_in = step.is_refusal and step.before == "open" and delivery.is_accepted
        return self.now.standing == step.after and not was_let_in

    def _judge_run(self, step: Step, delivery: Delivery) -> list[Finding]:
        before = self.now

        def not_yet(now: Snapshot) -> list[Finding]:
            if step.is_refusal or not (delivery.is_accepted or step.moves_run):
                return []
            return list(judging.not_yet(step, self.profile, delivery.request, before, now))

        def missing(now: Snapshot) -> set[Hashable]:
            awaited: set[Hashable] = {(each.clause, each.check) for each in not_yet(now)}
            if step.closes and step.role == "result" and now.fields.get("result", "") is None:
                awaited.add("result")  # If it came later, a late callback would get the blame.
            return awaited if delivery.is_accepted else set()

        self.now, came_late = self.target.settling.read(self.read, missing, delivery.ended)
        findings = [*not_yet(self.now), *judging.overdone(step, delivery, before, self.now)]
        if came_late:
            findings.append(judging.came_late(step.callback))
        if step.closes and self.now.standing == step.after:
            self.notes.result.not_checked += coverage.unseen(self.profile, step.role, self.now)
        return findings

    def _judge_others(self, step: Step, before: Sequence[Snapshot]) -> list[Finding]:
        if not before:
            return []
        self.notes.result.checked.add("other-runs")
        named, *rest = (
            judging.changes(old, self.read(other))
            for old, other in zip(before, self._others, strict=True)
        )
        # If only the run that the callback names has changed, then that name was used to find it.
        was_found = step.written.names_other_run and not any(rest)
        clause = step.clause if was_found else ASSUMED["other-runs"]
        return [
            Finding("other-run", clause, f"On another run, {step} changed {change}.")
            for changes in (named, *rest)
            for change in list(changes.values())[:1]
        ]
