"""Play the shipped scenarios against scratch receivers, and keep what went over the wire."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

from receivers.client import Client
from receivers.conformance.receiver import check as receiver_check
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
# Fresh ids are swapped for fixed ones, so that the spec reads the same each time.
_FIXED = {
    r"http://127\.0\.0\.1:\d+": DEFAULT_URL,
    r"gwr_[0-9a-f]{20}": "gwr_1",
    r"svc_\w+": "<the service token>",
    r"task_[0-9a-f]*Ab[0-9a-f]+": "task_63e5",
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
            {name: _of_receiver(client, recorder, each) for name, each in profiles.items()},
            _of_sender(client, recorder, profiles),
        )
    finally:
        listener.stop()


def _of_receiver(client: Client, recorder: _Recorder, profile: Profile) -> dict[str, Example]:
    clauses = profile.clauses()
    scenarios = receiver_check.load(profile.scenarios, profile.callbacks, clauses)
    examples: dict[str, Example] = {}
    # Each rule is shown by the shortest scenario that comes to it.
    for name in sorted(scenarios, key=lambda name: (len(scenarios[name].steps), len(name))):
        steps = scenarios[name].steps
        if all(step.rule in examples for step in steps):
            continue
        receiver_check.play(client, 10, clauses, scenarios[name], profile)
        for index, (step, exchange) in enumerate(zip(steps, recorder.take(), strict=True)):
            before = f"After {steps[index - 1]}" if index else "On a new run"
            examples.setdefault(step.rule, Example(f"{before}: {step}", [exchange]))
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
