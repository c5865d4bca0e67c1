"""JSON replies, problem details (RFC 9457), and the URLs that they carry."""

from contextlib import ExitStack
from tempfile import TemporaryFile
from urllib.parse import urlsplit

from flask import Response, request
from werkzeug.wsgi import wrap_file

from receivers.contract import jsontext
from receivers.contract.refusal import PROBLEM_JSON, Refusal
from receivers.standin.errors import Overloaded
from receivers.standin.settings import Settings

SMALL_REPLY = 256 * 1024
MAX_LARGE_WAITING = 128  # Every pending wait may wake at once, for a run with a long summary.
LARGE_WAIT_SECONDS = 20


def json_reply(value: object, status: int = 200) -> Response:
    return bytes_reply((jsontext.dumps(value) + "\n").encode(), "application/json", status)


def bytes_reply(body: bytes, content_type: str, status: int = 200) -> Response:
    """A large body waits for its client in a temporary file, and not in memory."""
    if len(body) <= SMALL_REPLY:
        return Response(body, status, content_type=content_type)
    try:
        with ExitStack() as on_error:
            file = on_error.enter_context(TemporaryFile())
            file.write(body)
            file.seek(0)
            on_error.pop_all()
    except OSError as error:
        why = f"The reply could not be written to a temporary file: {error.strerror}"
        raise Overloaded(why) from None
    content = wrap_file(request.environ, file, SMALL_REPLY)
    headers = {"Content-Length": str(len(body))}
    return Response(content, status, headers, content_type=content_type, direct_passthrough=True)


def problem_reply(error: Refusal, settings: Settings) -> Response:
    body = jsontext.dumps(error.problem(public_url(settings))) + "\n"
    reply = Response(body, error.status, error.headers, content_type=PROBLEM_JSON)
    reply.headers["X-Content-Type-Options"] = "nosniff"
    if error.code == "admin_token_required":  # This makes a browser ask for the token.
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
