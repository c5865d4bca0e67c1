"""The callback routes. `receive` shows every step for one callback, from top to bottom."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from flask import Blueprint, Response, request
from werkzeug.routing import BaseConverter

from receivers.contract.profile import RUN, Profile
from receivers.contract.refusal import Refusal
from receivers.contract.request import CallbackRequest
from receivers.contract.rules import DIAGNOSTIC_FIELDS, REQUIRED_FIELDS
from receivers.standin.errors import RequestError
from receivers.standin.records import Attempt, Target
from receivers.standin.service import addressing
from receivers.standin.service.operations import Service
from receivers.standin.service.reception import storable
from receivers.standin.settings import DROP_CONNECTION
from receivers.standin.web.errors import note_unmatched
from receivers.standin.web.intake import Bodies, client_has_left
from receivers.standin.web.replies import problem_reply
from receivers.support import minted, tokens

# Flask's own `request.headers` would go through the whole environ.
_HEADERS = {
    "authorization": "HTTP_AUTHORIZATION",
    "user-agent": "HTTP_USER_AGENT",
    "content-type": "CONTENT_TYPE",
    "content-encoding": "HTTP_CONTENT_ENCODING",
}

_Fields = dict[str, Any] | Refusal


class ProfileConverter(BaseConverter):
    """Any first segment except the control API's, so that a wrong profile gets `unknown_run`."""

    regex = "(?!_control$)[^/]+"
    part_isolating = True


def blueprint(service: Service, log: Callable[[str], None]) -> Blueprint:
    max_body = service.settings.max_body
    bodies = Bodies(max_body)
    places = addressing.by_place(service.profiles)
    fields_in_use = _fields_in_use(service.profiles)

    def receive(**url: str) -> Response:
        environ = request.environ
        token = tokens.bearer(environ.get("HTTP_AUTHORIZATION"))
        target = fields = None
        with service.room.seat() as seat:
            try:
                with bodies.read(environ) as body:
                    # Take in. No run is locked yet, so a large body delays nobody else.
                    sent, fields = read(environ, body)
                    attempt = take_in(url, environ, sent, fields)
                    target = attempt.target
                    # Decide and store, under the run's lock and in one transaction.
                    event, _, error, reply = service.callbacks.receive(attempt, seat)
                    if error and error.status == 401 and attempt.token_owner:
                        note_unmatched(service, error, fields, refused_by=target.run_id)
                # A delayed reply must not keep a large body in memory.
                del attempt, sent, body
                fields = None if event and event.fault else fields
            except RequestError as refused:
                event, error, reply = None, refused.with_traceback(None), None

            # Answer. A fault may delay the reply, or drop the connection.
            where = (
                f"{target.profile} {target.run_id} {target.callback}" if target else request.path
            )
            log(f"{storable(where, token)}: {event or error}")
            if event and event.fault and event.fault.delay:
                service.room.delay(event.fault.delay, client_has_left)
        if event and event.fault and event.fault.drop:
            environ[DROP_CONNECTION]()
        if error:
            # On a URL with no run's id, a 401 may belong to no run, and would leave no trace.
            names_no_run = error.status == 401 and not target
            if names_no_run or error.code in ("unknown_run", "unknown_callback"):
                note_unmatched(service, error, fields)
            return problem_reply(error, service.settings)
        assert target
        return accepted_reply(service.profiles[target.profile], reply)

    def read(environ: Mapping[str, Any], body: bytes | None) -> tuple[CallbackRequest, _Fields]:
        headers = {name: environ[key] for name, key in _HEADERS.items() if key in environ}
        sent = CallbackRequest(headers, body, max_body)
        payload = sent.parse(exact=True, masking=minted.Mask)
        if not isinstance(payload, Refusal):  # The rest would only take memory while it waits.
            payload = {name: payload[name] for name in fields_in_use & payload.keys()}
        return sent, payload

    def take_in(
        url: Mapping[str, str], environ: Mapping[str, Any], sent: CallbackRequest, payload: _Fields
    ) -> Attempt:
        if "place" not in url:
            target = Target(url["profile"], url["callback"], url["run_id"], on_its_path=False)
            return Attempt(target, sent, payload)
        query = request.args.to_dict(flat=False) if environ.get("QUERY_STRING") else {}
        target = addressing.choose(
            service.store, places[url["place"]], url.get("run_id"), query, sent, payload
        )
        return Attempt(
            target, sent, payload, _path_as_sent(environ), can_drop=DROP_CONNECTION in environ
        )

    routes = Blueprint("callbacks", __name__)
    for number, place in enumerate(places):
        rule = place.replace(RUN, "<run_id>")
        routes.post(rule, endpoint=str(number), defaults={"place": place})(receive)
    # A wrong profile or callback in the default form gets a reply that says what is right.
    routes.post("/<profile:profile>/runs/<run_id>/<callback>")(receive)
    return routes


def _fields_in_use(profiles: Mapping[str, Profile]) -> set[str]:
    """The fields of a body that are checked or stored on the run."""
    configured = (
        name
        for profile in profiles.values()
        for callback in profile.callbacks.values()
        for name in (*callback.requires, *callback.match)
    )
    return {
        *REQUIRED_FIELDS,
        *DIAGNOSTIC_FIELDS,
        "type",
        "callback_kind",
        "caller_run_id",
        *configured,
    }


def _path_as_sent(environ: Mapping[str, Any]) -> str:
    """Waitress removes an extra leading slash from PATH_INFO, and other servers keep it."""
    path: str = environ["PATH_INFO"]
    return f"/{path}" if environ.get("REQUEST_URI", "").startswith("//") else path


def accepted_reply(profile: Profile, body: object) -> Response:
    reply = Response(status=profile.accepted_status, content_type="application/json")
    if profile.answers_with_body:
        reply.set_data(msgspec.json.encode(body) + b"\n")
    else:
        del reply.content_type
    return reply
