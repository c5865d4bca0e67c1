"""The callback routes. `receive` shows every step for one callback: take in, apply, answer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from flask import Blueprint, Response, request
from werkzeug.routing import BaseConverter

from receivers.contract import jsontext
from receivers.contract.profile import RUN, Profile
from receivers.control.api import Accepted, Event
from receivers.standin.errors import ErrorReply, RequestError
from receivers.standin.records import Attempt
from receivers.standin.service import validators
from receivers.standin.service.operations import Service
from receivers.standin.settings import DROP_CONNECTION
from receivers.standin.web.errors import note_unmatched
from receivers.standin.web.intake import Bodies, client_has_left
from receivers.standin.web.replies import problem_reply
from receivers.support import tokens


class ProfileConverter(BaseConverter):
    """Any first segment except the control API's, so that a wrong profile gets `unknown_run`."""

    regex = "(?!_control$)[^/]+"
    part_isolating = True


def blueprint(service: Service, log: Callable[[str], None]) -> Blueprint:
    max_body = service.settings.max_body
    bodies = Bodies(max_body)

    def receive(profile: str, run_id: str, callback: str, path: str | None = None) -> Response:
        """`path` is the callback's own path, or None if the request only resembles a callback."""
        environ = request.environ
        token = tokens.bearer(environ.get("HTTP_AUTHORIZATION"))
        event: Event | None = None
        error: ErrorReply | None
        with service.room.seat() as seat:
            try:
                with take_in(profile, run_id, callback, path, token) as attempt:
                    event, error = service.callbacks.receive(attempt, seat)
                del attempt  # A delayed reply must not keep a large body in memory.
            except RequestError as busy:
                error = busy.with_traceback(None)
            where = validators.storable(f"{profile} {run_id} {callback}", token)
            log(f"{where}: {event or error}")
            if event and event.fault and event.fault.delay:
                service.room.delay(event.fault.delay, client_has_left)
        if event and event.fault and event.fault.drop:
            environ[DROP_CONNECTION]()
        if error:
            if error.code in ("unknown_run", "unknown_callback"):
                note_unmatched(service, error)
            return problem_reply(error, service.settings)
        assert event
        return accepted_reply(service.profiles[profile], event)

    @contextmanager
    def take_in(
        profile: str, run_id: str, callback: str, path: str | None, token: str | None
    ) -> Iterator[Attempt]:
        environ = request.environ
        encoding = environ.get("HTTP_CONTENT_ENCODING")
        requires = service.profiles[profile].callbacks[callback].requires if path else ()
        # Waitress removes an extra slash from PATH_INFO, and other servers keep it.
        starts = environ.get("REQUEST_URI", "")[:2], environ["PATH_INFO"][:2]
        with bodies.read(environ) as body:
            yield Attempt(
                profile=profile,
                run_id=run_id,
                callback=callback,
                token=token,
                body=body,
                payload=validators.read_payload(body, encoding, max_body, token, requires),
                user_agent=environ.get("HTTP_USER_AGENT"),
                content_type=environ.get("CONTENT_TYPE"),
                on_its_path=path is not None,
                trailing_slash=environ["PATH_INFO"].endswith("/") != (path or "").endswith("/"),
                doubled_slash="//" in starts,
                can_drop=DROP_CONNECTION in environ,
            )

    routes = Blueprint("callbacks", __name__)
    for profile in service.profiles.values():
        for callback in profile.callbacks:
            path = profile.path(callback)
            routes.post(
                path.replace(RUN, "<run_id>"),
                endpoint=f"{profile.name} {callback}",
                defaults={"profile": profile.name, "callback": callback, "path": path},
            )(receive)
    # A wrong profile or callback in the default form gets a reply that says what is right.
    routes.post("/<profile:profile>/runs/<run_id>/<callback>")(receive)
    return routes


def accepted_reply(profile: Profile, event: Event) -> Response:
    reply = Response(status=profile.accepted_status, content_type="application/json")
    if not profile.answers_with_body:
        del reply.content_type
    elif profile.accepted_body is not None:
        reply.set_data(jsontext.dumps(profile.accepted_body) + "\n")
    else:
        ours = Accepted(event.status_after, event.effect, event.rule, event.mark, event.warnings)
        reply.set_data(msgspec.json.encode(ours) + b"\n")
    return reply
