"""Every error leaves as problem details, and a wrong URL is noted as unmatched."""

from collections.abc import Callable
from contextlib import suppress

from flask import Flask, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from receivers.core import validators
from receivers.protocol.errors import ErrorReply, RequestError
from receivers.service.operations import Service
from receivers.support import tokens
from receivers.web.replies import problem_reply


def note_unmatched(service: Service, why: ErrorReply) -> None:
    # The query string is left out: it is where a misplaced token would be.
    with suppress(RequestError):  # the 404 stands even when the database is down
        service.note_unmatched(
            request.method, request.path, request.headers.get("User-Agent"), _token(), why
        )


def register(app: Flask, service: Service, log: Callable[[str], None]) -> None:
    @app.errorhandler(RequestError)
    def refuse(reply: ErrorReply) -> Response:
        return problem_reply(reply, service.settings)

    @app.errorhandler(HTTPException)
    def misrouted(error: HTTPException) -> Response:
        if isinstance(error, MethodNotAllowed):
            allowed = ", ".join(sorted(error.valid_methods or ()))
            detail = f"{_request_line()}: this path takes only {allowed}."
            reply = ErrorReply("method_not_allowed", detail, headers={"Allow": allowed})
        elif isinstance(error, NotFound):
            reply = ErrorReply(
                "unknown_route",
                f"{_request_line()}: nothing is served here. A callback goes to "
                "a URL from its run's `callbacks`, and /openapi.json lists every path.",
            )
        else:
            return refuse(ErrorReply("bad_request", str(error.description), status=error.code))
        if not request.path.startswith("/_control/"):
            log(str(reply))
            note_unmatched(service, reply)
        return refuse(reply)

    @app.errorhandler(Exception)
    def crashed(error: Exception) -> Response:
        app.logger.error("%s failed", _request_line(), exc_info=error)
        return refuse(ErrorReply("internal_error", "The receivers failed. Their log says why."))


def _token() -> str | None:
    return tokens.bearer(request.headers.get("Authorization"))


def _request_line() -> str:
    return validators.storable(f"{request.method} {request.path}", _token())
