"""Play the shipped scenarios against scratch receivers, and keep what went over the wire."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

from receivers.client import Client
from receivers.conformance.receiver import scenario as receiver_scenarios
from receivers.conformance.receiver.control import OpenedRun, Routes
from receivers.conformance.receiver.requests import COPY
from receivers.conformance.receiver.target import Target
from receivers.conformance.receiver.trial import Notes, Trial
from receivers.conformance.sender import check as sender_check
from receivers.conformance.sender import scenario as sender_scenarios
from receivers.hosting.listener import Listener
from receivers.protocol.contract import MAX_BODY
from receivers.protocol.profile import Profile
from receivers.protocol.settings import DEFAULT_URL
from receivers.sender import adapter
from receivers.support import tokens

# Which scenario shows each sender rule best. The red lines are shown from the receiver's side.
_SHOWN_BY = {
    "send-on-task-state": "63e5",
    "never-suppress": "business-failed-then-failure",
    "silent-on-success": "done-then-job-fails",
    "diagnostics": "user-cancel",
    "user-agent": "runner-crash",
    "retry": "retry-503-twice",
    "retry-manners": "permanent-4xx",
    "payload": "job-cancelled",
}
# Each state rule and red line is shown by the first of these scenarios that comes to it.
_SHOWN_ON_RECEIVERS = (
    *("result", "failed", "platform", "update-then-platform", "late-after-result"),
    *("red-line-token", "red-line-state", "red-line-reason-kind", "red-line-task-id"),
)
# Fresh ids are swapped for fixed ones, so that the spec reads the same each time.
_FIXED = {
    r"http://127\.0\.0\.1:\d+": DEFAULT_URL,
    r"gwr_[0-9a-f]{20}": "gwr_1",
    r"svc_\w+": "<the service token>",
    r"task_[0-9a-f]*Ab[0-9a-f]+": "task_63e5",
    r'"run_id": "[0-9a-f-]{36}"': '"run_id": "run_63e5"',
    rf"{COPY}\d+": "",
    r"job_[0-9a-f]{14}": "job_7",
    r"run_[0-9a-f]+Ab[0-9a-f]+": "run_63e5",
}


class Exchange(NamedTuple):
    request: str
    reply: str


class Example(NamedTuple):
    setting: str
    exchanges: list[Exchange]


class Examples(NamedTuple):
    receiver: dict[str, dict[str, Example]]  # by profile, then by rule
    sender: dict[str, Example]


class _FixedIds(Routes):
    def _create(self, profile: str, task_id: str) -> tuple[bytes, str]:
        return super()._create(profile, "task_63e5")

    def create(self, profile: Profile) -> OpenedRun:
        run = super().create(profile)
        run.job_id = "job_7"
        return run


class _Recorder:
    def __init__(self, app: WSGIApplication) -> None:
        self._app = app
        self._exchanges: list[Exchange] = []

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        body = request.get_data()
        reply = Response.from_app(self._app, environ | {"wsgi.input": io.BytesIO(body)}, True)
        if not request.path.startswith("/_control/"):
            sent = _headers(request, "Authorization", "Content-Type", "User-Agent")
            got = _headers(reply, "Content-Type", "Retry-After", "WWW-Authenticate")
            self._exchanges.append(
                Exchange(
                    _message(f"POST {request.path} HTTP/1.1", sent, body),
                    _message(f"HTTP/1.1 {reply.status}", got, reply.get_data()),
                )
            )
        return reply(environ, start_response)

    def take(self) -> list[Exchange]:
        taken, self._exchanges = self._exchanges, []
        return taken


def _headers(message: Request | Response, *names: str) -> list[str]:
    return [f"{name}: {message.headers[name]}" for name in names if name in message.headers]


def _message(first_line: str, headers: list[str], body: bytes) -> str:
    shown = ["", json.dumps(json.loads(body), indent=2)] if body else []
    text = "\n".join([first_line, *headers, *shown])
    for fresh, fixed in _FIXED.items():
        text = re.sub(fresh, fixed, text)
    return tokens.redact(text)


def record(app: WSGIApplication, profiles: Mapping[str, Profile]) -> Examples:
    recorder, listener = _Recorder(app), Listener("127.0.0.1", 0)
    listener.serve(recorder, threads=1, max_body=MAX_BODY)
    try:
        client = Client(listener.url)
        return Examples(
            {
                name: _of_receiver(client, recorder, each, profiles)
                for name, each in profiles.items()
            },
            _of_sender(client, recorder, profiles),
        )
    finally:
        listener.stop()


def _of_receiver(
    client: Client, recorder: _Recorder, profile: Profile, profiles: Mapping[str, Profile]
) -> dict[str, Example]:
    target = Target(client.url, _FixedIds(client.url, None, timeout=10), timeout=10, settle=0)
    scenarios = receiver_scenarios.load(receiver_scenarios.SHIPPED, profiles, [])
    examples: dict[str, Example] = {}
    for name in _SHOWN_ON_RECEIVERS:
        for course in receiver_scenarios.courses(scenarios[name], profile)[:1]:
            trial, before = Trial(target, profile, Notes(), course), "On a new run"
            for step in course.steps:
                if step.clause.id in examples and not step.moves_run:
                    break
                trial.take(step)
                example = Example(f"{before}: {step}", recorder.take()[-1:])
                examples.setdefault(step.clause.id, example)
                before = f"After {step}"
    return examples


def _of_sender(
    client: Client, recorder: _Recorder, profiles: Mapping[str, Profile]
) -> dict[str, Example]:
    scenarios = sender_scenarios.load(sender_scenarios.SHIPPED, profiles)
    first = next(iter(profiles.values()))
    examples = {}
    for rule, name in _SHOWN_BY.items():
        script = sender_check.prepare(client, name, scenarios[name], first)
        adapter.play(script, adapter.directly, log=lambda line: None)
        examples[rule] = Example(scenarios[name].title, recorder.take())
    return examples
