"""Choose each round's callbacks. Nothing here does I/O.

Callbacks are dealt from shuffled lists, so that a day with any seed has every kind of them. The
seed decides which run gets which, in what order, and whose token or id it borrows.
"""

from collections.abc import Collection, Iterator, Sequence
from random import Random
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import structs

from receivers.conformance.receiver.day.history import DayRun
from receivers.conformance.receiver.scenario import CallbackStep
from receivers.contract.rules import DIAGNOSTIC_FIELDS, Role

RUNS = 40
ROUNDS = 4

Item = TypeVar("Item")
# Whose token or id is borrowed. A "used" token has been accepted before. A "just used" one is
# accepted in this round, in the request before this one on the same connection.
Lender = Literal["open", "closed", "used", "just used"]


class Card(NamedTuple):
    """One callback, several at once, or none."""

    written: Sequence[CallbackStep] = ()
    lender: Lender | None = None


class Drawn(NamedTuple):
    run: DayRun
    written: Sequence[CallbackStep]
    lender: DayRun | None = None
    follows_lender: bool = False


def _one(role: Role, lender: Lender | None = None, **keys: Any) -> Card:
    return Card([CallbackStep(role=role, **keys)], lender)


def _at_once(*roles: Role) -> Card:
    return Card([CallbackStep(role=role) for role in roles])


_BUSINESS: tuple[Role, ...] = ("update", "result", "failed")
_ROLES: tuple[Role, ...] = (*_BUSINESS, "notice")
_LENDERS: tuple[Lender, ...] = ("open", "closed", "used", "just used")
_CANCELLED = {"state": "cancelled", "terminal_event_type": "transition.cancel"}
_WHOLE_NOTICE = {"task_id": "other-run", "caller_run_id": "other-run", "http_status": "4xx"}
# The long texts start at different offsets, so that a cut at any length splits a character.
_SUMMARIES = [
    *(" " * offset + "💥" * 16_000 for offset in (1, 2)),
    *(" " * offset + "任务失败" * 5_000 for offset in (1, 2, 3)),
    ' in {"state": "done", "task_id": "", "callback_kind": "business_terminal"}',
    " read \0 and \0\0 in 输入",
]

_CLOSING = [
    *(_one("notice", text=text, rule="any-text") for text in _SUMMARIES),
    _one("notice", text=" 失败 💥 café" * 100, escaped=True, rule="any-text"),
    *[_one("notice", text=" 失败 at step 2", send="split", rule="any-framing")] * 2,
    *[_one("result", send="split", rule="any-framing")] * 2,
    *[_one("notice", run_id="shared")] * 2,
    *[_one("notice", omit=["run_id"], rule="optional-fields")] * 2,
    *[_one("notice", omit=list(DIAGNOSTIC_FIELDS), rule="optional-fields")] * 2,
    _one("notice", run_id="retried"),
    _one("notice", body=_CANCELLED),
    _one("notice", "open", run_id="other-run", rule="run-id"),
    _one("notice"),
    _one("result"),
    _one("result", run_id="retried"),
    _one("result", text=" and more" * 2_000, rule="business-body"),
    _one("failed"),
    _one("failed", run_id="retried"),
    _at_once("notice", "result"),
    _at_once("notice", "update"),
    _at_once("failed", "notice", "notice"),
]
_REFUSABLE = [
    *(_one(role, lender, token="other-run") for role in _ROLES for lender in _LENDERS),
    *(_one("notice", lender, task_id="other-run") for lender in _LENDERS),
    _one("notice", "closed", token="other-run", **_WHOLE_NOTICE),
    _one("notice", "open", **_WHOLE_NOTICE),
    *(_one("notice", token=token) for token in ("none", "service", "wildcard", "undefined")),
    *(_one("result", token=token) for token in ("none", "service", "wildcard")),
    *(_one("notice", task_id=task_id) for task_id in ("parent", "job", "wildcard")),
    _one("notice", body={"state": "done"}, rule="state"),
]
_WHILE_OPEN = [
    *_REFUSABLE,
    *[_one("update")] * 6,
    *[_one("update", run_id="retried")] * 6,
    _at_once("update", "update"),
    *[Card()] * 6,
]
_REPEATS = [_one("notice", repeat=True), _one("notice", repeat=True, run_id="retried")]
_LATE = [
    *_REPEATS * 2,
    *(_one(role, run_id=id) for role in _ROLES for id in ("tobatsu", "retried")),
]
_WHILE_CLOSED = [
    *_LATE,
    _one("notice", "open", token="other-run"),
    _one("notice", "open", task_id="other-run"),
    _one("result", token="none"),
    *[Card()] * 6,
]
_PLAIN = [*[_one("notice")] * 3, _one("result"), _one("failed")]
_IN_A_CRASH = [*_PLAIN * 2, _one("update"), _one("notice", token="service")]


