"""JSON in and out, by the standard library, which alone takes half an emoji."""

import json
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

import msgspec

from receivers.protocol.contract import MAX_NESTING


class MalformedJson(ValueError):
    """The message completes a sentence such as "The body ...": for example, "is empty"."""


class HugeNumber:
    """A number that no float or int holds exactly. It is written back as a string of digits."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __str__(self) -> str:
        return self.digits


def _int(digits: str) -> int | HugeNumber:
    return int(digits) if len(digits) <= 4000 else HugeNumber(digits)  # int() stops at 4,300


def _float(digits: str) -> float | HugeNumber:
    number = float(digits)
    with suppress(InvalidOperation):  # an exponent that is too large even for a Decimal
        if repr(number) == digits or Decimal(repr(number)) == Decimal(digits):
            return number
    return HugeNumber(digits)


def _constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _too_deep(document: object) -> bool:
    level = [document]
    for _ in range(MAX_NESTING):
        level = [
            child
            for node in level
            if isinstance(node, (dict, list))
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


def parse(body: bytes) -> Any:
    """The document in a request's body. Raises MalformedJson."""
    try:
        document = json.loads(body, parse_int=_int, parse_float=_float, parse_constant=_constant)
        if body.count(b"[") + body.count(b"{") > MAX_NESTING and _too_deep(document):
            raise RecursionError
    except RecursionError:
        problem = f"is nested more than {MAX_NESTING} levels deep"
    except ValueError as error:
        problem = f"is not JSON: {error}" if body else "is empty"
    else:
        return document
    raise MalformedJson(problem)


def dumps(value: object, indent: int | None = None, *, ensure_ascii: bool = True) -> str:
    """The JSON of plain values and msgspec structs."""
    return json.dumps(
        msgspec.to_builtins(value, enc_hook=_plain), indent=indent, ensure_ascii=ensure_ascii
    )


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)
