"""A request and its reply, as the text that the spec shows."""

import json
import re
from collections.abc import Iterable
from typing import NamedTuple

from werkzeug import Response

from receivers.contract.profile import Profile
from receivers.standin.spec.configured import CONFIGURED, Source

_SHOWN_HEADERS = ("Authorization", "Content-Type", "User-Agent", "Retry-After", "WWW-Authenticate")


class RequestAndReply(NamedTuple):
    request: str
    reply: str
    reply_mark: Source  # Where the body of the reply comes from.

    @classmethod
    def of(
        cls,
        profile: Profile,
        path: str,
        headers: Iterable[tuple[str, str]],
        body: bytes,
        reply: Response,
    ) -> "RequestAndReply":
        is_configured = reply.get_json(silent=True) in profile.replies.values()
        return cls(
            _message(f"POST {path} HTTP/1.1", headers, body),
            _message(f"HTTP/1.1 {reply.status}", reply.headers, reply.get_data()),
            CONFIGURED if is_configured else "assumed",
        )


class Example(NamedTuple):
    setting: str
    exchanges: list[RequestAndReply]

    def replacing(self, pattern: str, text: str) -> "Example":
        """The same example, with `text` in the place of each match of the regular expression."""

        def replaced(message: str) -> str:
            return re.sub(pattern, lambda _: text, message)

        exchanges = [
            each._replace(request=replaced(each.request), reply=replaced(each.reply))
            for each in self.exchanges
        ]
        return Example(self.setting, exchanges)


def _message(first_line: str, headers: Iterable[tuple[str, str]], body: bytes) -> str:
    values = {name.lower(): value for name, value in headers}
    lines = [f"{name}: {values[name.lower()]}" for name in _SHOWN_HEADERS if name.lower() in values]
    shown = ["", json.dumps(json.loads(body), indent=2, ensure_ascii=False)] if body else []
    return "\n".join([first_line, *lines, *shown])
