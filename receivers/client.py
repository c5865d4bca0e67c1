"""A typed client for the control API. It ignores proxy variables and netrc."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import parse_qs, quote, urlencode, urlsplit

import msgspec
import urllib3
from msgspec import UNSET, UnsetType

from receivers.contract import jsontext
from receivers.contract.rules import Status
from receivers.control.api import (
    DEFAULT_URL,
    MAX_WAIT,
    CreatedRun,
    Event,
    EventPage,
    Fault,
    Run,
    RunPage,
    Unmatched,
    UnmatchedPage,
    WaitResult,
)
from receivers.support import transport
from receivers.support.text import cut, printable

__all__ = [
    "Client",
    "ClientError",
    "CreatedRun",
    "Event",
    "Fault",
    "Run",
    "Unmatched",
    "WaitResult",
]

T = TypeVar("T")
Page = TypeVar("Page", RunPage, EventPage, UnmatchedPage)


class ClientError(Exception):
    """A call failed. `status` and `code` are None where no reply carried them."""

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Client:
    def __init__(
        self, url: str = DEFAULT_URL, *, admin_token: str | None = None, timeout: float = 15
    ) -> None:
        self.url = url.rstrip("/")
        self._timeout = timeout
        self._headers = transport.headers(admin_token)
        self._http = urllib3.PoolManager(maxsize=8)

    def create_run(
        self,
        profile: str,
        *,
        id: str | None = None,
        task_id: str | UnsetType | None = UNSET,
        token: str | None = None,
        reason_kinds: Sequence[str] = (),
        decoys: Mapping[str, str] | None = None,
        faults: Sequence[Fault | Mapping[str, Any]] = (),
    ) -> CreatedRun:
        """Open a run. Leave `task_id` out to have one generated; None leaves the run unbound."""
        body = _given(
            profile=profile,
            id=id,
            task_id=task_id,
            token=token,
            reason_kinds=reason_kinds,
            decoys=decoys,
            faults=faults,
        )
        return self.call("POST", "/runs", CreatedRun, body)

    def get_run(self, run_id: str) -> Run:
        return self.call("GET", _own_run_path(run_id), Run)

    def update_run(
        self,
        run_id: str,
        *,
        task_id: str | UnsetType | None = UNSET,
        decoys: Mapping[str, str | None] | UnsetType = UNSET,
        faults: Sequence[Fault | Mapping[str, Any]] | UnsetType = UNSET,
    ) -> Run:
        body = _given(task_id=task_id, decoys=decoys, faults=faults)
        return self.call("PATCH", _own_run_path(run_id), Run, body)

    def delete_run(self, run_id: str) -> None:
        self._send("DELETE", _own_run_path(run_id))

    def list_runs(
        self,
        *,
        profile: str | None = None,
        status: Status | None = None,
        task_id: str | None = None,
        open: bool | None = None,
        older_than: float | None = None,
    ) -> Iterator[Run]:
        """Matching runs, newest first, fetched page by page as you iterate."""
        filters = dict(
            profile=profile, status=status, task_id=task_id, open=open, older_than=older_than
        )
        query = {name: value for name, value in filters.items() if value is not None}
        for page in self._pages("/runs", RunPage, query):
            yield from page.runs

    def events(self, run_id: str) -> list[Event]:
        pages = self._pages(f"{_own_run_path(run_id)}/events", EventPage, {"limit": 1000})
        return [event for page in pages for event in page.events]

    def event_body(self, run_id: str, seq: int) -> bytes:
        return self._send("GET", f"{_own_run_path(run_id)}/events/{seq}/body")

    def unmatched(self) -> list[Unmatched]:
        pages = self._pages("/unmatched", UnmatchedPage, {"limit": 1000})
        return [request for page in pages for request in page.unmatched]

    def wait(self, run_id: str, timeout: float = 30) -> WaitResult:
        """Return as soon as the run closes, or after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            seconds = min(max(deadline - time.monotonic(), 0), MAX_WAIT)
            path = f"{_own_run_path(run_id)}/wait?timeout={seconds:.3f}"
            result = self.call("GET", path, WaitResult, wait_seconds=seconds)
            if result.closed or seconds < MAX_WAIT:
                return result

    def call(
        self, method: str, path: str, shape: type[T], body: object = None, wait_seconds: float = 0
    ) -> T:
        """One control call, read as `shape`. This is not a public method."""
        data = self._send(method, path, body, wait_seconds)
        try:
            return msgspec.convert(json.loads(data), shape)
        except (ValueError, RecursionError) as error:
            raise ClientError(
                f"{method} {self.url}/_control{path} gave an unexpected reply: "
                f"{printable(str(error))}. Are these the receivers?"
            ) from None

    def _pages(self, path: str, shape: type[Page], query: dict[str, Any]) -> Iterator[Page]:
        while True:
            page = self.call("GET", f"{path}?{urlencode(query, errors='replace')}", shape)
            yield page
            if page.next is None:
                return
            # Only the cursor is taken, so the admin token never goes to another address.
            query = {**query, "cursor": parse_qs(urlsplit(page.next).query)["cursor"][0]}

    def _send(self, method: str, path: str, body: object = None, wait_seconds: float = 0) -> bytes:
        try:
            reply = transport.request(
                self._http,
                method,
                f"{self.url}/_control{path}",
                self._headers,
                None if body is None else jsontext.dumps(body).encode(),
                timeout=self._timeout + wait_seconds,
            )
        except transport.NoReply as error:
            raise ClientError(
                f"No receivers answer at {printable(self.url)}: {error}. Are they running?"
            ) from None
        if reply.status >= 300:
            code, detail = transport.refusal(reply)
            message = f"{reply.status} {code}" if code else f"{reply.status} from {method} {path}"
            raise ClientError(f"{message}: {cut(detail, 2000)}", reply.status, code)
        return reply.data


def run_path(run_id: str) -> str:
    return f"/runs/{quote(run_id, safe='', errors='replace')}"


def _own_run_path(run_id: str) -> str:
    if "/" in run_id or not run_id.strip("."):  # The path would name another run or call.
        raise ClientError(f'There is no run "{printable(run_id)}": that is not a run id.')
    return run_path(run_id)


def _given(**values: object) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not UNSET}
