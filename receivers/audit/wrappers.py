"""Find the list of rows in a JSON object that wraps it, such as {"runs": [...]}.

Any other key beside the list may say that it is only one page of a longer list, and each API has
its own words for that. So we never interpret such a key. The user confirms that the file is whole
by naming its list with --rows-at.
"""

import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from receivers.audit.exports import AuditError
from receivers.audit.renames import Names
from receivers.support.text import cut, printable, quote

Keys = tuple[str, ...]  # the path from the outer object to a value


def find_list(wrapper: Any, label: str, names: Names, rows_at: Collection[str]) -> Keys | None:
    """The list that has most of our columns. None if the object has more of them itself."""
    fits = {
        keys: names.fit(list({key for row in rows if isinstance(row, dict) for key in row}))
        for keys, rows in _lists(wrapper)
    }
    best = [keys for keys, fit in fits.items() if fit == max(fits.values())]
    named = [keys for keys in best if _is_named(keys, rows_at)]
    if not best or (not named and fits[best[0]] < names.fit(list(wrapper))):
        return None
    first, *others = named or best
    if others and fits[first] == len(names.export.required):
        raise AuditError(
            f"{label} has more than one list of {names.export.name}: {_shown(first)} and "
            f"{_shown(others[0])}. Save each list in a file, and repeat --{names.export.name}. "
            "If only one of them matters, name only that one with --rows-at."
        )
    return first


def check_whole(
    shapes: Iterable[tuple[str | None, list[list[str]]]],
    keys: Keys,
    label: str,
    rows_at: Collection[str],
) -> None:
    """A shape has the JSON type at `keys` in one wrapper, and the keys of each object above it."""
    for type, levels in shapes:
        if type != "ARRAY":  # an error reply among the pages, for example
            raise AuditError(f"{label} has an object that lacks the list {_shown(keys)}.")
        for key, level in zip(keys, levels, strict=True):
            if level.count(key) > 1:
                raise AuditError(f"{label} has the key {quote(key)} twice in one object.")
            others = [other for other in level if other != key]
            if others and not _is_named(keys, rows_at):
                flag = shlex.quote(printable(cut(".".join(keys), 200)))
                raise AuditError(
                    f"{label} has other keys beside its list {_shown(keys)}, such as "
                    f"{quote(others[0])}, so it may be one page of a longer list. If the file "
                    f"holds every row, add --rows-at {flag}."
                )


def _lists(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, list[Any]]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _lists(inner, (*keys, key))
    elif keys and isinstance(value, list) and (not value or dict in map(type, value)):
        yield keys, value


def _is_named(keys: Keys, rows_at: Collection[str]) -> bool:
    return ".".join(keys) in rows_at or keys[-1] in rows_at


def _shown(keys: Keys) -> str:
    return quote(".".join(keys))
