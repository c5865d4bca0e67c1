"""A request and its reply, as the text that the spec shows."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from werkzeug import Response

_SHOWN_HEADERS = ("Authorization", "Content-Type", "User-Agent", "Retry-After", "WWW-Authenticate")


class Exchange(NamedTuple):
    request: str
    reply: str

    @classmethod
    def of(
        cls, path: str, headers: Iterable[tuple[str, str]], body: bytes, reply: Response
    ) -> "Exchange":
        return cls(
            _message(f"POST {path} HTTP/1.1", headers, body),
            _message(f"HTTP/1.1 {reply.status}", reply.headers, reply.get_data()),
        )


class Example(NamedTuple):
    setting: str
    exchanges: list[Exchange]

    def replacing(self, pattern: str, text: str) -> "Example":
        """The same example, with `text` in the place of each match of the regular expression."""
        exchanges = [
            Exchange(*(re.sub(pattern, lambda _: text, message) for message in exchange))
            for exchange in self.exchanges
        ]
        return Example(self.setting, exchanges)


def _message(first_line: str, headers: Iterable[tuple[str, str]], body: bytes) -> str:
    values = {name.lower(): value for name, value in headers}
    lines = [f"{name}: {values[name.lower()]}" for name in _SHOWN_HEADERS if name.lower() in values]
    shown = ["", json.dumps(json.loads(body), indent=2, ensure_ascii=False)] if body else []
    return "\n".join([first_line, *lines, *shown])
