"""The errors that a request can get. `ERRORS` lists their codes."""

from receivers.contract.refusal import FieldError, Refusal
from receivers.contract.rules import REJECTIONS, ErrorCode
from receivers.support import minted

# This project's own errors. They are not part of the protocol.
OWN_ERRORS = {
    "bad_request": ErrorCode(400, "The request is not valid HTTP."),
    "admin_token_required": ErrorCode(401, "The admin token is missing or wrong."),
    "forbidden_host": ErrorCode(403, "Without an admin token, only a loopback Host is answered."),
    "cross_site_form": ErrorCode(403, "A form was posted from another site."),
    "unknown_route": ErrorCode(404, "Nothing is served at this path."),
    "unknown_event": ErrorCode(404, "The run has no such event, or its body was not kept."),
    "method_not_allowed": ErrorCode(405, "The path does not take this method."),
    "run_exists": ErrorCode(409, "The run id is in use."),
    "task_id_locked": ErrorCode(409, "The task id cannot change once a callback was accepted."),
    "unsupported_media_type": ErrorCode(415, "The control API takes only JSON content types."),
    "invalid_request": ErrorCode(422, "A field or parameter of a control call is wrong."),
    "drop_unsupported": ErrorCode(422, "This WSGI server cannot drop a connection."),
    "internal_error": ErrorCode(500, "A bug in the receivers. Their log has the traceback."),
    "injected_fault": ErrorCode(503, "One of the run's faults answered, with its own status."),
    "overloaded": ErrorCode(
        503, "There are too many waits, delays, large bodies or writes at once."
    ),
    "database_unavailable": ErrorCode(503, "The database is down, locked or full."),
}

ERRORS = REJECTIONS | OWN_ERRORS


class ErrorReply(Refusal):
    """An error to answer with, whether it is the contract's or our own."""

    CODES = ERRORS


class RequestError(ErrorReply, Exception):
    """An error that ends the handling of a request."""


class ControlError(RequestError):
    """A call to the control API, or to a page, is wrong or is not allowed."""

    def hide_tokens(self, *known: str | None) -> None:
        """The error quotes what was sent, which may be a token in the wrong place."""

        def hide(text: str) -> str:
            return minted.redact(text, *known)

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
