"""Read what a request sent, within limits."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from flask import g, request

from receivers.core import validators
from receivers.protocol import jsontext
from receivers.protocol.api import FieldError
from receivers.protocol.errors import ControlError, Overloaded
from receivers.protocol.settings import MAX_CONTROL_BODY
from receivers.support import hints
from receivers.support.text import cut, either, printable, quote

SMALL_BODY = 64 * 1024
MAX_LARGE_WAITING = 16
LARGE_WAIT_SECONDS = 5

Shape = TypeVar("Shape", bound=msgspec.Struct)


class Bodies:
    """Lets large bodies into memory one at a time. Until then they are the WSGI server's."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = threading.Semaphore(MAX_LARGE_WAITING)
        self._turn = threading.Lock()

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
        with self._large_turn():
            body += stream.read(wanted - len(body))
            yield body if len(body) <= self._limit else None

    @contextmanager
    def _large_turn(self) -> Iterator[None]:
        admitted = False
        if self._line.acquire(blocking=False):
            admitted = self._turn.acquire(timeout=LARGE_WAIT_SECONDS)
            self._line.release()
        if not admitted:
            raise Overloaded("Too many large bodies are arriving at once")
        try:
            yield
        finally:
            self._turn.release()


def control_body(shape: type[Shape]) -> Shape:
    if not validators.is_json(request.content_type):  # a web page can post the others unasked
        raise ControlError(
            "unsupported_media_type",
            f"Content-Type is {quote(request.content_type)}. Send application/json.",
        )
    with Bodies(MAX_CONTROL_BODY).read(request.environ) as body:
        if body is None:
            raise ControlError("body_too_large", validators.body_too_large(MAX_CONTROL_BODY))
    g.control_body = body  # If this call is refused, it may turn out to be a misdirected callback.
    try:
        document = jsontext.parse(body)
    except jsontext.MalformedJson as error:
        raise ControlError("malformed_json", validators.malformed_json(error)) from None
    if not isinstance(document, dict):
        raise ControlError("invalid_request", "The body is not an object. Send a JSON object.")
    return convert(document, shape, strict=True)


def query(shape: type[Shape]) -> Shape:
    return convert(request.args.to_dict(), shape, strict=False)


def no_query() -> None:
    """Or `DELETE ...?dry_run=true` would delete."""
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
            mend = f"Use {either(fields)}" if fields else "This call takes none"
            detail = f"{quote(name)} is not a known key. {mend}."
            errors.append(FieldError("invalid_request", printable(cut(name, 120)), detail))
            continue
        try:
            values[name] = msgspec.convert(value, fields[name].type, strict=strict)
            msgspec.json.encode(values[name])  # refuses half an emoji, as a text column would
        except (msgspec.ValidationError, UnicodeError) as error:
            why = printable(cut(str(error), 300)).replace("`$", f"`{name}")
            hint = hints.allowed(error, fields[name].type)
            errors.append(FieldError("invalid_request", name, f"{name}: {why}.{hint}"))
    if errors:
        raise ControlError.listing(errors[:20])
    return shape(**values)
