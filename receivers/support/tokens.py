"""Mint tokens, compare them by digest, and keep them out of what we store and say."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Collection
from typing import Any

HIDDEN = "<token>"
# The prefix lets us recognise one of our tokens wherever a sender has misplaced it.
_PREFIX = "cbt_"
_MINTED = re.compile(rf"{_PREFIX}[\w-]{{32}}", re.ASCII)
_SHORT, _LONG = 8, 16
# `platform` is not a whole word in `platform_terminal`, `platform.reaped` or `cross-platform`.
# It is one after an escape, such as \n or %20.
_WORD_START = (
    r"(?:(?<![A-Za-z0-9_])(?<![A-Za-z0-9][.-])"
    r"|(?<=\\[bfnrt])|(?<=\\u[0-9A-Fa-f]{4})|(?<=%[0-9A-F]{2}))"
)
_WORD_END = r"(?![A-Za-z0-9_]|[.-][A-Za-z0-9])"
# How JSON, JSON inside JSON, or a URL may escape a visible ASCII character.
_ESCAPED = re.compile(r'(?:\\{1,8}u00|%)([2-7][0-9A-Fa-f])|\\{1,8}([/"\\])')
_ASCII_ESCAPE = re.compile(r"\\u00[2-7]")
_SPECIAL = re.compile(r"[^A-Za-z0-9_.-]")
# Where a token may stand in other text: after `Bearer`, or as a word in one of the usual alphabets.
_UNQUOTED = r"[!#-&(-\[\]-~]"  # Visible ASCII, except quotes and the backslash.
_WORDS = [
    re.compile(rf"(?i:bearer) +({_UNQUOTED}+)"),
    re.compile(rf"{_UNQUOTED}{{{_SHORT},}}"),
    re.compile(rf"[A-Za-z0-9_.~+/-]{{{_SHORT},}}=*"),
    re.compile(rf"[A-Za-z0-9_-]{{{_SHORT},}}"),
]
# Hashing every word is slow. In a longer body, only the ends and the credentials are searched.
WORD_SEARCH = 256 * 1024
_CREDENTIALS = [re.compile(f"{word} +[!-~]{{1,5000}}") for word in ("Bearer", "bearer", "BEARER")]


def mint() -> str:
    return _PREFIX + secrets.token_urlsafe(24)


def digest(token: str) -> str:
    """The token's SHA-256, in hexadecimal."""
    return hashlib.sha256(token.encode("utf-8", "surrogatepass")).hexdigest()


def matches(token: str, expected_digest: str | None) -> bool:
    return expected_digest is not None and hmac.compare_digest(digest(token), expected_digest)


def bearer(authorization: str | None) -> str | None:
    """The token of an `Authorization` header, whatever the case of its scheme."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def redact(text: str, *known: str | None) -> str:
    """Hide every token that we minted, and the `known` ones, which users may have chosen."""
    return _hide(text, known, as_data=False)


def redact_bytes(body: bytes, *known: str | None) -> bytes:
    """Like `redact_json`, for a body as it was sent. All other bytes stay as they are."""
    text = body.decode("latin-1")  # One character for each byte, whatever the body's encoding.
    hidden = _hide(text, known, as_data=True)
    for token in known:  # A body in UTF-16 is refused, but it is still stored.
        if token and len(token) >= _SHORT:
            hidden = hidden.replace("\0".join(token), "\0".join(HIDDEN))
    return body if hidden == text else hidden.encode("latin-1")


def redact_json(value: Any, *known: str | None) -> Any:
    """Like `redact`, for a sender's data. Arrays and objects are changed in place.

    A token such as `platform` may be in the data as an ordinary word, and the data must stay
    true. So such a token is hidden only where it follows `Bearer`.
    """
    match value:
        case str():
            return _hide(value, known, as_data=True)
        case list():
            value[:] = (redact_json(item, *known) for item in value)
        case dict():
            items = [(redact_json(k, *known), redact_json(v, *known)) for k, v in value.items()]
            value.clear()
            value.update(items)
    return value


def recognise(body: bytes, digests: Collection[str]) -> set[str]:
    """The tokens in a body that have these digests. This finds a token that we do not hold."""
    text = body.decode("latin-1")
    if len(text) > 2 * WORD_SEARCH:
        credentials = [found for pattern in _CREDENTIALS for found in pattern.findall(text)]
        text = " ".join([text[:WORD_SEARCH], *credentials, text[-WORD_SEARCH:]])
    text = _ESCAPED.sub(lambda found: found[2] or chr(int(found[1], 16)), text)
    text = re.sub(r"\\(?:[bfnrt]|u[0-9A-Fa-f]{4})", " ", text)
    words = {word for pattern in _WORDS for word in pattern.findall(text)}
    words |= {word.rstrip(".,;:)]}>`") for word in words}
    return {word for word in words if digest(word) in digests}


def _hide(text: str, known: Collection[str | None], *, as_data: bool) -> str:
    for token in filter(None, known):
        if token in text or _may_be_escaped(token, text):
            text = re.sub(_pattern(token, as_data), HIDDEN, text)
    return _MINTED.sub(HIDDEN, text) if _PREFIX in text else text


def _may_be_escaped(token: str, text: str) -> bool:
    """A pattern is slow to build, so first look for the longest part that no encoder escapes."""
    if "\\" not in text and "%" not in text:
        return False
    return max(_SPECIAL.split(token), key=len) in text or bool(_ASCII_ESCAPE.search(text))


def _pattern(token: str, as_data: bool) -> str:
    """The shorter a token is, the more likely it is to be a part of other text by chance."""
    spelled = "".join(map(_spellings, token))
    could_be_a_word = len(token) < _SHORT or (token.isalpha() and len(token) < _LONG)
    if as_data and could_be_a_word:
        return rf"(?<=(?i:bearer) ){spelled}{_WORD_END}"
    if len(token) >= _LONG:
        return spelled
    if len(token) >= _SHORT:
        return _WORD_START + spelled + _WORD_END
    return rf"\A{spelled}\Z"


def _spellings(character: str) -> str:
    backslashes = r"\\{0,8}" if character in '/"\\' else ""
    escaped = rf"(?:\\{{1,8}}u00|%)(?i:{ord(character):02x})"
    return f"(?:{escaped}|{backslashes}{re.escape(character)})"
