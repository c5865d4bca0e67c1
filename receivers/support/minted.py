"""The tokens that the stand-in mints, and how it finds a token that it does not hold.

This is only for the stand-in, and for a check that runs one. A real service has no such tokens,
so code that runs in production uses `tokens.py`.
"""

import re
import secrets
import string
from collections.abc import Collection, Iterator

from receivers.support import tokens
from receivers.support.tokens import HIDDEN, SHORT, Span

# A token is `cbt_` and 32 characters. It starts like `cbt_7xQ2`, as no word or file name does, so
# that even its start can be recognised.
_PREFIX = "cbt_"
_FIRST = (string.digits, string.ascii_lowercase, string.ascii_uppercase, string.digits)
_REST = 28

# Where a log may have wrapped a line, with its indentation. It may be inside JSON.
_WRAP = r"(?:(?:\\{0,8}\r?\n|(?:\\{1,8}r)?\\{1,8}n)(?:[ \t|>]|\\t){0,80}+)?+"
_START = _WRAP.join([*_PREFIX, *(f"[{each}]" for each in _FIRST)])
# The next line belongs to a token only if it completes the token exactly.
_MINTED = re.compile(
    rf"{_START}(?:(?:{_WRAP}[\w-]){{{_REST}}}(?![\w-])|[\w-]{{0,{_REST}}})", re.ASCII
)
# Version 0.1 minted any 32 characters, so its tokens are told from names such as
# cbt_notes_for_week_12 by their exact length, and by not being words.
_WORD = r"(?>[A-Z]?[a-z]+\d*|[A-Z]+\d*|\d+)"
_END = "(?![A-Za-z0-9])"
_FULL_LENGTH = re.compile(
    rf"{_PREFIX}(?=[\w-]{{32}}{_END})(?!(?:{_WORD}[_-]){{2,16}}{_WORD}{_END})[\w-]{{32}}",
    re.ASCII,
)

# Where any token may stand: after `Bearer`, or as a word in one of the usual alphabets.
_UNQUOTED = r"[!#-&(-\[\]-~]"  # Visible ASCII, except quotes and the backslash.
_CANDIDATES = [
    re.compile(rf"(?i:bearer) +({_UNQUOTED}+)"),
    re.compile(rf"{_UNQUOTED}{{{SHORT},}}"),
    re.compile(rf"[A-Za-z0-9_.~+/-]{{{SHORT},}}=*"),
    re.compile(rf"[A-Za-z0-9_-]{{{SHORT},}}"),
]
# Hashing every word is slow. In a longer body, only the ends and the credentials are searched.
WORD_SEARCH = 256 * 1024
_CREDENTIALS = [re.compile(f"{word} +[!-~]{{1,5000}}") for word in ("Bearer", "bearer", "BEARER")]


def mint() -> str:
    return _PREFIX + "".join(map(secrets.choice, _FIRST)) + secrets.token_urlsafe(_REST)[:_REST]


class Mask(tokens.Mask):
    """Also hides every token that we minted, even if a log has cut it short or wrapped it."""

    def hide(self, text: str, *, is_data: bool) -> str:
        text = super().hide(text, is_data=is_data)
        if len(text) < SHORT:
            return text
        text = _FULL_LENGTH.sub(HIDDEN, _MINTED.sub(HIDDEN, text))
        for token in self.known:
            if _FULL_LENGTH.fullmatch(token):
                # A token that we hold is also found by a piece, wherever the log has cut it.
                for offset in range(len(_PREFIX), len(token) - SHORT + 1, SHORT // 2):
                    if token[offset : offset + SHORT] in text:
                        text = tokens.replace_spans(text, _pieces(token, offset, text))
        return text


def redact(text: str, *known: str | None) -> str:
    return Mask(*known).in_text(text)


def recognise(body: bytes, digests: Collection[str]) -> set[str]:
    """The tokens in a body that have these digests. This finds a token that a user chose."""
    text = body.decode("latin-1")
    if len(text) > 2 * WORD_SEARCH:
        credentials = [found for pattern in _CREDENTIALS for found in pattern.findall(text)]
        text = " ".join([text[:WORD_SEARCH], *credentials, text[-WORD_SEARCH:]])
    text = re.sub(r"\\(?:[bfnrt]|u[0-9A-Fa-f]{4})", " ", tokens.unescaped(text))
    words = {word for pattern in _CANDIDATES for word in pattern.findall(text)}
    words |= {word.rstrip(".,;:)]}>`") for word in words}
    return {word for word in words if tokens.digest(word) in digests}


def _pieces(token: str, offset: int, text: str) -> Iterator[Span]:
    """Each piece of the token in the text that has the token's characters at `offset`."""
    end = 0
    while (start := text.find(token[offset : offset + SHORT], end)) >= 0:
        origin, earliest = start - offset, max(start - offset, end)
        end = start + SHORT
        while start > earliest and text[start - 1] == token[start - 1 - origin]:
            start -= 1
        while end < min(origin + len(token), len(text)) and text[end] == token[end - origin]:
            end += 1
        yield start, end
