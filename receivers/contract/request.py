"""Read a callback's headers and body. This needs no run, so it can be done before the lock."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from receivers.contract import jsontext
from receivers.contract.refusal import Refusal
from receivers.contract.rules import MAX_BODY
from receivers.support import tokens
from receivers.support.text import quote

# ASGI gives bytes. AWS Lambda may give a list of values, or None.
HeaderValue = str | bytes | Sequence[str | bytes | None] | None


class Headers(Protocol):
    """Any mapping, or a web framework's headers."""

    def items(self) -> Iterable[tuple[str | bytes, HeaderValue]]: ...


class CallbackRequest:
    """Everything here is untrusted input."""

    def __init__(
        self, headers: Headers | None, body: bytes | None, max_body: int = MAX_BODY
    ) -> None:
        given = () if headers is None else headers.items()
        fields = {_text(name).lower(): _text(value) for name, value in given}
        self.token = tokens.bearer(fields.get("authorization"))
        self.token_digest = self.token and tokens.digest(self.token)
        self.user_agent = fields.get("user-agent")
        self.content_type = fields.get("content-type")
        self._body = body if body is not None and len(body) <= max_body else None
        self._encoding = fields.get("content-encoding")
        self._max_body = max_body

    @property
    def body(self) -> bytes | None:
        """None if it is over the limit. A bytearray is not copied until it is needed."""
        if self._body is not None:
            self._body = bytes(self._body)
        return self._body

    def has_token(self, digest: str | None) -> bool:
        """Does the request carry the token that has this digest?"""
        return bool(digest and self.token_digest and tokens.equal(self.token_digest, digest))

    def parse(
        self, *, exact: bool = False, masking: type[tokens.Mask] = tokens.Mask
    ) -> dict[str, Any] | Refusal:
        """The body as an object, or why it cannot be read."""
        if (body := self.body) is None:
            return Refusal("body_too_large", body_too_large(self._max_body))
        if self._encoding and self._encoding.strip().lower() != "identity":
            sent = quote(masking(self.token).in_text(self._encoding))
            return Refusal(
                "unsupported_encoding",
                f'Content-Encoding is {sent}, and only "identity" is allowed. '
                "Send the body uncompressed.",
            )
        try:
            document = jsontext.parse(body, exact=exact)
        except jsontext.TooManyValues as error:
            return Refusal("body_too_large", f"The body {error}. Send a link to so much data.")
        except jsontext.MalformedJson as error:
            return Refusal("malformed_json", malformed_json(error))
        if not isinstance(document, dict):
            # A string may hold anything, a token included, so only its kind is named.
            sent = "a string" if isinstance(document, str) else quote(document)
            return Refusal("invalid_payload", f"The body is {sent}. Send a JSON object.")
        return document


def _text(value: HeaderValue) -> str:
    if isinstance(value, bytes):
        return value.decode("latin-1")
    if isinstance(value, list | tuple):  # RFC 9110 section 5.3 joins a repeated header this way.
        return ", ".join(filter(None, map(_text, value)))
    return "" if value is None else str(value)


def body_too_large(max_body: int) -> str:
    return f"The body is over the limit of {max_body:,} bytes. Cut long text, or send a link to it."


def malformed_json(error: jsontext.MalformedJson) -> str:
    return f"The body {error}. Send one whole JSON object, in UTF-8."


def is_json(content_type: str | None) -> bool:
    media_type = (content_type or "").partition(";")[0].strip().lower()
    return media_type == "application/json" or (
        media_type.startswith("application/") and media_type.endswith("+json")
    )
