"""The two calls that create and read a run. They go to test routes, or to the user's driver."""

import json
import subprocess
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
import urllib3
from msgspec import Struct

from receivers.client import run_path
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.receiver.masking import Tokens
from receivers.contract import jsontext
from receivers.contract.profile import Profile, Standing
from receivers.support import transport

MAX_ANSWER = 32 * 1024 * 1024

Shape = TypeVar("Shape")


class CaseError(Exception):
    """This case cannot be judged, because the receiver could not be reached or read.

    The message may hold a token, so mask it before you show it.
    """

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class OpenedRun(Struct):
    """The answer to the create call."""

    id: str | int
    token: str
    callbacks: dict[str, str | None]
    task_id: str | None = None
    # Real values that the receiver knows and must still refuse. We make up those that it omits.
    service_token: Any = None
    parent_task_id: Any = None
    job_id: Any = None

    def decoy(self, name: str) -> str | None:
        """One of the last three fields, if it is text that differs from the right value."""
        value = getattr(self, name)
        return value if isinstance(value, str) and value not in (self.token, self.task_id) else None


class _Status(Struct):
    status: str


class Field(NamedTuple):
    shape: str
    fits: Callable[[object], bool]


# What the read call may return beside `status`.
FIELDS = {
    "turn": Field('"open" or "closed"', lambda value: value in ("open", "closed")),
    "closed_by": Field("a callback's name", lambda value: isinstance(value, str)),
    "result": Field("any JSON", lambda value: True),
    "diagnostics": Field("an object", lambda value: isinstance(value, dict)),
    "closings": Field("a whole number", lambda value: type(value) is int),
    "events": Field("a whole number", lambda value: type(value) is int),
    "closed_at": Field("any JSON", lambda value: True),
}


class Snapshot(NamedTuple):
    """The answer to one read call."""

    status: str
    standing: Standing | None  # None for a status that neither we nor --config know.
    fields: Mapping[str, Any]  # Those of FIELDS that came as null or in the right shape.

    def number(self, name: str) -> int | None:
        value: int | None = self.fields.get(name)
        return value


class Control(ABC):
    def __init__(self) -> None:
        # A test build or a driver may not be written to serve two calls at once.
        self._lock = threading.Lock()
        self.tokens = Tokens()

    def create(self, profile: Profile) -> OpenedRun:
        task_id = str(uuid.uuid4())
        with self._lock:
            data, source = self._create(profile.name, task_id)
        run = _convert(_parse(data, source), OpenedRun, source)
        run.task_id = run.task_id or task_id  # A receiver may insist on its own.
        self.tokens.add(run.token, run.decoy("service_token"))
        return run

    def read(self, profile: Profile, run: OpenedRun) -> Snapshot:
        with self._lock:
            data, source = self._read(run)
        answer = _parse(data, source)
        status = _convert(answer, _Status, source).status
        # A field in another shape, such as a list of events, counts as absent.
        fields = {
            name: answer[name]
            for name, field in FIELDS.items()
            if name in answer and (answer[name] is None or field.fits(answer[name]))
        }
        return Snapshot(status, profile.status_names.get(status), fields)

    @abstractmethod
    def _create(self, profile: str, task_id: str) -> tuple[bytes, str]:
        """The answer, and the words that name its source in a message."""

    @abstractmethod
    def _read(self, run: OpenedRun) -> tuple[bytes, str]: ...


def _parse(data: bytes, source: str) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        # The answer itself is not shown, because it may hold a token.
        problem = f"it is not one JSON document ({error})" if data.strip() else "it is empty"
        raise CaseError(f"The answer to {source} cannot be used: {problem}.") from None


def _convert(answer: Any, shape: type[Shape], source: str) -> Shape:
    try:
        return msgspec.convert(answer, shape)
    except ValueError as error:
        why = str(error).replace("`$.", "`")
        raise CaseError(f"The answer to {source} cannot be used: {why}.") from None


class Routes(Control):
    """POST {url}/_control/runs and GET {url}/_control/runs/{id}."""

    def __init__(self, url: str, admin_token: str | None, timeout: float) -> None:
        super().__init__()
        self._url = f"{url.rstrip('/')}/_control"
        self._admin_token = admin_token
        self.tokens.add(admin_token)
        self._timeout = timeout
        self._http = urllib3.PoolManager()

    def _create(self, profile: str, task_id: str) -> tuple[bytes, str]:
        body = jsontext.dumps({"profile": profile, "task_id": task_id}).encode()
        return self._call("POST", f"{self._url}/runs", body)

    def _read(self, run: OpenedRun) -> tuple[bytes, str]:
        return self._call("GET", self._url + run_path(str(run.id)), None)

    def _call(self, method: str, url: str, body: bytes | None) -> tuple[bytes, str]:
        source, headers = f"{method} {url}", transport.headers(self._admin_token)
        try:
            reply = transport.request(self._http, method, url, headers, body, timeout=self._timeout)
        except transport.NoReply as error:
            raise CaseError(f"{source} got no reply: {error}. Is the receiver running?") from None
        if reply.status < 300:
            return reply.data, source
        hint = ""
        if reply.status in (401, 403):
            hint = " Check --admin-token." if self._admin_token else " Give it --admin-token."
        elif reply.status in (404, 405) and method == "POST":
            hint = " If the service has no such route, name a driver after `--`."
        said = reply.data.decode(errors="replace").strip() or "empty"
        raise CaseError(f"{source} got {reply.status}.{hint} Its reply was: {said}")


class Driver(Control):
    """The user's command, started once for each call."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        super().__init__()
        self._adapter = Adapter(command, timeout, noun="driver")

    def stop(self) -> None:
        self._adapter.stop()

    def _create(self, profile: str, task_id: str) -> tuple[bytes, str]:
        return self._call({"call": "create", "profile": profile, "task_id": task_id})

    def _read(self, run: OpenedRun) -> tuple[bytes, str]:
        return self._call({"call": "read", "id": run.id})

    def _call(self, document: dict[str, object]) -> tuple[bytes, str]:
        source, line = f"the driver's {document['call']} call", f"{jsontext.dumps(document)}\n"
        with self._adapter.start(line.encode(), stderr=subprocess.PIPE, keep=MAX_ANSWER) as started:
            code = self._adapter.wait(started)
        if code == 0:
            return bytes(started.stdout.data), source
        ending = f"exited with {code}"
        if code is None:
            ending = f"did not finish within {self._adapter.timeout:g} s (--timeout)"
        message = f"The driver {ending}. Its input was {line.strip()}"
        raise CaseError(message, started.stderr.last_lines(*self.tokens.all()))
