"""Read and write JSON with the standard library, which accepts an unpaired surrogate."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

import msgspec

from receivers.contract.rules import MAX_NESTING, MAX_VALUES


class MalformedJson(ValueError):
    """The message completes a sentence such as "The body ...": for example, "is empty"."""


class TooManyValues(MalformedJson):
    """The JSON may be valid, but reading it would take too much memory."""


class HugeNumber:
    """A number that no float or int holds exactly. It is written back as a string of digits."""

    __slots__ = ("digits",)

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __str__(self) -> str:
        return self.digits


def _int(digits: str) -> int | HugeNumber:
    return int(digits) if len(digits) <= 4000 else HugeNumber(digits)  # int() refuses 4,301.


def _float(digits: str) -> float | HugeNumber:
    number = float(digits)
    with suppress(InvalidOperation):  # The exponent is too large even for a Decimal.
        if repr(number) == digits or Decimal(repr(number)) == Decimal(digits):
            return number
    return HugeNumber(digits)


def _plain_number(digits: str) -> int | float | str:
    """The nearest value that any JSON library can write again."""
    number = _int(digits) if digits.lstrip("-").isdecimal() else float(digits)
    return digits if isinstance(number, HugeNumber) or abs(number) == math.inf else number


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


def _count_values(body: bytes) -> int:
    """Count without building them: a value follows each comma and each opening bracket."""
    bare = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, b" \t\r\n")
    bare = bare.replace(b"[]", b"").replace(b"{}", b"")
    marks = bare.translate(None, _NOT_MARKS).replace(b'""', b"")
    in_strings = sum(len(found[0]) for found in re.finditer(b'"[^"]*"', marks))
    return 1 + len(marks) - in_strings


_NOT_MARKS = bytes(set(range(256)) - set(b'",[{'))
_EXACT = json.JSONDecoder(parse_int=_int, parse_float=_float, parse_constant=_constant)
_PLAIN = json.JSONDecoder(
    parse_int=_plain_number, parse_float=_plain_number, parse_constant=_constant
)


def parse(body: bytes, *, exact: bool = True) -> Any:
    """The document in a request's body. Raises MalformedJson.

    Unless it must be `exact`, a long fraction is rounded, and the document has no HugeNumber.
    """
    decoder = _EXACT if exact else _PLAIN
    containers = body.count(b"[") + body.count(b"{")
    try:
        if containers + body.count(b",") >= MAX_VALUES and _count_values(body) > MAX_VALUES:
            with suppress(ValueError):  # Read its start, to report deep nesting as what it is.
                decoder.decode(body[:MAX_VALUES].decode("utf-8-sig"))
            raise TooManyValues(f"holds more than {MAX_VALUES:,} JSON values")
        document = decoder.decode(body.decode("utf-8-sig"))
        if containers > MAX_NESTING and _too_deep(document):
            raise RecursionError
    except TooManyValues:
        raise
    except RecursionError:
        problem = f"is nested more than {MAX_NESTING} levels deep"
    except UnicodeDecodeError as error:
        problem = f"is not UTF-8 ({error.reason} at byte {error.start:,})"
    except ValueError as error:
        problem = f"is not JSON: {error}" if body else "is empty"
    else:
        return document
    raise MalformedJson(problem)


def dumps(value: object, indent: int | None = None, *, ensure_ascii: bool = True) -> str:
    """The JSON of plain values and msgspec structs."""
    return json.dumps(value, default=_to_builtins, indent=indent, ensure_ascii=ensure_ascii)


def _to_builtins(value: object) -> object:
    return msgspec.to_builtins(value, enc_hook=_plain)


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else str(value)
