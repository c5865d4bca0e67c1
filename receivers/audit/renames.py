"""Translate an export's own names for columns and values into ours, as `--map` says."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from receivers.audit.exports import EXPORTS, RUNS, AuditError, Export, Loaded
from receivers.contract.profile import Profile
from receivers.support.text import cut, either, printable, quote

_OURS = {name for export in EXPORTS for name in export.columns + export.values}


class Rename(NamedTuple):
    flag: str  # as the user wrote it
    export: Export
    theirs: str
    ours: str

    @property
    def is_column(self) -> bool:
        return self.ours in self.export.columns


class Names(NamedTuple):
    """Every name that one export may use."""

    export: Export
    renamed_columns: dict[str, str]
    values: dict[str, str]

    @classmethod
    def of(
        cls, export: Export, renames: Iterable[Rename] = (), values: Mapping[str, str] = {}
    ) -> "Names":
        """A rename takes priority over the given `values`, and those over our own words."""
        own = [rename for rename in renames if rename.export == export]
        return cls(
            export,
            {rename.theirs: rename.ours for rename in own if rename.is_column},
            {value: value for value in export.values}
            | dict(values)
            | {rename.theirs: rename.ours for rename in own if not rename.is_column},
        )

    def places(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Where each of our columns is in a header. A rename takes priority over our own name."""
        own = {fold_column(column): column for column in self.export.columns}
        named: dict[str, list[int]] = {}
        renamed: dict[str, list[int]] = {}
        fallback: dict[str, list[int]] = {}
        for place, name in enumerate(map(fold_column, header)):
            if name in self.renamed_columns:
                renamed.setdefault(self.renamed_columns[name], []).append(place)
            elif header[place] == "_id":  # MongoDB's own id, for a row that has no other
                fallback.setdefault(self.export.id_column, []).append(place)
            elif name in own:
                named.setdefault(own[name], []).append(place)
        return fallback | named | renamed

    def fit(self, header: Sequence[str]) -> int:
        """How many of the required columns a header has."""
        return len(self.places(header).keys() & self.export.required)

    def is_whole(self, header: Sequence[str]) -> bool:
        return self.fit(header) == len(self.export.required)

    def id_places(self, header: Sequence[str]) -> list[int]:
        places = self.places(header)
        return places.get("id", []) + places.get("task_id", [])


def status_names(profiles: Mapping[str, Profile], chosen: str | None) -> dict[str, str]:
    """The names for a run's status in the chosen profile, or in all of them if they agree."""
    if chosen is not None and chosen not in profiles:
        raise AuditError(f"There is no profile {quote(chosen)}. Use {either(profiles)}.")
    names: dict[str, str] = {}
    for profile in [profiles[chosen]] if chosen else profiles.values():
        for name, meaning in profile.status_names.items():
            if names.setdefault(fold_value(name), meaning) != meaning:
                raise AuditError(
                    f"The config file gives the status {quote(name)} two meanings, "
                    f"{names[fold_value(name)]} and {meaning}. If they belong to two profiles, "
                    "say whose runs these are with --profile."
                )
    return {name: meaning for name, meaning in names.items() if name not in RUNS.values}


def fold_column(name: str) -> str:
    """`TASK ID`, `taskId` and `task_id` are the same column."""
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()


def fold_value(value: str) -> str:
    return value.strip().lower()


def suggestion(export: Export, theirs: str, ours: str) -> str:
    """The flag that renames `theirs`, quoted for a shell."""
    return "--map " + shlex.quote(printable(f"{export.name}:{cut(theirs, 120)}={ours}"))


def parse(flags: Iterable[str]) -> list[Rename]:
    """Read each `[tasks:|runs:]THEIRS=OURS`. One flag may hold several, separated by commas."""
    renames: dict[tuple[Export, bool, str], Rename] = {}
    for flag in flags:
        parts = flag.split(",")
        is_list = all(fold_value(part.partition("=")[2]) in _OURS for part in parts)
        for part in parts if is_list else [flag]:
            for new in _parse_one(part.strip()):
                old = renames.setdefault((new.export, new.is_column, new.theirs), new)
                if old.ours != new.ours:
                    raise _mistake(new.flag, f"It contradicts --map {quote(old.flag)}.")
    return list(renames.values())


def check_used(renames: Sequence[Rename], loaded: Mapping[Export, Sequence[Loaded]]) -> None:
    """Refuse a column rename that matches nothing, since the wrong column would be read."""
    used = {
        rename.flag
        for rename in renames
        for source in loaded[rename.export]
        if rename.theirs in map(fold_column, source.header)
    }
    for rename in renames:
        if rename.is_column and rename.flag not in used:
            raise _mistake(rename.flag, "There is no such column to rename. Check its spelling.")


def _parse_one(flag: str) -> list[Rename]:
    theirs, equals, ours = flag.rpartition("=")
    if not equals or printable(flag) != flag:
        raise _mistake(flag, "Write THEIRS=OURS, such as errored=failed or run_id=id.")
    prefix, colon, rest = theirs.partition(":")
    chosen = [export for export in EXPORTS if colon and export.name == fold_value(prefix)]
    theirs, ours = rest if chosen else theirs, fold_value(ours)

    targets = [export for export in chosen or EXPORTS if ours in export.columns + export.values]
    if not targets:
        known = (name for export in chosen or EXPORTS for name in export.columns + export.values)
        raise _mistake(flag, f"After the = comes our name: {either(dict.fromkeys(known))}.")
    renames = []
    for export in targets:
        fold = fold_column if ours in export.columns else fold_value
        reserved = map(fold, export.columns if ours in export.columns else export.values)
        # cancelled=failed is meant for the runs, and must not turn cancelled tasks into failed.
        if chosen or fold(theirs) == fold(ours) or fold(theirs) not in reserved:
            renames.append(Rename(flag, export, fold(theirs), ours))
    if not renames:
        scoped = " or ".join(suggestion(export, theirs, ours) for export in targets)
        raise _mistake(flag, f"{quote(theirs)} already has a meaning. To change it, use {scoped}.")
    return renames


def _mistake(flag: str, advice: str) -> AuditError:
    return AuditError(f"--map {quote(flag)} cannot be used. {advice}")
