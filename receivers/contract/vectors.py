"""The requests of the test vectors. `export.py` records what `decide` makes of each.

A description says what is sent and never what follows, because a config file can change that.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from receivers.contract import jsontext, samples
from receivers.contract.decision import RunView
from receivers.contract.profile import Profile
from receivers.contract.rules import (
    DIAGNOSTIC_FIELDS,
    MAX_BODY,
    MAX_NESTING,
    MAX_VALUES,
    PLATFORM_TERMINAL,
    PLATFORM_TERMINAL_TYPE,
    REQUIRED_FIELDS,
)

RUN_ID = "gwr_1"
TASK_ID = "6f1c2b9e-4d3a-4c57-9b1e-0a7d5e8f63e5"
TOKEN = "the-token-of-this-run"
FILL = "<fill>"


class Fill(NamedTuple):
    """`FILL` in a body stands for this text, so many times. This keeps a huge body short."""

    text: str
    times: int


@dataclass(frozen=True, kw_only=True)
class Vector:
    """One request to one run. Each method gives a copy that differs in one way."""

    run: RunView | None
    callback: str
    path: str
    headers: Mapping[str, str]
    fields: Mapping[str, Any] = field(default_factory=dict)
    raw: bytes | None = None  # If set, this is sent in place of `fields`.
    fill: Fill | None = None

    @property
    def body(self) -> bytes:
        text = jsontext.dumps(self.fields, ensure_ascii=False)
        return text.encode() if self.raw is None else self.raw

    @property
    def filled_body(self) -> bytes:
        if self.fill is None:
            return self.body
        return self.body.replace(FILL.encode(), self.fill.text.encode() * self.fill.times)

    def with_run(self, **changes: Any) -> Self:
        return replace(self, run=self.run and replace(self.run, **changes))

    def with_header(self, name: str, value: str | None) -> Self:
        headers = {**self.headers, name: value}
        return replace(self, headers={k: v for k, v in headers.items() if v is not None})

    def with_fields(self, **fields: Any) -> Self:
        return replace(self, fields={**self.fields, **fields})

    def without(self, *names: str) -> Self:
        return replace(self, fields={k: v for k, v in self.fields.items() if k not in names})

    def with_body(self, raw: bytes, fill: Fill | None = None) -> Self:
        return replace(self, raw=raw, fill=fill)

    def with_member(self, member: bytes, fill: Fill | None = None) -> Self:
        """Add `"name": value` to the body, for text that a JSON library would not write."""
        return self.with_body(self.body[:-1] + b", " + member + b"}", fill)


Described = Iterator[tuple[str, Vector]]


def vectors(profile: Profile) -> Described:
    notice = _correct(profile, PLATFORM_TERMINAL)
    result = _correct(profile, profile.callback_for("result") or "")
    yield from _state_rules(profile)
    yield from _routes_and_tokens(notice, result)
    yield from _limits(notice)
    yield from _body_text(notice, result)
    yield from _notice_fields(profile, notice)
    yield from _business_fields(profile, result)
    yield from _configured_fields(profile)
    yield from _warnings(notice, result)
    yield from _order_of_rejections(notice, result)


def _correct(profile: Profile, callback: str) -> Vector:
    return Vector(
        run=RunView(id=RUN_ID, status="running", task_id=TASK_ID, token=TOKEN),
        callback=callback,
        path=profile.path(callback, RUN_ID).partition("?")[0],
        headers={
            "Authorization": f"Bearer {TOKEN}",
            "Content-Type": "application/json",
            "User-Agent": "tobatsu",
        },
        fields=samples.body(profile, callback, TASK_ID, RUN_ID),
    )


def _state_rules(profile: Profile) -> Described:
    for status in profile.statuses:
        for callback in profile.callbacks:
            vector = _correct(profile, callback).with_run(status=status)
            yield f"{callback} when the run is {status}", vector


def _routes_and_tokens(notice: Vector, result: Vector) -> Described:
    yield "no such run", replace(notice, run=None)
    yield "no such callback", _to_callback(result, "progress")
    yield "a callback named like an object's property", _to_callback(result, "constructor")
    for description, authorization in {
        "no Authorization": None,
        "Bearer with no token": "Bearer",
        "the token with no scheme": TOKEN,
        "the token with the scheme Basic": f"Basic {TOKEN}",
        "bearer in lower case": f"bearer {TOKEN}",
        "two spaces after Bearer": f"Bearer  {TOKEN}",
        "another token": "Bearer the-service-token",
        "the start of the token": f"Bearer {TOKEN[:-1]}",
        "the token and one more character": f"Bearer {TOKEN}x",
        "the token in upper case": f"Bearer {TOKEN.upper()}",
    }.items():
        yield description, notice.with_header("Authorization", authorization)
    stranger = result.with_header("Authorization", "Bearer the-service-token")
    yield "a result with another token", stranger
    yield "another token when the run is done", stranger.with_run(status="done")
    headers = {name.lower(): value for name, value in notice.headers.items()}
    yield "header names in lower case", replace(notice, headers=headers)


def _to_callback(vector: Vector, callback: str) -> Vector:
    return replace(vector, callback=callback, path=f"/{callback}")


def _limits(notice: Vector) -> Described:
    padded = notice.body + FILL.encode()
    room = MAX_BODY - len(notice.body)
    yield "a body of exactly the size limit", notice.with_body(padded, Fill(" ", room))
    yield "a body of one byte more", notice.with_body(padded, Fill(" ", room + 1))
    long_text = replace(notice.with_fields(terminal_summary=FILL), fill=Fill("界", MAX_BODY // 3))
    yield "a body over the limit in bytes but not in characters", long_text

    numbers = f'"numbers": [{FILL}0]'.encode()
    room = MAX_VALUES - _count_values({**notice.fields, "numbers": [0]})
    yield "exactly the most values", notice.with_member(numbers, Fill("0,", room))
    yield "one value more", notice.with_member(numbers, Fill("0,", room + 1))

    for description, levels in {"the deepest nesting": 0, "one level deeper": 1}.items():
        arrays = MAX_NESTING - 1 + levels  # The body itself is the first level.
        yield description, notice.with_member(b'"deep": ' + b"[" * arrays + b"]" * arrays)
    yield "100,000 opening brackets", notice.with_body(FILL.encode(), Fill("[", 100_000))


def _count_values(value: object) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_count_values, inside))


def _body_text(notice: Vector, result: Vector) -> Described:
    for encoding in ("gzip", "Identity"):
        yield f"Content-Encoding {encoding}", notice.with_header("Content-Encoding", encoding)
    for description, body in {
        "an empty body": b"",
        "a body that is cut short": notice.body[:-1],
        "text after the object": notice.body + b" x",
        "a byte order mark": b"\xef\xbb\xbf" + notice.body,
        "a body in UTF-16": b"\xff\xfe" + notice.body.decode().encode("utf-16-le"),
        "a body that is an array": b"[]",
        "a body that is a string": b'"failed"',
        "a body that is null": b"null",
    }.items():
        yield description, notice.with_body(body)
    for description, member in {
        "a summary in Chinese": '"terminal_summary": "任務失敗"'.encode(),
        "a summary in Latin-1": b'"terminal_summary": "caf\xe9"',
        "a summary with an escaped NUL": rb'"terminal_summary": "a\u0000b"',
        "a summary with a line break that is not escaped": b'"terminal_summary": "a\nb"',
        "a summary with half an emoji": rb'"terminal_summary": "\ud83d"',
        "an unknown field with a 20-digit integer": b'"count": 12345678901234567890',
        "a field that is NaN": b'"count": NaN',
        "a comma before the closing brace": b"",
        "state twice, and the last is done": b'"state": "done"',
    }.items():
        yield description, notice.with_member(member)
    yield "a result with an empty body", result.with_body(b"")
    yield "a result that is an array", result.with_body(b"[]")


def _notice_fields(profile: Profile, notice: Vector) -> Described:
    for name in REQUIRED_FIELDS:
        yield f"a notice with no {name}", notice.without(name)
        yield f"a notice whose {name} is null", notice.with_fields(**{name: None})
        in_array = {name: [notice.fields[name]]}
        yield f"a notice whose {name} is in an array", notice.with_fields(**in_array)
    # The last kind is outside every closed set, even one that a config file has extended.
    kinds = ["agent_failed", *profile.reason_kinds, ""]
    for name, values in {
        "state": ["cancelled", "canceled", "FAILED", "done", "succeeded"],
        "terminal_reason_kind": list(dict.fromkeys(kinds)),
        "task_id": ["task_parent", "", TASK_ID[:-1], f"{TASK_ID} ", TASK_ID.upper()],
    }.items():
        for value in values:
            description = f"a notice whose {name} is {json.dumps(value)}"
            yield description, notice.with_fields(**{name: value})
    yield "a notice when the run has no task id", notice.with_run(task_id=None)
    closed = notice.with_run(status="failed")
    yield "a wrong state when the run is failed", closed.with_fields(state="done")
    wrong_kind = closed.with_fields(terminal_reason_kind="")
    yield "a wrong reason kind when the run is failed", wrong_kind
    yield "a wrong task id when the run is failed", closed.with_fields(task_id="task_parent")


def _business_fields(profile: Profile, result: Vector) -> Described:
    for task_id in (TASK_ID, "task_parent", 7, None):
        vector = result.with_fields(task_id=task_id)
        yield f"a result whose task_id is {json.dumps(task_id)}", vector
    unbound = result.with_run(task_id=None)
    yield "a result with a task_id when the run has none", unbound.with_fields(task_id=TASK_ID)
    yield "a result with no task_id when the run has none", unbound.without("task_id")
    for name in ("type", "callback_kind"):
        for value in (PLATFORM_TERMINAL_TYPE, PLATFORM_TERMINAL, "something_else"):
            yield f'a result whose {name} is "{value}"', result.with_fields(**{name: value})
    for callback, declared in profile.callbacks.items():
        if declared.role != "notice":
            vector = _correct(profile, callback).with_fields(**samples.notice(TASK_ID, RUN_ID))
            vector = vector.with_fields(**declared.match)
            yield f"a notice posted to {callback}", vector
            yield f"a notice posted to {callback} of a closed run", vector.with_run(status="done")
            unnamed = vector.without("type").without("callback_kind").with_fields(**declared.match)
            yield f"a notice with no type or callback_kind posted to {callback}", unnamed


def _configured_fields(profile: Profile) -> Described:
    for callback, declared in profile.callbacks.items():
        correct = _correct(profile, callback)
        for name in declared.requires:
            yield f"{callback} without the required {name}", correct.without(name)
            yield (
                f"{callback} with null as the required {name}",
                correct.with_fields(**{name: None}),
            )
        for name, value in declared.match.items():
            other = correct.with_fields(**{name: f"not {value}"})
            yield f"{callback} with another value in the match field {name}", other


def _warnings(notice: Vector, result: Vector) -> Described:
    yield "no User-Agent", notice.with_header("User-Agent", None)
    yield "no Content-Type", notice.with_header("Content-Type", None)
    for kind in ("text/plain", "Application/JSON; charset=utf-8", "application/vnd.task+json"):
        yield f"Content-Type {kind}", notice.with_header("Content-Type", kind)
    path = notice.path.removesuffix("/") if notice.path.endswith("/") else f"{notice.path}/"
    yield "a path that differs by a trailing slash", replace(notice, path=path)
    yield "a path that starts with two slashes", replace(notice, path=f"/{notice.path}")
    yield "a notice with no diagnostics", notice.without(*DIAGNOSTIC_FIELDS)
    yield "a notice with a null diagnostic", notice.with_fields(terminal_actor=None)
    yield "a notice with a number as a diagnostic", notice.with_fields(runner_status=0)
    for name in ("type", "callback_kind", "caller_run_id"):
        yield f"a notice with another {name}", notice.with_fields(**{name: "something_else"})
    yield "a notice with no optional ids", notice.without("type", "run_id", "caller_run_id")
    leak = f"curl failed with Bearer {TOKEN}"
    yield "the token in a summary", notice.with_fields(terminal_summary=leak)
    yield "the token deep in a result", result.with_fields(steps=[{"log": leak}])


def _order_of_rejections(notice: Vector, result: Vector) -> Described:
    """Each request has two faults that are neighbours in the order of the rejections."""
    nowhere = _to_callback(notice, "progress")
    yield "no such run and no such callback", replace(nowhere, run=None)
    yield "no such callback and no token", nowhere.with_header("Authorization", None)
    huge = notice.with_body(FILL.encode(), Fill(" ", MAX_BODY + 1))
    yield "another token and a body over the limit", huge.with_header("Authorization", "Bearer x")
    yield "a body over the limit and gzip", huge.with_header("Content-Encoding", "gzip")
    yield "gzip and an empty body", notice.with_body(b"").with_header("Content-Encoding", "gzip")
    yield "an array that is cut short", notice.with_body(b"[")
    wrong_state = notice.with_fields(state="done")
    yield "no task_id and a wrong state", wrong_state.without("task_id")
    yield "a wrong state and a wrong reason kind", wrong_state.with_fields(terminal_reason_kind="")
    wrong_kind = notice.with_fields(terminal_reason_kind="")
    yield "a wrong reason kind when the run has no task id", wrong_kind.with_run(task_id=None)
    yield "a wrong reason kind and a wrong task id", wrong_kind.with_fields(task_id="task_parent")
    misrouted = result.with_fields(callback_kind=PLATFORM_TERMINAL, task_id="task_parent")
    yield "a result that says that it is a notice, with a wrong task id", misrouted
