"""Template filters. Jinja escapes markup; these deal with length, controls and digits."""

import json
import re
from contextlib import suppress
from datetime import datetime

from receivers.core.records import now
from receivers.protocol import jsontext
from receivers.support import tokens
from receivers.support.text import cut, printable_lines

# A string (perhaps cut off), an empty container, a mark of punctuation, or a bare word.
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:]+')


def text(value: object) -> str:
    return printable_lines(cut(value if isinstance(value, str) else jsontext.dumps(value), 2000))


def body(data: bytes, is_json: bool) -> str:
    """The start of a body. JSON is indented token by token, so no number is ever parsed."""
    decoded = data.decode("utf-8-sig", "backslashreplace")
    return printable_lines(tokens.redact(_indented(decoded) if is_json else decoded))


def _indented(source: str) -> str:
    pieces, depth = [], 0
    for token in _JSON_TOKEN.findall(source):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line = "\n" + "  " * min(depth, 20)
        if token.startswith('"'):
            with suppress(ValueError):  # shows \u4efb as the character that it stands for
                token = json.dumps(json.loads(token), ensure_ascii=False)
        spaced = {":": ": ", "}": line + "}", "]": line + "]"}
        pieces.append(token + line if token in ("{", "[", ",") else spaced.get(token, token))
    return "".join(pieces)


def age(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    for unit, size in ("d", 86_400), ("h", 3600), ("min", 60):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit}"
    return "< 1 min"


def clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