class Dealer:
    """`roles` are those that the receiver can be sent, and `run_id_roles` may have a run_id."""

    def __init__(
        self,
        seed: int,
        roles: Collection[Role],
        run_id_roles: Collection[Role],
        *,
        shares_urls: bool,
    ) -> None:
        self._random = Random(seed)
        self._roles, self._run_id_roles, self._shares_urls = roles, run_id_roles, shares_urls
        (
            self._closing,
            self._while_open,
            self._while_closed,
            self._late,
            self._plain,
            self._crash,
        ) = (
            self._endless(list(filter(self._can_be_sent, kinds)))
            for kinds in (_CLOSING, _WHILE_OPEN, _WHILE_CLOSED, _LATE, _PLAIN, _IN_A_CRASH)
        )
        # The round in which each run is closed. A fifth of them stay open, and must not change.
        rounds = self._endless(range(1, ROUNDS + 2))
        self._closed_in = [next(rounds) for _ in range(RUNS)]

    def ordinary_round(self, runs: Sequence[DayRun], number: int) -> list[Drawn]:
        dealt = []
        for run, closed_in in zip(runs, self._closed_in, strict=True):
            if not run.is_retired:
                while_open = self._closing if closed_in == number else self._while_open
                dealt.append((run, next(self._while_closed if run.now.is_closed else while_open)))
        self._random.shuffle(dealt)
        in_use = [run for run, kind in dealt if _is_one_correct_callback(kind)]
        return [drawn for run, kind in dealt if (drawn := self._lend(run, kind, runs, in_use))]

    def crash_round(self, new_runs: Sequence[DayRun]) -> list[Drawn]:
        return [Drawn(run, next(self._crash).written) for run in new_runs]

    def round_after_crashes(self, runs: Sequence[DayRun]) -> list[Drawn]:
        """An open run's token must still work, and a closed run must still know that it is."""
        return [
            Drawn(run, self._fitted(run, next(self._late if run.now.is_closed else self._plain)))
            for run in runs
            if not run.is_retired
        ]

    def _endless(self, items: Sequence[Item]) -> Iterator[Item]:
        while True:
            yield from self._random.sample(items, len(items))

    def _can_be_sent(self, kind: Card) -> bool:
        # At a shared URL, a request with another run's token may be a correct one for that run.
        is_ambiguous = self._shares_urls and any(
            each.caller_run_id != "own"
            or (each.token == "other-run" and (each.role != "notice" or kind.lender != "closed"))
            for each in kind.written
        )
        return not is_ambiguous and all(each.role in self._roles for each in kind.written)

    def _fitted(self, run: DayRun, kind: Card) -> list[CallbackStep]:
        fitted = []
        for written in kind.written:
            if written.repeat and (accepted := run.accepted()):
                keys = {"run_id": "retried"} if written.run_id == "retried" else {}
                written = structs.replace(accepted[-1].step.written, repeat=True, rule=None, **keys)
            if written.role not in self._run_id_roles:
                written = structs.replace(written, run_id="tobatsu")
            fitted.append(written)
        return fitted

    def _lend(
        self, run: DayRun, kind: Card, runs: Sequence[DayRun], in_use: Sequence[DayRun]
    ) -> Drawn | None:
        if not kind.lender:
            return Drawn(run, self._fitted(run, kind)) if kind.written else None
        others = [each for each in runs if each is not run and not each.is_retired]
        used = [each for each in others if each.accepted()]
        fitting = {
            "open": [each for each in others if not each.now.is_closed],
            "closed": [each for each in others if each.now.is_closed],
            "used": [each for each in used if not each.now.is_closed] or used,
            "just used": [each for each in in_use if each is not run],
        }[kind.lender]
        if not fitting:  # In the first round, no run is closed and no token has been used.
            return None
        lender = self._random.choice(fitting)
        return Drawn(run, self._fitted(run, kind), lender, kind.lender == "just used")


def _is_one_correct_callback(kind: Card) -> bool:
    return len(kind.written) == 1 and not kind.lender and kind not in _REFUSABLE
