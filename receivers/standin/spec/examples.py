"""Run the reference sender against scratch receivers, and keep each request and reply."""

import io
import json
from collections.abc import Iterable, Mapping
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response

from receivers.client import Client
from receivers.conformance.sender import scenario as sender_scenarios
from receivers.conformance.sender.script import prepare
from receivers.contract import samples
from receivers.contract.profile import Profile
from receivers.contract.rules import MAX_BODY, PLATFORM_TERMINAL, PLATFORM_TERMINAL_TYPE
from receivers.control.api import DEFAULT_URL
from receivers.sender import adapter
from receivers.standin.hosting.listener import Listener
from receivers.standin.spec import playground
from receivers.standin.spec.exchange import Example, RequestAndReply
from receivers.support import tokens

# Which scenario shows each sender rule best. The red lines are shown from the receiver's side.
_SHOWN_BY = {
    "send-on-task-state": "63e5",
    "never-suppress": "business-failed-then-failure",
    "silent-on-success": "done-then-job-fails",
    "diagnostics": "user-cancel",
    "user-agent": "runner-crash",
    "retry": "retry-503-twice",
    "retry-doubtful": "retry-404",
    "retry-manners": "permanent-4xx",
    "payload": "job-cancelled",
}
# Fresh ids are swapped for fixed ones, so that the spec reads the same each time.
_FIXED = {
    r"http://127\.0\.0\.1:\d+": DEFAULT_URL,
    r"gwr_[0-9a-f]{20}": playground.RUN_ID,
    r"svc_\w+": playground.SERVICE_TOKEN,
    r"cbt_[\w-]{32}": tokens.HIDDEN,
    r"task_[0-9a-f]*Ab[0-9a-f]+": playground.TASK_ID,
    r"job_[0-9a-f]{14}": playground.JOB_ID,
    r"run_[0-9a-f]+Ab[0-9a-f]+": "run_63e5",
}


class _Recorder:
    """Also adds the config's own fields to each notice, as a real platform's sender would."""

    def __init__(self, app: WSGIApplication, profile: Profile) -> None:
        self._app = app
        self._profile = profile
        sample = samples.body(profile, PLATFORM_TERMINAL, None, "")
        self._added = {
            name: sample[name] for name in sample if name not in samples.notice(None, None)
        }
        self._exchanges: list[RequestAndReply] = []

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        body = request.get_data()
        if self._added and PLATFORM_TERMINAL_TYPE.encode() in body:
            body = json.dumps(json.loads(body) | self._added).encode()
        content = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
        reply = Response.from_app(self._app, environ | content, True)
        if not request.path.startswith("/_control/"):
            path = request.full_path.removesuffix("?")
            self._exchanges.append(
                RequestAndReply.of(self._profile, path, request.headers, body, reply)
            )
        return reply(environ, start_response)

    def take(self) -> list[RequestAndReply]:
        taken, self._exchanges = self._exchanges, []
        return taken


def record(app: WSGIApplication, profiles: Mapping[str, Profile]) -> dict[str, Example]:
    """An example for each sender rule that has one, by the rule's id."""
    first = next(iter(profiles.values()))
    recorder, listener = _Recorder(app, first), Listener("127.0.0.1", 0)
    listener.serve(recorder, threads=1, max_body=MAX_BODY)
    try:
        examples = _of_sender(Client(listener.url), recorder, profiles, first)
    finally:
        listener.stop()
    for fresh, fixed in _FIXED.items():
        examples = {rule: example.replacing(fresh, fixed) for rule, example in examples.items()}
    return examples


def _of_sender(
    client: Client, recorder: _Recorder, profiles: Mapping[str, Profile], first: Profile
) -> dict[str, Example]:
    scenarios = sender_scenarios.load(sender_scenarios.SHIPPED, profiles)
    examples = {}
    for rule, name in _SHOWN_BY.items():
        script = prepare(client, name, scenarios[name], first)
        client.update_run(script.caller.caller_run_id, faults=scenarios[name].faults)
        adapter.play(script, adapter.directly, log=lambda line: None)
        examples[rule] = Example(scenarios[name].title, recorder.take())
    return examples
