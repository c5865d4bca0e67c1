"""Make HTTP requests in one way for the client, the checks and the sender."""

import json
from collections.abc import Iterable

import urllib3

from receivers import __version__
from receivers.support.text import cut, printable

USER_AGENT = f"callback-receivers/{__version__}"


class NoReply(Exception):
    """No reply came. The message names the cause, and never contains a token."""


class Unsendable(NoReply):
    """The request itself is wrong, so it was not sent and trying again cannot help."""


def headers(token: str | None) -> dict[str, str]:
    fields = {"User-Agent": USER_AGENT, "Content-Type": "application/json"}
    return fields | {"Authorization": f"Bearer {token}"} if token else fields


def request(
    http: urllib3.PoolManager,
    method: str,
    url: str,
    fields: dict[str, str],
    body: bytes | Iterable[bytes] | None,
    *,
    timeout: float,
) -> urllib3.BaseHTTPResponse:
    """Send the request once, and follow no redirect."""
    if not url.startswith(("http://", "https://")):
        raise Unsendable("the URL must start with http:// or https://")
    if not all(value.isascii() and value.isprintable() for value in fields.values()):
        raise Unsendable("the token may hold only visible ASCII characters")
    try:
        return http.request(
            method, url, body, headers=fields, timeout=timeout, retries=False, redirect=False
        )
    except urllib3.exceptions.HTTPError as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        raise NoReply(printable(getattr(cause, "strerror", None) or str(cause))) from None


def refusal(reply: urllib3.BaseHTTPResponse) -> tuple[str | None, str]:
    """The code and detail of problem details, or the start of any other body."""
    try:
        problem = json.loads(reply.data)
        return printable(problem["code"]), printable(problem["detail"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return None, printable(cut(reply.data.decode(errors="replace").strip(), 200))
