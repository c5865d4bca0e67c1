"""Read what a request sent, within limits."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from flask import g, request

from receivers.contract import jsontext
from receivers.contract.refusal import FieldError
from receivers.contract.request import body_too_large, is_json, malformed_json
from receivers.standin.errors import ControlError
from receivers.standin.service.one_at_a_time import OneAtATime
from receivers.standin.settings import CLIENT_SOCKET, MAX_CONTROL_BODY
from receivers.support import hints, minted, tokens
from receivers.support.text import cut, either, printable, quote

SMALL_BODY = 64 * 1024
MAX_LARGE_WAITING = 16
LARGE_WAIT_SECONDS = 5

Shape = TypeVar("Shape", bound=msgspec.Struct)


class Bodies:
    """Lets large bodies into memory one at a time. Until then, the WSGI server keeps them."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._large = OneAtATime(MAX_LARGE_WAITING, LARGE_WAIT_SECONDS, "large bodies are arriving")

    @contextmanager
    def read(self, environ: Mapping[str, Any]) -> Iterator[bytes | None]:
        """The whole body, or None if it is over the limit. Werkzeug would cut a chunked one."""
        declared = environ.get("CONTENT_LENGTH", "")
        size = int(declared) if declared.isdecimal() else None
        if size is not None and size > self._limit:
            yield None
            return
        wanted = self._limit + 1 if size is None else size
        stream = environ["wsgi.input"]
        body = stream.read(min(wanted, SMALL_BODY))
        if len(body) < SMALL_BODY:
            yield body if len(body) <= self._limit else None
            return
        with self._large.admitted():
            body += stream.read(wanted - len(body))
            yield body if len(body) <= self._limit else None


def client_has_left() -> bool:
    """False if the WSGI server does not let us see the connection, as under granian."""
    client = request.environ.get(CLIENT_SOCKET) or request.environ.get("gunicorn.socket")
    if client is None:
        return False
    try:
        # The base class's method works on a TLS socket too.
        if socket.socket.recv(client, 1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
            return False
        # A client that closed only its sending side must not take an early reply as the real one.
        client.shutdown(socket.SHUT_RDWR)
    except OSError as error:
        return not isinstance(error, BlockingIOError | TimeoutError)
    return True


def tokens_sent() -> list[str]:
    """The tokens in this request's Authorization header and control body."""
    body = g.get("control_document", {})
    decoys = body.get("decoys") if isinstance(body.get("decoys"), dict) else {}
    bearer = tokens.bearer(request.headers.get("Authorization"))
    sent = (bearer, body.get("token"), decoys.get("service_token"))
    return [token for token in sent if isinstance(token, str)]


def control_body(shape: type[Shape]) -> Shape:
    if not is_json(request.content_type):  # Any web page can post the other types.
        raise ControlError(
            "unsupported_media_type",
            f"Content-Type is {quote(request.content_type)}. Send application/json.",
        )
    with Bodies(MAX_CONTROL_BODY).read(request.environ) as body:
        if body is None:
            raise ControlError("body_too_large", body_too_large(MAX_CONTROL_BODY))
    g.control_body = body  # If this call is refused, it may turn out to be a misdirected callback.
    try:
        document = jsontext.parse(body)
    except jsontext.MalformedJson as error:
        raise ControlError("malformed_json", malformed_json(error)) from None
    if not isinstance(document, dict):
        raise ControlError("invalid_request", "The body is not an object. Send a JSON object.")
    g.control_document = document
    return convert(document, shape, strict=True)


def query(shape: type[Shape]) -> Shape:
    return convert(request.args.to_dict(), shape, strict=False)


def no_query() -> None:
    """Refuse any query parameter. Otherwise `DELETE ...?dry_run=true` would really delete."""
    query(msgspec.Struct)


def convert(document: Mapping[str, Any], shape: type[Shape], *, strict: bool) -> Shape:
    """Convert field by field, so that a 422 lists every error and not just the first."""
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    errors = [
        FieldError("invalid_request", name, f"{name} is missing. Add it.")
        for name, field in fields.items()
        if field.required and name not in document
    ]
    values = {}
    for name, value in document.items():
        if name not in fields:
            advice = f"Use {either(fields)}" if fields else "This call takes none"
            key = minted.redact(name, *tokens_sent())  # A token that was cut would be missed later.
            detail = f"{quote(key)} is not a known key. {advice}."
            errors.append(FieldError("invalid_request", printable(cut(key, 120)), detail))
            continue
        try:
            values[name] = msgspec.convert(value, fields[name].type, strict=strict)
            msgspec.json.encode(values[name])  # A text column refuses an unpaired surrogate.
        except (msgspec.ValidationError, UnicodeError) as error:
            why = printable(cut(minted.redact(str(error), *tokens_sent()), 300)).replace(
                "`$", f"`{name}"
            )
            hint = hints.allowed(error, fields[name].type)
            errors.append(FieldError("invalid_request", name, f"{name}: {why}.{hint}"))
    if errors:
        raise ControlError.listing(errors[:20])
    return shape(**values)
