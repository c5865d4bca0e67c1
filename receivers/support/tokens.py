"""Compare tokens by digest, and keep the ones that we hold out of what we store and say.

A token may come from a request, so no pattern is built from one. All of this takes time in
proportion to the text.
"""

import hashlib
import heapq
import hmac
import re
from collections.abc import Iterable, Iterator
from typing import Any

HIDDEN = "<token>"
# The shorter a token is, the more likely it is to be a part of other text by chance.
SHORT, LONG = 8, 16

# `platform` is not a whole word in `platform_terminal`, `platform.reaped` or `cross-platform`.
# It is one after an escape, such as \n or %20.
_WORD_START = re.compile(
    r"(?<![A-Za-z0-9_])(?<![A-Za-z0-9][.-])"
    r"|(?<=\\[bfnrt])|(?<=\\u[0-9A-Fa-f]{4})|(?<=%[0-9A-F]{2})"
)
_WORD_END = re.compile(r"(?![A-Za-z0-9_]|[.-][A-Za-z0-9])")
_AFTER_BEARER = re.compile(r"(?<=bearer )", re.IGNORECASE)
# How a URL or JSON, even inside another one, may write a visible ASCII character.
_ESCAPE = re.compile(r'(?:%(?:25)*|\\++u00)([2-7][0-9A-Fa-f])|\\++([/"])|\\{2,}')
_ESCAPED_PLAIN = re.compile(r"\\u00(?:2[de]|3\d|[46][1-9a-f]|[57][\da]|5f)", re.IGNORECASE)
_PLAIN = re.compile(r"[A-Za-z0-9_.-]*")  # Encoders usually leave these characters as they are.

Span = tuple[int, int]


def digest(token: str) -> str:
    """The token's SHA-256, in hexadecimal."""
    return hashlib.sha256(_encoded(token)).hexdigest()


def equal(one: str, other: str) -> bool:
    """Compare two tokens, or two digests, in a time that does not tell where they differ."""
    return hmac.compare_digest(_encoded(one), _encoded(other))


def matches(token: str, expected_digest: str | None) -> bool:
    return expected_digest is not None and equal(digest(token), expected_digest)


def bearer(authorization: str | None) -> str | None:
    """The token of an `Authorization` header, whatever the case of its scheme."""
    scheme, _, token = (authorization or "").strip().partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


class Mask:
    """Hides the `known` tokens, also where JSON or a URL has escaped them, and nothing else."""

    def __init__(self, *known: str | None) -> None:
        # Longest first, so that hiding one token does not leave the rest of a longer one.
        self.known = sorted({token for token in known if token}, key=len, reverse=True)
        self._plain_parts = {token: _plain_part(token) for token in self.known}

    def in_text(self, text: str) -> str:
        """For a message or a log line."""
        return self.hide(text, is_data=False)

    def in_json(self, value: Any) -> Any:
        """For a sender's data. The result is a copy."""
        if isinstance(value, str):
            return self.hide(value, is_data=True)
        if isinstance(value, list):
            return [self.in_json(item) for item in value]
        if isinstance(value, dict):
            return {self.in_json(name): self.in_json(item) for name, item in value.items()}
        return value

    def in_body(self, body: bytes) -> bytes:
        """For a body as it was sent. All other bytes stay as they are."""
        text = body.decode("latin-1")  # One character for each byte, whatever the body's encoding.
        hidden = self.hide(text, is_data=True)
        if "\0" in text:  # A body in UTF-16 is refused, but it is still stored.
            for token in self.known:
                if len(token) >= SHORT:
                    hidden = hidden.replace("\0".join(token), "\0".join(HIDDEN))
        return body if hidden == text else hidden.encode("latin-1")

    def hide(self, text: str, *, is_data: bool) -> str:
        """Data must stay true, so there a token that could be a word is hidden in fewer places."""
        for token in self.known:
            if len(token) <= len(text):
                # Escaped first, or the backslash of a leading \/ would be left behind.
                if _may_be_escaped(self._plain_parts[token], text):
                    text = _without(text, _where_escaped(token, text), token, is_data)
                if token in text:
                    text = _without(text, _where(token, text), token, is_data)
        return text


def redact(text: str, *known: str | None) -> str:
    return Mask(*known).in_text(text)


def redact_json(value: Any, *known: str | None) -> Any:
    return Mask(*known).in_json(value)


def redact_everywhere(text: str, token: str) -> str:
    """For text that leaves with the token. This hides it even inside a word, unless it is tiny."""
    if len(token) > 5:
        text = text.replace(token, HIDDEN)
        if "\\" not in text and "%" not in text:
            return text
    return redact(text, token)


def unescaped(text: str) -> str:
    """`text` with each escaped ASCII character written plainly, and repeated backslashes as one."""
    return _ESCAPE.sub(_meaning, text)


def replace_spans(text: str, spans: Iterable[Span]) -> str:
    """Hide these parts of the text. They are in order, and one that overlaps another is skipped."""
    kept, position = [], 0
    for start, end in spans:
        if start >= position:
            kept.append(text[position:start])
            position = end
    return HIDDEN.join([*kept, text[position:]])


def _encoded(token: str) -> bytes:
    return token.encode("utf-8", "surrogatepass")


def _without(text: str, spans: Iterable[Span], token: str, is_data: bool) -> str:
    if len(token) >= LONG:
        return replace_spans(text, spans)
    if is_data and (len(token) < SHORT or token.isalpha()):  # such as `platform`
        before = _AFTER_BEARER
    elif len(token) >= SHORT:
        before = _WORD_START
    else:
        return HIDDEN if (0, len(text)) in spans else text
    words = (
        each for each in spans if before.match(text, each[0]) and _WORD_END.match(text, each[1])
    )
    return replace_spans(text, words)


def _where(token: str, text: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(token, end)) >= 0:
        end = start + len(token)
        yield start, end


def _plain_part(token: str) -> str | None:
    """A part of the token that encoders leave as it is. None if they leave all of it."""
    return None if _PLAIN.fullmatch(token) else max(_PLAIN.findall(token[:64]), key=len)


def _may_be_escaped(plain_part: str | None, text: str) -> bool:
    """Undoing the escapes is slow, and most texts have none that could hide the token."""
    if "\\" not in text and "%" not in text:
        return False
    return (plain_part is not None and plain_part in text) or bool(_ESCAPED_PLAIN.search(text))


def _where_escaped(token: str, text: str) -> Iterator[Span]:
    """Find the token in the unescaped text, and say where that is in the text itself."""
    plain = unescaped(text)
    # A token may itself hold something like %2F, which JSON keeps and a URL escapes again.
    spellings = {token, unescaped(token).rstrip("\\") or token}
    if not any(each in plain for each in spellings):
        return
    found = heapq.merge(*(_where(each, plain) for each in sorted(spellings, key=len)))
    escapes = _ESCAPE.finditer(text)
    escape, shift, last_end = next(escapes, None), 0, 0

    def in_text(place: int) -> int:
        nonlocal escape, shift
        while escape and escape.start() - shift < place:
            shift += len(escape[0]) - 1  # Each escape stands for one character.
            escape = next(escapes, None)
        return place + shift

    for start, end in found:
        if start >= last_end:
            last_end = end
            yield in_text(start), in_text(end)


def _meaning(escape: re.Match[str]) -> str:
    return chr(int(escape[1], 16)) if escape[1] else escape[2] or "\\"
