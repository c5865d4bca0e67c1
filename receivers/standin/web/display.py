"""Template filters for untrusted text. Jinja escapes markup, and these make the rest readable."""

import codecs
import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from flask import url_for
from markupsafe import Markup

from receivers.standin.records import RunRecord, now
from receivers.support.text import cut, printable_lines, revealed

_STRING = r'"(?:[^"\\]|\\.)*'
# A string (perhaps cut off), an empty container, a punctuation mark, or any other text.
_JSON_TOKEN = re.compile(
    _STRING + r'["\\]?|\{\s*\}|\[\s*\]|[{}\[\],:]|[^\s"{}\[\],:](?:[^"{}\[\],:]*[^\s"{}\[\],:])?'
)
_JSON_START = re.compile(r'["{}\[\],:]|(true|false|null|-?\d[\d.eE+-]*)$')
# The end of a string that was cut inside an escape, or between the two halves of an emoji.
_CUT_ESCAPE = re.compile(r"(?<!\\)((?:\\\\)*)(\\u[dD][89abAB]\w\w)?(\\(u\w{0,3})?)?$")
_QUOTED_OR_CODE = re.compile(f'({_STRING}")|`([^`]+)`|[^"`]+|.')
_UNSEEN_SPACE = re.compile(r"^\s+|\s+$|\s{2,}")


def text(value: object) -> str:
    """A diagnostic, which may be any JSON value."""
    words = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return printable_lines(cut(words, 2000))


def exact(name: str) -> str:
    """An id or a path. One that would look like another is shown as a quoted JSON string."""
    if revealed(name) == name and not _UNSEEN_SPACE.search(name):
        return name
    return revealed(json.dumps(name, ensure_ascii=False))


def message(words: str, is_run: Callable[[str], bool] | None = None) -> Markup:
    """One of our own messages, with `code` and "quoted values" set as code.

    A quoted value came from a sender, so backticks inside it stay as they are. In "run `ID`", the
    id becomes a link only if `is_run` says that this run exists.
    """
    parts: list[str] = []
    for part in _QUOTED_OR_CODE.finditer(words):
        if not part.lastindex:
            parts.append(part[0])
            continue
        code = Markup("<code>{}</code>").format(revealed(part[1] or part[2]))
        if is_run and part[2] and words.endswith(" run ", 0, part.start()) and is_run(part[2]):
            code = Markup('<a href="{}">{}</a>').format(url_for("pages.run", run_id=part[2]), code)
        parts.append(code)
    return Markup().join(parts)


def body(start: bytes, is_whole: bool) -> str:
    """A body, or its start. JSON is indented, and other text is left as it is."""
    # Unless it is told that the text is whole, this decoder drops a character that was cut in two.
    decoded = codecs.getincrementaldecoder("utf-8-sig")("backslashreplace").decode(start, is_whole)
    if _is_json(decoded, is_whole):
        decoded = _indented(decoded)
    return revealed(printable_lines(decoded)) + ("" if is_whole else "…")


def _is_json(source: str, is_whole: bool) -> bool:
    if not is_whole:
        *before_the_cut, _ = _JSON_TOKEN.findall(source) or [""]
        return source.lstrip().startswith(("{", "[")) and all(
            map(_JSON_START.match, before_the_cut)
        )
    try:
        json.loads(source)
    except (ValueError, RecursionError):
        return False
    return True


def _indented(source: str) -> str:
    """Works token by token, so that every number keeps its digits and the text may end anywhere."""
    pieces, depth = [], 0
    for token in _JSON_TOKEN.findall(source):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        line = "\n" + "  " * min(depth, 20)
        if token.startswith('"'):
            token = _unescaped(token)
        spaced = {":": ": ", "}": line + "}", "]": line + "]"}
        pieces.append(token + line if token in ("{", "[", ",") else spaced.get(token, token))
    return "".join(pieces)


def _unescaped(string: str) -> str:
    r"""Show \u4efb as the character that it stands for, also in a string that was cut off."""
    with suppress(ValueError):
        return json.dumps(json.loads(string), ensure_ascii=False)
    with suppress(ValueError):
        closed = _CUT_ESCAPE.sub(r"\1", string, count=1) + '"'
        return json.dumps(json.loads(closed), ensure_ascii=False)[:-1]
    return string


def why_open(run: RunRecord) -> str:
    """The diagnosis in words. `all_rejected` also covers a run whose updates were accepted."""
    if run.refused:
        return (
            "Updates accepted, other attempts refused" if run.accepted else "All attempts refused"
        )
    return "Only updates have arrived" if run.accepted else "No callback has arrived"


def age(moment: datetime) -> str:
    seconds = (now() - moment).total_seconds()
    for unit, size in ("d", 86_400), ("h", 3600), ("min", 60):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit}"
    return "< 1 min"


def clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
