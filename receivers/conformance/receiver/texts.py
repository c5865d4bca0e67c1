"""Tell text that a receiver has shortened from text that it has garbled."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

# What a receiver may put where it has cut something out.
_CUT_MARK = r"\.{3,}|…|\[[^\]]*\]|\([^)]*\)|<?truncated>?"
# What it may put in place of a NUL.
_NUL_MARK = r"[\x00\ufffd\u2400?]|\\(?:u0000|x00|0)|<NUL>"
# A cut through an emoji leaves half of it, or a replacement character, beside the whole ones.
_EMOJI, _HALF = r"[\U00010000-\U0010ffff]", r"[\ud800-\udfff\ufffd?]++"
_CUT_EMOJI = re.compile(rf"(?<={_EMOJI}){_HALF}(?!{_EMOJI})|\A[.…]*{_HALF}(?={_EMOJI})")
_NOTE = re.compile(r"[A-Za-z0-9 ,:+-]{1,40}")  # Such as "1,200 more characters".
# A stored text is taken for a copy if it holds the plain ASCII with which the sent text starts.
_START = re.compile(r"[ -~]{6,16}")
_LONGEST_NOTE = 80


def is_faithful(sent: str, kept: str) -> bool:
    """True if each piece of `kept` is a piece of `sent`. White space does not count."""
    if kept == sent:
        return True
    kept = _CUT_EMOJI.sub("", kept) if "?" not in sent else kept
    if _is_cut_with_a_note(_squeezed(sent), _squeezed(kept)):
        return True
    marks = f"{_CUT_MARK}|{_NUL_MARK}" if "\0" in sent else _CUT_MARK
    pieces = [piece for piece in re.split(marks, kept) if piece.strip()]
    whole = _squeezed(sent)
    foreign = [piece for piece in pieces if _squeezed(piece) not in whole]
    has_only_notes = len(foreign) < len(pieces) and all(map(_NOTE.fullmatch, foreign))
    return not foreign or has_only_notes or whole in _squeezed(kept)


def _is_cut_with_a_note(sent: str, kept: str) -> bool:
    """True if a long part of `sent` is gone, and a short note in any words is in its place."""
    start = common_start(sent, kept)
    end = common_start(sent[::-1], kept[start:][::-1])
    note = kept[start : len(kept) - end]
    is_short = len(note) <= min(_LONGEST_NOTE, start + end)
    return is_short and len(sent) - len(kept) > _LONGEST_NOTE and not re.search(_HALF, note)


def common_start(one: str, other: str) -> int:
    """The number of characters before the first difference."""
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def garbled_copies(sent: Sequence[str], stored: object) -> Iterator[tuple[str, str]]:
    """Each sent text of which `stored` holds a garbled copy under any name, with that copy."""
    starts = {text: start[0] for text in sent if (start := _START.match(text))}
    for kept in strings(stored):
        copies = {
            text: kept[kept.index(start) :] for text, start in starts.items() if start in kept
        }
        if copies and not any(is_faithful(*pair) for pair in copies.items()):
            yield next(iter(copies.items()))


def strings(value: object) -> Iterator[str]:
    """Every text in a JSON value, including one that was stored as JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings(inner)


def _squeezed(text: str) -> str:
    return re.sub(r"[\s\x00]+", "", text)
