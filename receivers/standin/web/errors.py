"""Answer every error as problem details, or as a page for a browser, and note wrong URLs."""

import re
from collections.abc import Callable
from contextlib import suppress

from flask import Flask, Response, g, render_template, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from receivers.contract import jsontext
from receivers.contract.refusal import Refusal
from receivers.standin.errors import ControlError, ErrorReply, RequestError
from receivers.standin.records import Attempt, RunRecord
from receivers.standin.service import unmatched
from receivers.standin.service.operations import Service
from receivers.standin.service.reception import storable
from receivers.standin.settings import MAX_CONTROL_BODY
from receivers.standin.web import guard, intake
from receivers.standin.web.replies import problem_reply, public_url
from receivers.support import minted, tokens
from receivers.support.text import quote

# A browser asks for these without being told to.
_BROWSER_FILES = re.compile(r"/(favicon\.|apple-touch-icon|robots\.txt|\.well-known/|static/)")


def register(app: Flask, service: Service, log: Callable[[str], None]) -> None:
    @app.errorhandler(RequestError)
    def refuse(error: ErrorReply) -> Response:
        if isinstance(error, ControlError):
            error.hide_tokens(service.settings.admin_token, *intake.tokens_sent())
        with suppress(RequestError):  # The error stands even when the database is down.
            if _went_astray(service, error):
                log(str(error))
                note_unmatched(service, error)
        reply = problem_reply(error, service.settings)
        if _wants_a_page():
            reply.set_data(render_template("error.html", error=error))
            reply.content_type = "text/html; charset=utf-8"
            guard.harden(reply)
        return reply

    @app.errorhandler(HTTPException)
    def misrouted(error: HTTPException) -> Response:
        if isinstance(error, MethodNotAllowed):
            allowed = ", ".join(sorted(error.valid_methods or ()))
            detail = f"{_request_line()}: this path takes only {allowed}."
            return refuse(ErrorReply("method_not_allowed", detail, headers={"Allow": allowed}))
        if isinstance(error, NotFound):
            detail = (
                f"{_request_line()}: no route takes this request. A callback goes to a URL from "
                "its run's `callbacks`, and /openapi.json lists every path."
            )
            return refuse(ErrorReply("unknown_route", detail))
        return refuse(ErrorReply("bad_request", str(error.description), status=error.code))

    @app.errorhandler(Exception)
    def crashed(error: Exception) -> Response:
        app.logger.error("%s failed", _request_line(), exc_info=error)
        return refuse(ErrorReply("internal_error", "The receivers failed. Their log says why."))


def note_unmatched(service: Service, error: Refusal) -> None:
    with suppress(RequestError):  # The error stands even when the database is down.
        unmatched.note(service, _stray(), error, public_url(service.settings))


def note_misaddressed(service: Service, attempt: Attempt, owner: RunRecord) -> None:
    """Tell the run whose token a request has that the request went to another run's URL."""
    with suppress(RequestError):
        unmatched.note_misaddressed(
            service,
            _stray()._replace(body=attempt.fields),
            attempt.target,
            owner,
            public_url(service.settings),
        )


def _went_astray(service: Service, error: ErrorReply) -> bool:
    """Could this refused request be a callback that was sent to the wrong place?"""
    has_no_route = error.code in ("unknown_route", "method_not_allowed")
    if request.method in ("GET", "HEAD"):  # A sender that follows a redirect may arrive with GET.
        return has_no_route and not _is_control() and not _BROWSER_FILES.match(request.path)
    if has_no_route and (request.method == "POST" or not _is_control()):
        return True
    if error.code in ("admin_token_required", "forbidden_host") and not _is_control():
        return True
    return error.status < 500 and unmatched.is_callback(service, _stray())


def _stray() -> unmatched.Stray:
    """The query string is left out, because a misplaced token would be there."""
    document = None
    request.max_content_length = MAX_CONTROL_BODY
    with suppress(HTTPException, jsontext.MalformedJson):  # The body is only one of the clues.
        document = jsontext.parse(g.get("control_body") or request.get_data())
    body = document if isinstance(document, dict) else {}
    user_agent = request.headers.get("User-Agent")
    return unmatched.Stray(request.method, request.path, user_agent, _token(), body)


def _wants_a_page() -> bool:
    """Some HTTP libraries accept HTML by default, so the API's routes never answer with it."""
    is_mistyped = request.method == "GET" and request.blueprint is None and not _is_control()
    is_page = request.blueprint == "pages" or is_mistyped
    return is_page and "text/html" in request.headers.get("Accept", "")


def _is_control() -> bool:
    return request.path.startswith("/_control/")


def _token() -> str | None:
    return tokens.bearer(request.headers.get("Authorization"))


def _request_line() -> str:
    method, path = (minted.redact(text, _token()) for text in (request.method, request.path))
    return f"{storable(method, None)} {quote(path, 300)}"
