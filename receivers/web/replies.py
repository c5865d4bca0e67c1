"""JSON replies, problem details (RFC 9457), and the URLs that they carry."""

from urllib.parse import urlsplit

from flask import Response, request

from receivers.protocol import jsontext
from receivers.protocol.api import PROBLEM_JSON
from receivers.protocol.errors import ErrorReply
from receivers.protocol.settings import Settings


def json_reply(value: object, status: int = 200) -> Response:
    return Response(jsontext.dumps(value) + "\n", status, content_type="application/json")


def problem_reply(error: ErrorReply, settings: Settings) -> Response:
    body = jsontext.dumps(error.problem(public_url(settings))) + "\n"
    reply = Response(body, error.status, error.headers, content_type=PROBLEM_JSON)
    reply.headers["X-Content-Type-Options"] = "nosniff"
    if error.status == 401:
        # RFC 6750 section 3.1: no error code for a request that sent no token.
        reason = ', error="invalid_token"' if error.code == "invalid_token" else ""
        reply.headers.add("WWW-Authenticate", f'Bearer realm="receivers"{reason}')
        if error.code == "admin_token_required":  # makes a browser ask for it
            reply.headers.add("WWW-Authenticate", 'Basic realm="receivers"')
    elif error.status == 405:
        reply.headers.setdefault("Allow", "POST")
    return reply


def public_url(settings: Settings) -> str:
    """Where a sender reaches us."""
    return (settings.public_url or request.root_url).rstrip("/")


def own_url(settings: Settings) -> str:
    """Where this request's client reaches us, which may be an address that senders cannot."""
    public = public_url(settings)
    return public if urlsplit(public).netloc == request.host else request.root_url.rstrip("/")
