"""The errors that a request can get. `contract.ERRORS` lists their codes."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Self

from receivers.protocol.api import FieldError, Problem
from receivers.protocol.contract import ERRORS
from receivers.support import tokens


class ErrorReply:
    """An error to answer with. `detail` says what was sent, what is allowed and how to fix it."""

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        errors: Sequence[FieldError] = (),
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        entry = ERRORS[code]
        self.code = code
        self.detail = detail
        self.errors = errors or ([FieldError(code, None, detail)] if entry.status == 422 else [])
        self.status = status or entry.status
        self.rule = entry.red_line or code
        self.mark = entry.mark
        self.note: str | None = None
        if headers is None:
            headers = {"Retry-After": "1"} if self.status == 503 else {}
        self.headers = dict(headers)

    def __str__(self) -> str:
        return f"{self.status} {self.code} ({self.mark}): {self.detail}"

    @classmethod
    def listing(cls, errors: Sequence[FieldError]) -> Self:
        """A 422 that lists all of the errors, under the code of the first."""
        return cls(errors[0].code, " ".join(error.detail for error in errors), errors=errors)

    @property
    def title(self) -> str:
        if self.code == "bad_request":
            return HTTPStatus(self.status).phrase
        return self.code.replace("_", " ").capitalize().replace("json", "JSON")

    def problem(self, base_url: str) -> Problem:
        return Problem(
            type=f"{base_url}/spec#{self.code}",
            title=self.title,
            status=self.status,
            code=self.code,
            detail=self.detail,
            rule=self.rule,
            mark=self.mark,
            note=self.note,
            errors=list(self.errors),
        )


class Rejection(ErrorReply):
    """The contract refuses a callback. This is a normal outcome, so it is returned, not raised."""


class RequestError(ErrorReply, Exception):
    """An error that ends the handling of a request."""


class ControlError(RequestError):
    """A call to the control API, or to a page, is wrong or is not allowed."""

    def hide_tokens(self, *known: str | None) -> None:
        """The error quotes what was sent, which may be a token in the wrong place."""

        def hide(text: str) -> str:
            return tokens.redact(text, *known)

        self.detail = hide(self.detail)
        self.errors = [
            FieldError(each.code, each.field and hide(each.field), hide(each.detail))
            for each in self.errors
        ]


class StoreUnavailable(RequestError):
    """The database is down, locked or full."""

    def __init__(self, what_happened: str) -> None:
        detail = f"The database {what_happened}. Try again: a repeat is safe."
        super().__init__("database_unavailable", detail)


class Overloaded(RequestError):
    """One of the server's own limits was reached."""

    def __init__(self, what_happened: str) -> None:
        super().__init__("overloaded", f"{what_happened}. Try again.")
