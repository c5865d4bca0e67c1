"""POST /{profile}/runs/{run id}/{callback}"""

from collections.abc import Callable

import msgspec
from flask import Blueprint, Response, request
from werkzeug.routing import BaseConverter

from receivers.core import validators
from receivers.core.records import Attempt
from receivers.protocol.api import Accepted, Event
from receivers.protocol.contract import Rejection
from receivers.protocol.settings import DROP_CONNECTION
from receivers.service.operations import Service
from receivers.service.waiting import Seat
from receivers.support import tokens
from receivers.web.errors import note_unmatched
from receivers.web.intake import Bodies
from receivers.web.replies import problem_reply


class ProfileConverter(BaseConverter):
    """Any first segment but the control API's, so that a wrong profile gets `unknown_run`."""

    regex = "(?!_control$)[^/]+"
    part_isolating = True


def blueprint(service: Service, log: Callable[[str], None]) -> Blueprint:
    routes = Blueprint("callbacks", __name__)
    max_body = service.settings.max_body
    bodies = Bodies(max_body)

    def apply(
        profile: str, run_id: str, callback: str, token: str | None, seat: Seat
    ) -> tuple[Event | None, Rejection | None]:
        environ = request.environ
        encoding = environ.get("HTTP_CONTENT_ENCODING")
        try:
            with bodies.read(environ) as body:
                attempt = Attempt(
                    profile=profile,
                    run_id=run_id,
                    callback=callback,
                    token=token,
                    body=body,
                    payload=validators.read_payload(body, encoding, max_body, token),
                    user_agent=environ.get("HTTP_USER_AGENT"),
                    content_type=environ.get("CONTENT_TYPE"),
                    trailing_slash=environ["PATH_INFO"].endswith("/"),
                    can_drop=DROP_CONNECTION in environ,
                )
                return service.receive(attempt, seat)
        except Rejection as busy:
            return None, busy.with_traceback(None)

    @routes.post("/<profile:profile>/runs/<run_id>/<callback>")
    def receive(profile: str, run_id: str, callback: str) -> Response:
        environ = request.environ
        token = tokens.bearer(environ.get("HTTP_AUTHORIZATION"))
        with service.room.seat() as seat:
            event, rejection = apply(profile, run_id, callback, token, seat)
            where = validators.storable(f"{profile} {run_id} {callback}", token)
            log(f"{where}: {event or rejection}")
            if event and event.fault and event.fault.delay:
                service.room.delay(event.fault.delay)
        if event and event.fault and event.fault.drop:
            environ[DROP_CONNECTION]()
        if rejection:
            if rejection.code in ("unknown_run", "unknown_callback"):
                note_unmatched(service, rejection)
            return problem_reply(rejection, service.settings)
        assert event
        accepted = Accepted(
            event.status_after, event.effect, event.rule, event.mark, event.warnings
        )
        return Response(msgspec.json.encode(accepted) + b"\n", content_type="application/json")

    return routes
