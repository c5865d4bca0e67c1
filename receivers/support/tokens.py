"""Mint tokens, compare them by digest, and keep them out of what we store and say."""

import hashlib
import hmac
import re
import secrets
from typing import Any

HIDDEN = "<token>"
# The prefix lets us recognise one of our tokens wherever a sender has misplaced it.
_PREFIX = "cbt_"
_MINTED = re.compile(rf"{_PREFIX}[\w-]{{32}}", re.ASCII)
_SHORT, _LONG = 8, 16
# `platform` is not a whole word in `platform_terminal`, `platform.reaped` or `cross-platform`.
_WORD_START = r"(?<![A-Za-z0-9_])(?<![A-Za-z0-9][.-])"
_WORD_END = r"(?![A-Za-z0-9_]|[.-][A-Za-z0-9])"


def mint() -> str:
    return _PREFIX + secrets.token_urlsafe(24)


def digest(token: str) -> str:
    return hashlib.sha256(token.encode("utf-8", "surrogatepass")).hexdigest()


def matches(token: str, expected_digest: str | None) -> bool:
    return expected_digest is not None and hmac.compare_digest(digest(token), expected_digest)


def bearer(authorization: str | None) -> str | None:
    """The token of an `Authorization` header, whatever the case of its scheme."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def redact(text: str, *known: str | None) -> str:
    """Hide every token that we minted, and the `known` ones, which users may have chosen."""
    for token in known:
        if token and token in text:
            text = re.sub(_pattern(token), HIDDEN, text)
    return _MINTED.sub(HIDDEN, text) if _PREFIX in text else text


def redact_json(value: Any, token: str | None) -> Any:
    """Like `redact`, for a sender's data. Arrays and objects are changed in place.

    A token such as `platform` may be in the data as an ordinary word, and the data must stay
    true. So such a token is hidden only where it follows `Bearer`.
    """
    match value:
        case str() if token and _could_be_a_word(token):
            if token in value:
                value = re.sub(rf"(?<=(?i:bearer) ){re.escape(token)}{_WORD_END}", HIDDEN, value)
            return redact(value)
        case str():
            return redact(value, token)
        case list():
            value[:] = (redact_json(item, token) for item in value)
        case dict():
            items = [(redact_json(k, token), redact_json(v, token)) for k, v in value.items()]
            value.clear()
            value.update(items)
    return value


def _could_be_a_word(token: str) -> bool:
    return len(token) < _SHORT or (token.isalpha() and len(token) < _LONG)


def _pattern(token: str) -> str:
    """The shorter a token is, the more likely it is to be a part of other text by chance."""
    if len(token) >= _LONG:
        return re.escape(token)
    if len(token) >= _SHORT:
        return _WORD_START + re.escape(token) + _WORD_END
    return rf"\A{re.escape(token)}\Z"
