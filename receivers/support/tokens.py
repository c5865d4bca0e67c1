"""Mint tokens, compare them by digest, and keep them out of what we store and say."""

import hashlib
import hmac
import re
import secrets
from typing import Any

HIDDEN = "<token>"
# The prefix lets us recognise one of our tokens wherever a sender has misplaced it.
_MINTED = re.compile(r"cbt_[\w-]{32}")


def mint() -> str:
    return "cbt_" + secrets.token_urlsafe(24)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode("utf-8", "surrogatepass")).hexdigest()


def matches(token: str, expected_digest: str | None) -> bool:
    return expected_digest is not None and hmac.compare_digest(digest(token), expected_digest)


def bearer(authorization: str | None) -> str | None:
    """The token of an `Authorization` header, whatever the case of its scheme."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def redact(text: str, *known: str | None) -> str:
    for token in known:
        # Replacing a very short token would shred ordinary words.
        if token and (len(token) >= 8 or token == text):
            text = text.replace(token, HIDDEN)
    return _MINTED.sub(HIDDEN, text)


def redact_json(value: Any, token: str | None) -> Any:
    match value:
        case str():
            return redact(value, token)
        case list():
            return [redact_json(item, token) for item in value]
        case dict():
            return {redact(key, token): redact_json(item, token) for key, item in value.items()}
    return value
