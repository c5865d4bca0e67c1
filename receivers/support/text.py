"""Make untrusted text safe for a log line, a terminal, a report or a text column."""

import json
import re
from collections.abc import Iterable

# Control characters, line separators, bidirectional overrides, surrogates, and the two
# noncharacters that XML forbids.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)
# Characters with no shape, and spaces that look like the ordinary one. The joiner and the
# variation selector that follow an emoji are part of it, and are not matched.
_INVISIBLE = re.compile(
    r"(?!(?<=[\u2190-\u2bff\ufe0f\U0001f000-\U0001faff])[\u200d\ufe0f])"
    r"[\xa0\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2000-\u200f\u2028-\u202f"
    r"\u205f-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff]"
)


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters)"


def printable(text: str) -> str:
    """`text` on one line, with an escape for each character that could disturb the output."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), text)


def printable_lines(text: str) -> str:
    """Like `printable`, but keeps line breaks and indentation."""
    return "\n".join(printable(line.expandtabs(4)) for line in re.split(r"\r?\n", text))


def revealed(text: str) -> str:
    """`text` with a JSON escape for each invisible character, such as a zero-width space."""
    return _INVISIBLE.sub(lambda found: json.dumps(found[0])[1:-1], text)


def quote(value: object, limit: int = 120) -> str:
    """A JSON value as a message shows it."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    if isinstance(value, str):
        return revealed(printable(json.dumps(cut(value, limit), ensure_ascii=False)))
    return cut(json.dumps(value, default=str), limit)


def either(names: Iterable[str]) -> str:
    *others, last = map(quote, names)
    return f"{', '.join(others)} or {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def split_names(*lists: str) -> list[str]:
    """The names in variables or flags, which separate them with commas or spaces."""
    return [name for text in lists for name in text.replace(",", " ").split()]
