"""Keep tokens out of the report."""

from urllib.parse import quote

from receivers.support.text import cut, printable
from receivers.support.tokens import redact

SHOWN_CHARACTERS = 700


class Tokens:
    """Every token that the check has met. A reply to one run may show the token of another."""

    def __init__(self) -> None:
        self._known: set[str] = set()

    def add(self, *tokens: str | None) -> None:
        for token in filter(None, tokens):
            # A callback URL may hold the token, with or without its slashes encoded.
            self._known |= {token, *(quote(token, safe, errors="replace") for safe in ("", "/"))}

    def all(self) -> list[str]:
        """Longest first, so that masking a prefix does not leave the rest of its token visible."""
        return sorted(self._known.copy(), key=len, reverse=True)

    def masked(self, text: str) -> str:
        """One line for the report. It is shortened last, or half a token could remain."""
        return printable(cut(redact(text, *self.all()), SHOWN_CHARACTERS))
