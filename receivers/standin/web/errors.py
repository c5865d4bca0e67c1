"""Answer every error as problem details, or as a page for a browser, and note wrong URLs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from flask import Flask, Response, g, render_template, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from receivers.contract import jsontext
from receivers.contract.refusal import Refusal
from receivers.standin.errors import ControlError, ErrorReply, RequestError
from receivers.standin.service import unmatched
from receivers.standin.service.operations import Service
from receivers.standin.service.reception import storable
from receivers.standin.settings import MAX_CONTROL_BODY
from receivers.standin.web import guard, intake
from receivers.standin.web.replies import problem_reply, public_url
from receivers.support import minted, tokens
from receivers.support.text import quote


def register(app: Flask, service: Service, log: Callable[[str], None]) -> None:
    @app.errorhandler(RequestError)
    def refuse(error: ErrorReply) -> Response:
        if isinstance(error, ControlError):
            error.hide_tokens(service.settings.admin_token, *intake.tokens_sent())
        with suppress(RequestError):  # The error stands even when the database is down.
            if _may_be_a_callback(service, error):
                log(str(error))
                note_unmatched(service, error, _unread_body())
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


def note_unmatched(
    service: Service,
    error: Refusal,
    body: Mapping[str, Any] | Refusal | None,
    refused_by: str | None = None,
) -> None:
    """`refused_by` is the id of the run whose URL it is, if the request has another run's token."""
    sent = _sent(None if isinstance(body, Refusal) else body)
    with suppress(RequestError):  # The error stands even when the database is down.
        unmatched.note(service, sent, error, public_url(service.settings), refused_by)


def _may_be_a_callback(service: Service, error: ErrorReply) -> bool:
    """Could this refused request be a callback that was sent to the wrong place?"""
    has_no_route = error.code in ("unknown_route", "method_not_allowed")
    if request.method in ("GET", "HEAD", "OPTIONS"):
        # A sender that follows a redirect may arrive with GET, and may have dropped its token.
        at_callback_url = error.code == "method_not_allowed" and not _is_browser()
        return has_no_route and not _is_control() and (at_callback_url or _token() is not None)
    if has_no_route and (request.method == "POST" or not _is_control()):
        return True
    if error.code in ("admin_token_required", "forbidden_host") and not _is_control():
        return True
    return error.status < 500 and unmatched.is_callback(service, _sent(_unread_body()))


def _sent(body: Mapping[str, Any] | None) -> unmatched.UnmatchedRequest:
    """The query string is left out, because a misplaced token would be there."""
    user_agent = request.headers.get("User-Agent")
    return unmatched.UnmatchedRequest(request.method, request.path, user_agent, _token(), body)


def _unread_body() -> dict[str, Any] | None:
    """The body of a request that no callback route has read, if it is a small JSON object."""
    document = None
    request.max_content_length = MAX_CONTROL_BODY
    with suppress(HTTPException, jsontext.MalformedJson):  # The body is only one of the clues.
        document = jsontext.parse(g.get("control_body") or request.get_data())
    return document if isinstance(document, dict) else None


def _is_browser() -> bool:
    """Every browser's User-Agent starts this way, also when it asks for an icon or an image."""
    return _accepts_html() or request.headers.get("User-Agent", "").startswith("Mozilla/")


def _accepts_html() -> bool:
    return "text/html" in request.headers.get("Accept", "")


def _wants_a_page() -> bool:
    """Some HTTP libraries accept HTML by default, so the API's routes never answer with it."""
    is_mistyped = request.method == "GET" and request.blueprint is None and not _is_control()
    is_page = request.blueprint == "pages" or is_mistyped
    return is_page and _accepts_html()


def _is_control() -> bool:
    return request.path.startswith("/_control/")


def _token() -> str | None:
    return tokens.bearer(request.headers.get("Authorization"))


def _request_line() -> str:
    method, path = (minted.redact(text, _token()) for text in (request.method, request.path))
    return f"{storable(method, None)} {quote(path, 300)}"
