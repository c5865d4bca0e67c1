"""The envelope that hands a task to a platform: our guess, or the user's template."""

import json
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from receivers.contract import jsontext
from receivers.control.api import CreatedRun
from receivers.support.files import FileMistake, read_text
from receivers.support.text import either, quote

Template = str | PathLike[str] | Mapping[str, Any]  # a JSON file, or its content

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?(?P<colon>\s*:)?')


def build(run: CreatedRun, template: Template | None, values: Mapping[str, Any]) -> bytes:
    """Raises FileMistake for a template that cannot be used."""
    callbacks = {
        f"{name}_callback": {"url": url, "token": run.token} for name, url in run.callbacks.items()
    }
    guess = {"caller_run_id": run.id, **callbacks}
    if template is None:
        return json.dumps(guess | dict(values)).encode()

    if isinstance(template, Mapping):
        source, text = "The template", jsontext.dumps(template)
    else:
        source, text = str(template), read_text(Path(template))
    try:
        jsontext.parse(text.encode())
    except jsontext.MalformedJson as error:
        bare = _PLACEHOLDER.search(_JSON_STRING.sub("", text))
        hint = ' Put each placeholder in quotes, as in "{{token}}".' if bare else ""
        raise FileMistake(source, f"it {error}", hint) from None
    urls = {f"{name}_url": url for name, url in run.callbacks.items()}
    known = {**guess, **urls, "token": run.token, "profile": run.profile, **values}
    return _filled(text, known, values, source).encode()


def _filled(text: str, known: Mapping[str, Any], needed: Mapping[str, Any], source: str) -> str:
    """Each string is decoded, filled and encoded again, so no value can change the structure."""
    unused = set(needed)

    def value_of(placeholder: re.Match[str]) -> Any:
        name = placeholder[1]
        if name not in known:
            raise FileMistake(source, f"{quote(name)} is no placeholder", f" Use {either(known)}.")
        unused.discard(name)
        return known[name]

    def text_of(placeholder: re.Match[str]) -> str:
        value = value_of(placeholder)
        return value if isinstance(value, str) else json.dumps(value)

    def fill(found: re.Match[str]) -> str:
        colon = found["colon"] or ""  # A key must stay a string.
        string = json.loads(found[0].removesuffix(colon))
        if not colon and (alone := _PLACEHOLDER.fullmatch(string)):
            return json.dumps(value_of(alone))
        return json.dumps(_PLACEHOLDER.sub(text_of, string)) + colon

    filled = _JSON_STRING.sub(fill, text)
    if unused:
        raise FileMistake(source, f"it has no placeholder for the value {either(sorted(unused))}")
    return filled
