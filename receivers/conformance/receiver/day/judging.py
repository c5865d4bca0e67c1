"""What only a busy day can show, as pure functions of its history.

Each callback is also judged as in any other case.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from receivers.conformance.receiver import judging
from receivers.conformance.receiver.day.history import Day, DayRun, Entry
from receivers.conformance.receiver.requests import marks
from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.receiver.trace import GONE, Exchange, Snapshot
from receivers.conformance.results import Finding
from receivers.contract.receiver_rules import ASSUMED

_CRASH = ASSUMED["kept-after-crash"]


class Breach(NamedTuple):
    finding: Finding
    run: DayRun
    entry: Entry
    confused_with: DayRun | None


def judge(day: Day, tokens: Collection[str]) -> list[Breach]:
    """Every breach, the earliest first."""
    senders = {
        mark: run
        for run in day.runs
        for entry in run.entries
        for mark in marks([each.request.body for each in entry.deliveries])
    }
    breaches = []
    for run in day.runs:
        for entry in run.entries:
            if run.excused_from is not None and entry.round >= run.excused_from:
                break
            findings = list(_of_entry(day, run, entry, tokens))
            new = judging.stored_marks(entry.now) - judging.stored_marks(entry.before)
            stranger = next(
                (senders[m] for m in sorted(new) if senders.get(m, run) is not run), None
            )
            if stranger:
                happened = f"It stores text that was sent to {stranger}."
                findings.insert(0, Finding("other-run", ASSUMED["other-runs"], happened, "wrong"))
            other = stranger or entry.lender or _borrower(day, run, entry)
            breaches += [Breach(finding, run, entry, other) for finding in findings]
    return sorted(breaches, key=lambda each: each.entry.round)


def _borrower(day: Day, lender: DayRun, entry: Entry) -> DayRun | None:
    """A run whose callback carried this run's token or id in this round."""
    for run in day.runs:
        if any(each.lender is lender and each.round == entry.round for each in run.entries):
            return run
    return None


def _of_entry(day: Day, run: DayRun, entry: Entry, tokens: Collection[str]) -> Iterator[Finding]:
    before = _with_late_updates(run, entry)
    if not entry.exchange:
        yield from _of_idle_run(run, entry, before)
        return
    exchange = replace(entry.exchange, before=before)
    findings = judging.of_exchange(day.profile, run.opened, exchange, tokens)
    if entry.restart:
        yield from _of_crash(day, exchange, findings)
        return
    yield from findings
    step = exchange.step
    if _is_update_dropped(run, entry):
        happened = f"{step} was accepted, but unlike an earlier update it left no record."
        yield Finding("update", step.state_clause, happened, "lost")
    if _is_result_dropped(day, run, exchange):
        kept = judging.shown(entry.now.fields.get("result"))
        happened = f"{step} closed the run, but its body was not kept. `result` is {kept}."
        yield Finding("result", step.state_clause, happened, "lost")


def _is_result_dropped(day: Day, run: DayRun, exchange: Exchange) -> bool:
    """True if the run keeps an update in its place, or nothing although other runs keep theirs."""
    if not _delivers_result(exchange):
        return False
    if not exchange.now.fields.get("result"):
        others = (entry.exchange for each in day.runs for entry in each.entries)
        return any(
            each and _delivers_result(each) and each.now.fields.get("result") for each in others
        )
    has_marks = judging.stored_marks(exchange.now) and marks(exchange.delivery.request.body)
    return bool(has_marks) and _holds_only_updates(run, exchange.now)


def _delivers_result(exchange: Exchange) -> bool:
    step, is_done = exchange.step, exchange.now.common_status == "done"
    return step.closes and step.role == "result" and is_done and not exchange.is_race


def _holds_only_updates(run: DayRun, now: Snapshot) -> bool:
    updates = [each.request.body for each in run.accepted() if each.step.role == "update"]
    return bool(updates) and judging.stored_marks(now) <= marks(updates)


