"""Every error leaves as problem details, and a wrong URL is noted as unmatched."""

from collections.abc import Callable
from contextlib import suppress

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from receivers.core import validators
from receivers.protocol.contract import Rejection
from receivers.service.operations import Service
from receivers.support import tokens
from receivers.web.replies import problem_reply


def note_unmatched(service: Service, why: Rejection) -> None:
    # The query string is left out: it is where a misplaced token would be.
    with suppress(Rejection):  # the 404 stands even when the database is down
        service.note_unmatched(
            request.method, request.path, request.headers.get("User-Agent"), _token(), why
        )


def register(app: Flask, service: Service, log: Callable[[str], None]) -> None:
    @app.errorhandler(Rejection)
    def refuse(rejection: Rejection) -> Response:
        return problem_reply(rejection, service.settings)

    @app.errorhandler(HTTPException)
    def misrouted(error: HTTPException) -> Response:
        if isinstance(error, MethodNotAllowed):
            allowed = ", ".join(sorted(error.valid_methods or ()))
            detail = f"{_request_line()}: this path takes only {allowed}."
            rejection = Rejection("method_not_allowed", detail, headers={"Allow": allowed})
        elif isinstance(error, NotFound):
            rejection = Rejection(
                "unknown_route",
                f"{_request_line()}: nothing is served here. A callback goes to "
                "/{profile}/runs/{run id}/{callback}; /openapi.json lists the rest.",
            )
        else:
            return refuse(Rejection("bad_request", str(error.description), status=error.code))
        if not request.path.startswith("/_control/"):
            log(str(rejection))
            note_unmatched(service, rejection)
        return refuse(rejection)

    @app.errorhandler(Exception)
    def crashed(error: Exception) -> Response:
        app.logger.error("%s failed", _request_line(), exc_info=error)
        return refuse(Rejection("internal_error", "The receivers failed. Their log says why."))


def _token() -> str | None:
    return tokens.bearer(request.headers.get("Authorization"))


def _request_line() -> str:
    return validators.storable(f"{request.method} {request.path}", _token())
