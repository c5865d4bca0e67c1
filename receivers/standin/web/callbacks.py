"""The callback routes. `receive` shows every step for one callback, from top to bottom."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
from flask import Flask, Request, Response
from werkzeug.datastructures import Headers
from werkzeug.exceptions import HTTPException
from werkzeug.http import HTTP_STATUS_CODES
from werkzeug.routing import BaseConverter
from werkzeug.wsgi import get_path_info

from receivers.contract.decision import refuse_token
from receivers.contract.description import RUN
from receivers.contract.profile import Profile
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
from receivers.standin.web.intake import SMALL_BODY, Bodies, client_has_left
from receivers.standin.web.replies import problem_reply
from receivers.support import minted, tokens

# The headers that the contract reads, with their keys in the environ.
_HEADERS = {
    "authorization": "HTTP_AUTHORIZATION",
    "user-agent": "HTTP_USER_AGENT",
    "content-type": "CONTENT_TYPE",
    "content-encoding": "HTTP_CONTENT_ENCODING",
}

_Fields = dict[str, Any] | Refusal


class _ProfileConverter(BaseConverter):
    """Any first segment except the control API's, so that a wrong profile gets `unknown_run`."""

    regex = "(?!_control$)[^/]+"
    part_isolating = True


def register(app: Flask, service: Service, log: Callable[[str], None]) -> None:
    """Add the routes to the app, and answer their POSTs before Flask builds a request context.

    That context would cost a seventh of a callback's time, so it is built only for an error.
    """
    places = addressing.by_place(service.profiles)
    for number, place in enumerate(places):
        rule = place.replace(RUN, "<run_id>")
        app.add_url_rule(rule, f"callbacks.{number}", methods=["POST"], defaults={"place": place})
    # A wrong profile or callback in the default form gets a reply that says what is right.
    app.url_map.converters["profile"] = _ProfileConverter
    default_form = "/<profile:profile>/runs/<run_id>/<callback>"
    app.add_url_rule(default_form, "callbacks.default_form", methods=["POST"])

    view = _View(app, service, places, log)
    router, other_routes = app.url_map.bind("localhost"), app.wsgi_app

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        try:
            endpoint, url = router.match(_path(environ), environ["REQUEST_METHOD"])
        except HTTPException:
            endpoint, url = "", {}
        if not endpoint.startswith("callbacks."):
            return other_routes(environ, start_response)
        try:
            reply = view.receive(environ, url)
        except Exception as error:
            with app.request_context(environ):
                reply = app.make_response(app.handle_user_exception(error))
        return reply(environ, start_response)

    app.wsgi_app = dispatch  # type: ignore[method-assign]


class _View:
    def __init__(
        self,
        app: Flask,
        service: Service,
        places: Mapping[str, Sequence[addressing.Route]],
        log: Callable[[str], None],
    ) -> None:
        self._app, self._service, self._places, self._log = app, service, places, log
        self._bodies = Bodies(service.settings.max_body)
        self._fields_in_use = _fields_in_use(service.profiles)

    def receive(self, environ: WSGIEnvironment, url: Mapping[str, str]) -> WSGIApplication:
        service = self._service
        target = fields = None
        with service.waits.slot() as slot:
            try:
                with self._bodies.read(environ) as body:
                    # Read. No run is locked yet, so a large body delays nobody else.
                    sent, fields = self._parse(environ, body)
                    attempt = self._address(url, environ, sent, fields)
                    target = attempt.target
                    # Decide and store, under the run's lock and in one transaction.
                    event, _, error, reply = service.callbacks.receive(attempt, slot)
                    if error and error.status == 401 and attempt.token_owner:
                        with self._app.request_context(environ):
                            note_unmatched(service, error, fields, refused_by=target.run_id)
                # A delayed reply must not keep a large body in memory.
                del attempt, sent, body
                fields = None if event and event.fault else fields
            except RequestError as refused:
                event, error, reply = None, refused.with_traceback(None), None

            # Answer. A fault may delay the reply, or drop the connection.
            where = (
                f"{target.profile} {target.run_id} {target.callback}" if target else _path(environ)
            )
            token = tokens.bearer(environ.get("HTTP_AUTHORIZATION"))
            self._log(f"{storable(where, token)}: {event or error}")
            if event and event.fault and event.fault.delay:
                with self._app.request_context(environ):
                    service.waits.delay(event.fault.delay, client_has_left)
        if event and event.fault and event.fault.drop:
            environ[DROP_CONNECTION]()
        if error:
            with self._app.request_context(environ):
                # On a URL with no run's id, a 401 may belong to no run, and would leave no trace.
                names_no_run = error.status == 401 and not target
                if names_no_run or error.code in ("unknown_run", "unknown_callback"):
                    note_unmatched(service, error, fields)
                return problem_reply(error, service.settings)
        assert target
        return _Accepted(service.profiles[target.profile], reply)

    def _parse(
        self, environ: WSGIEnvironment, body: bytes | None
    ) -> tuple[CallbackRequest, _Fields]:
        headers = {name: environ[key] for name, key in _HEADERS.items() if key in environ}
        sent = CallbackRequest(headers, body, self._service.settings.max_body)
        # Parsing a large body is slow, and one that lacks every run's token is refused anyway.
        if body and len(body) >= SMALL_BODY:
            digests = [sent.token_digest] if sent.token_digest else []
            if not self._service.store.runs_with("token_hash", digests):
                return sent, refuse_token(sent.token)
        payload = sent.parse(exact=True, masking=minted.Mask)
        if not isinstance(payload, Refusal):  # The rest would only take memory while it waits.
            payload = {name: payload[name] for name in self._fields_in_use & payload.keys()}
        return sent, payload

    def _address(
        self,
        url: Mapping[str, str],
        environ: WSGIEnvironment,
        sent: CallbackRequest,
        payload: _Fields,
    ) -> Attempt:
        if "place" not in url:
            target = Target(url["profile"], url["callback"], url["run_id"], on_its_path=False)
            return Attempt(target, sent, payload)
        query = Request(environ).args.to_dict(flat=False) if environ.get("QUERY_STRING") else {}
        target = addressing.choose(
            self._service.store, self._places[url["place"]], url.get("run_id"), query, sent, payload
        )
        return Attempt(
            target, sent, payload, _path_as_sent(environ), can_drop=DROP_CONNECTION in environ
        )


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


def _path(environ: WSGIEnvironment) -> str:
    """The path as Flask routes it."""
    return "/" + get_path_info(environ).lstrip("/")


class _Accepted:
    """The reply to an accepted callback. It is sent more quickly than a Response."""

    def __init__(self, profile: Profile, body: object) -> None:
        status = profile.accepted_status
        self.status = f"{status} {HTTP_STATUS_CODES.get(status, 'Accepted')}"
        self.body, self.headers = b"", []
        if profile.answers_with_body:
            self.body = msgspec.json.encode(body) + b"\n"
            self.headers.append(("Content-Type", "application/json"))
        if status != HTTPStatus.NO_CONTENT:
            self.headers.append(("Content-Length", str(len(self.body))))

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
        start_response(self.status, self.headers)
        return [self.body]


def accepted_reply(profile: Profile, body: object) -> Response:
    accepted = _Accepted(profile, body)
    reply = Response(accepted.body, accepted.status)
    reply.headers = Headers(accepted.headers)  # A Response would add a Content-Type of its own.
    return reply
