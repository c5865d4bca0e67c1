"""Say what is allowed where msgspec found a mistake. Its own message says only what is wrong."""

import re
from typing import Any

from msgspec import inspect

from receivers.support.text import either


def allowed(error: Exception, annotation: Any) -> str:
    """A sentence to append to the error, or an empty string if the type gives no hint."""
    message, _, place = str(error).partition(" - at `$")
    kind = _inner(inspect.type_info(annotation))
    for name in re.findall(r"\.(\w+)", place):
        fields = kind.fields if isinstance(kind, inspect.StructType) else ()
        kind = next((_inner(f.type) for f in fields if f.encode_name == name), inspect.AnyType())
    match kind:
        case inspect.Metadata(extra_json_schema={"description": words}):
            return f" Send {words}."
        case inspect.LiteralType(values=values):
            return f" Use {either(map(str, values))}."
        case inspect.StructType(fields=fields) if "unknown field" in message:
            return f" Use {either(field.encode_name for field in fields)}."
        case inspect.BoolType():
            return " Use true or false."
        case inspect.FloatType() if "got `str`" in message:
            return " Write a number as JSON does, such as 0.5."
    return ""


def _inner(kind: inspect.Type) -> inspect.Type:
    match kind:
        case inspect.UnionType(types=[first, *_]) | inspect.ListType(item_type=first):
            return _inner(first)
    return kind