def _with_late_updates(run: DayRun, entry: Entry) -> Snapshot:
    """The run before this round, with what an earlier update may have stored only since then."""
    before, now = entry.before, entry.now
    earlier = replace(run, entries=[each for each in run.entries if each.round < entry.round])
    is_update = entry.exchange and entry.exchange.step.moves_run
    is_open = before.common_status == now.common_status == "open"
    may_be_forgotten = entry.restart and before.fields.get("result")
    if is_update or may_be_forgotten or not is_open or not _holds_only_updates(earlier, now):
        return before
    stored = {name: now.fields.get(name) for name in ("result", "diagnostics")}
    return now._replace(fields={**before.fields, **stored})


def _of_idle_run(run: DayRun, entry: Entry, before: Snapshot) -> Iterator[Finding]:
    now, changed = entry.now, judging.changes(before, entry.now)
    if entry.restart:
        distinct = {(each.step.callback, each.request.data) for each in run.accepted()}
        # A refused callback may have been counted too, and need not be kept.
        due = min(before.number("events") or 0, len(distinct))
        if (events := now.number("events")) is not None and events < due:
            changed["events"] = f"events from {before.number('events')} to {events}"
        if entry.before.status == "partial" and now.status == "running":
            changed["status"] = 'the status from "partial" to "running"'
    for name, change in list(changed.items())[:1]:
        if not entry.restart:
            happened = f"It got no callback, but another run's changed {change}."
            yield Finding("other-run", ASSUMED["other-runs"], happened, "wrong")
        elif now.is_closed and not before.is_closed:
            yield Finding(name, _CRASH, f"The restart changed {change}.", "wrong")
        else:
            yield Finding(name, _CRASH, f"The restart changed {change}.", "lost")


def _of_crash(day: Day, exchange: Exchange, findings: list[Finding]) -> Iterator[Finding]:
    """A callback that was sent while --restart ran. Only what it did to the run counts."""
    step, delivery = exchange.step, exchange.delivery
    harmful = [each for each in findings if each.harm]
    if exchange.now is GONE:
        yield Finding("run-status", _CRASH, "After the restart, the run is gone.", "lost")
        return
    for finding in harmful:
        is_from_crash = finding.harm == "lost" or finding.check == "closings"
        yield finding._replace(clause=_CRASH) if is_from_crash else finding
    if not harmful and kind_of(step) in day.never_shown and (missing := _missing(day, exchange)):
        happened = (
            f"{step} got {delivery.got}, but only a part of it was kept. "
            f"It has no effect on: {', '.join(sorted(missing))}."
        )
        yield Finding("partly-kept", _CRASH, happened, "lost")


def kind_of(step: ResolvedStep) -> tuple[str, bool]:
    """Callbacks of one kind should fill the same fields of a run."""
    return step.callback, bool(step.written.omit)


def _missing(day: Day, exchange: Exchange) -> set[str]:
    lacking = day.never_shown.get(kind_of(exchange.step), set())
    return judging.awaited(exchange, exchange.now) - lacking


def _is_update_dropped(run: DayRun, entry: Entry) -> bool:
    """True if this receiver counts updates, and a new one has changed nothing."""

    def is_new_update(each: Entry) -> bool:
        sent = each.exchange
        is_new = sent and sent.delivery.is_accepted and not (sent.is_repeat or sent.is_race)
        return bool(sent and is_new and sent.step.moves_run and not sent.step.closes)

    was_counted = any(
        (each.now.number("events") or 0) > (each.before.number("events") or 0)
        for each in run.entries
        if each.round < entry.round and is_new_update(each)
    )
    return was_counted and is_new_update(entry) and entry.now == entry.before


def is_pending(day: Day, run: DayRun, entry: Entry) -> bool:
    """True while the run does not show everything that its callbacks must do."""
    if not (exchange := entry.exchange):
        return False
    if not exchange.is_race:
        return bool(_missing(day, exchange)) or _is_update_dropped(run, entry)
    # Any of the closing callbacks may win.
    closers = [each for each in exchange.deliveries if each.step.closes and each.is_accepted]
    missing = [_missing(day, replace(exchange, deliveries=[each])) for each in closers]
    are_recorded = not any("events" in each for each in day.never_shown.values())
    return bool(missing and all(missing)) or (
        are_recorded and judging.are_losers_unrecorded(exchange)
    )
