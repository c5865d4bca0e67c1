"""Make a stranger's text safe for a log line, a terminal, a report or a text column."""

import json
import re
from collections.abc import Iterable

# Controls, line separators, bidirectional overrides, surrogates and the two that XML forbids.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
)


def cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters)"


def printable(text: str) -> str:
    """`text` on one line, with escapes for whatever would not show as itself."""
    return _UNSAFE.sub(lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), text)


def printable_lines(text: str) -> str:
    """Like `printable`, but keeps line breaks and indentation."""
    return "\n".join(printable(line.expandtabs(4)) for line in re.split(r"\r?\n", text))


def quote(value: object, limit: int = 120) -> str:
    """A JSON value as a message shows it."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    if isinstance(value, str):
        return printable(json.dumps(cut(value, limit), ensure_ascii=False))
    return cut(json.dumps(value, default=str), limit)


def either(names: Iterable[str]) -> str:
    *others, last = map(quote, names)
    return f"{', '.join(others)} or {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
