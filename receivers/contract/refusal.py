"""A refusal, and its reply as problem details (RFC 9457)."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, ClassVar, Self

from msgspec import Struct, structs

from receivers.contract.rules import REJECTIONS, ErrorCode

PROBLEM_JSON = "application/problem+json"


class FieldError(Struct):
    code: str
    field: str | None
    detail: str


class Refusal:
    """`detail` says what was sent, what is allowed and how to fix it."""

    CODES: ClassVar[Mapping[str, ErrorCode]] = REJECTIONS

    def __init__(
        self,
        code: str,
        detail: str,
        *,
        errors: Sequence[FieldError] = (),
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        entry = self.CODES[code]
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
        if self.status == 401:
            # RFC 6750 section 3.1: no error code for a request that sent no token.
            reason = ', error="invalid_token"' if code == "invalid_token" else ""
            self.headers["WWW-Authenticate"] = f'Bearer realm="receivers"{reason}'

    def __str__(self) -> str:
        return f"{self.status} {self.code} ({self.mark}): {self.detail}"

    @classmethod
    def listing(cls, errors: Sequence[FieldError]) -> Self:
        """A 422 that lists all of the errors, under the code of the first."""
        return cls(errors[0].code, " ".join(error.detail for error in errors), errors=errors)

    def only_assumed(self, what: str) -> Self:
        """Mark a case that goes beyond what was agreed of a red line."""
        if self.mark == "agreed":
            self.mark, self.note = "assumed", f"The rule is agreed; that {what} is assumed."
        return self

    @property
    def title(self) -> str:
        if self.code == "bad_request":
            return HTTPStatus(self.status).phrase
        return self.code.replace("_", " ").capitalize().replace("json", "JSON")

    def problem(self, base_url: str | None = None) -> dict[str, Any]:
        """The reply's body. `base_url` is that of a server that explains each code at /spec."""
        if base_url is None:  # RFC 9457 section 4.2.1 asks for this title with this type.
            kind, title = "about:blank", HTTPStatus(self.status).phrase
        else:
            kind, title = f"{base_url}/spec#{self.code}", self.title
        problem = {
            "type": kind,
            "title": title,
            "status": self.status,
            "code": self.code,
            "detail": self.detail,
            "rule": self.rule,
            "mark": self.mark,
            "note": self.note,
            "errors": [structs.asdict(error) for error in self.errors],
        }
        return {name: value for name, value in problem.items() if value}
