"""Find the rows in a JSON object that wraps them, and refuse one page of a longer list.

Each API has its own keys for paging, so a key is judged by the words in it, at any depth.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from receivers.audit.exports import AuditError
from receivers.audit.renames import Names
from receivers.support.text import counted, quote

Keys = tuple[str, ...]  # the way from the outer object to a value

_GOES_ON = re.compile(r"\b(has)?(next\w*|more)\b")
_IS_LAST = re.compile(r"\b(is ?)?last( ?page)?$|\bend of\b")
_IS_CUT = re.compile(r"\b(truncated|incomplete|partial|remaining|timed out)\b|^errors?\b")
_IS_COMPLETE = re.compile(r"\b(complete|done)$")
_CURSOR = re.compile(
    r"\b(cursor|continu\w+|marker|bookmark|scroll|page token|evaluated key|resume|next offset"
    r"|(?<!ed )after)\b"  # `created_after` is a filter.
)
_GOES_BACK = re.compile(r"\b(prev|previous)\b|\b((?<!next )offset|skip|start at|start index)$")
_PAGE_COUNT = re.compile(r"\b(pages|page count|last page)$")
_PAGE_NUMBER = re.compile(r"(?<!per )\bpage( number| num| no)?$")
_PAGE_SIZE = re.compile(r"\b(limit|per page|page size|max results)$")
_TOTAL = re.compile(r"\b(total\w*|count|found|nb hits)\b")
_OTHER_UNIT = re.compile(r"\b(time|ms|millis|seconds|duration|bytes|cost)\b")
_RATE_LIMIT = re.compile(r"\b(rate ?limit|quota)\b")


def find_rows(page: Any, label: str, names: Names) -> Keys | None:
    """Where the list of rows is. None if the object is itself a row."""
    fits = {
        keys: names.fit(list({key for row in value if isinstance(row, dict) for key in row}))
        for keys, value in _values(page)
        if keys and isinstance(value, list)
    }
    whole = [keys for keys, fit in fits.items() if fit == len(names.export.required)]
    if len(whole) > 1:
        raise AuditError(
            f"{label} has more than one list of {names.export.name}: {_shown(whole[0])} and "
            f"{_shown(whole[1])}. Save each list in a file, and repeat --{names.export.name}."
        )
    best = max(fits, key=fits.__getitem__, default=None)
    return best if best and fits[best] >= names.fit(list(page)) else None


def check_whole(pages: Iterable[Any], rows_at: Keys, label: str) -> None:
    """A file may hold several pages, one after another, provided that they make the whole list."""
    page_count = row_count = size = 0
    first = last = dict[Keys, Any]()
    for page in pages:
        values = dict(_values(page))
        rows = values.pop(rows_at, None)
        if not isinstance(rows, list):  # an error reply, for example
            raise AuditError(f"{label} has an object that lacks the list {_shown(rows_at)}.")
        first, last = first if page_count else values, values
        page_count, row_count, size = page_count + 1, row_count + len(rows), len(rows)

    for keys in (*_signs_of_earlier(first), *_signs_of_later(last, page_count, row_count, size)):
        raise AuditError(
            f"{label} is only a part of a longer list, as its key {_shown(keys)} shows. It has "
            f"{counted(row_count, 'row')}. Fetch every page, and save them in order in one file."
        )


def _signs_of_earlier(values: dict[Keys, Any]) -> Iterator[Keys]:
    for keys, words, value in _described(values):
        if (_GOES_BACK.search(words) and value) or (_PAGE_NUMBER.search(words) and _over(value, 1)):
            yield keys


def _signs_of_later(values: dict[Keys, Any], pages: int, rows: int, size: int) -> list[Keys]:
    signs, cursors, full_pages = [], [], []
    says_last = adds_up = False
    for keys, words, value in _described(values):
        if _GOES_ON.search(words) and not value:
            says_last = True
        elif re.search(r"\blinks? last\b", words) and value and isinstance(value, str):
            # On the last page, the link to itself or to the first page is the same as this one.
            cursors += [keys] if list(values.values()).count(value) == 1 else []
        elif _IS_LAST.search(words) and isinstance(value, bool):
            says_last |= value
            signs += [] if value else [keys]
        elif _CURSOR.search(words) and not (value is True and _GOES_ON.search(words)):
            cursors += [keys] if value else []
        elif _GOES_ON.search(words) or _IS_CUT.search(words):
            signs += [keys] if value else []
        elif _IS_COMPLETE.search(words):
            signs += [keys] if value is False else []
        elif _PAGE_COUNT.search(words):
            adds_up |= value == pages
            signs += [keys] if _over(value, pages) else []
        elif _PAGE_NUMBER.search(words):
            signs += [keys] if _over(value, pages) else []
        elif _PAGE_SIZE.search(words):
            full_pages += [keys] if value == size else []
        elif _TOTAL.search(words) and not _OTHER_UNIT.search(words):
            adds_up |= value == rows and "total" in words  # A count may be the page's own.
            signs += [keys] if _over(value, rows) else []
    # The last page too may have a cursor, or be full. Then another key must show that it is last.
    return signs + ([] if says_last else cursors) + ([] if says_last or adds_up else full_pages)


def _values(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _values(inner, (*keys, key))
    else:
        yield keys, value


def _described(values: dict[Keys, Any]) -> Iterator[tuple[Keys, str, Any]]:
    """Each value with its keys as words, so that `pageInfo.hasNext` is "page info has next"."""
    for keys, value in values.items():
        words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", " ".join(keys))).lower()
        if _RATE_LIMIT.search(words):  # Its "remaining" and "limit" do not count rows.
            continue
        if isinstance(value, str) and re.fullmatch(r"(?ai)\d[\d,]{0,18}|true|false", value):
            value = int(value.replace(",", "")) if value[0].isdigit() else value.lower() == "true"
        yield keys, words, None if value == -1 else value  # Some APIs write -1 for "none".
        for item in value if isinstance(value, list) else ():
            if isinstance(item, dict) and (relation := item.get("rel") or item.get("relation")):
                yield keys, str(relation), item
            elif (
                isinstance(item, dict) and len(value) == 1
            ):  # as in MongoDB's "metadata": [{"total": 50}]
                yield from _described(dict(_values(item, keys)))


def _over(value: Any, limit: int) -> bool:
    return isinstance(value, int | float) and value > limit


def _shown(keys: Keys) -> str:
    return quote(".".join(keys))
