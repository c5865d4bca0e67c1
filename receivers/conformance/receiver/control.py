"""What the check asks of a service besides callbacks: create a run, read a run, and restart.

The first two go to test routes, or to the user's driver.
"""

import json
import os
import signal
import subprocess
import tempfile
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any, TypeVar
from urllib.parse import quote as percent_encoded

import msgspec
from msgspec import Struct

from receivers.client import run_path
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.progress import waiting_for
from receivers.conformance.receiver import network
from receivers.conformance.receiver.trace import FIELDS, OpenedRun, Snapshot
from receivers.conformance.results import HarnessError, hide_passwords
from receivers.contract import jsontext
from receivers.contract.profile import Profile
from receivers.support import transport
from receivers.support.processes import (
    GRACE_SECONDS,
    loopback_unproxied,
    process_group,
    signal_group,
)
from receivers.support.text import cut, printable, quote
from receivers.support.tokens import redact

SHOWN_CHARACTERS = 700
MAX_ANSWER = 32 * 1024 * 1024

Shape = TypeVar("Shape")


class CaseError(Exception):
    """This case cannot be judged, because the receiver could not be reached or read.

    The message may hold a token, so mask it before you show it.
    """

    def __init__(self, message: str, output: str = "", status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # Of a test route's reply.
        self.output = output


class Secrets:
    """Every token and password that the check has met. One run's reply may show another's token."""

    def __init__(self) -> None:
        self.tokens: dict[str, str] = {}  # Those that the receiver accepts, and whose each is.
        self._hidden: set[str] = set()

    def add_tokens(self, owner: str, *tokens: str | None) -> None:
        self.tokens.update(dict.fromkeys(filter(None, tokens), owner))
        self.hide(*tokens)

    def hide(self, *secrets: str | None) -> None:
        for secret in filter(None, secrets):
            # A callback URL may hold the token, with or without its slashes encoded.
            encoded = (percent_encoded(secret, safe, errors="replace") for safe in ("", "/"))
            self._hidden |= {secret, *encoded}

    def found_in(self, text: str) -> list[str]:
        """Longest first, so that masking a prefix does not leave the rest of its token visible."""
        return sorted((each for each in self._hidden.copy() if each in text), key=len, reverse=True)

    def masked(self, text: str) -> str:
        """One line for the report. It is shortened last, or half a token could remain."""
        return printable(cut(hide_passwords(redact(text, *self.found_in(text))), SHOWN_CHARACTERS))

    def last_words(self, output: IO[bytes]) -> str:
        """The end of a command's output, to follow a sentence."""
        # The command may still be writing, so leave the file's position alone.
        size = os.fstat(output.fileno()).st_size
        data = os.pread(output.fileno(), 65_536, max(size - 65_536, 0))
        lines = data.decode(errors="replace").strip().splitlines()[-5:]
        return f" Its last output: {' | '.join(map(self.masked, lines))}" if lines else ""


class _Status(Struct):
    status: str


class Control(ABC):
    def __init__(self) -> None:
        # A test route may not expect two create calls at once, nor a driver any two calls.
        self._lock = threading.Lock()
        self.secrets = Secrets()
        self.restarted_at: float | None = None  # When a --restart command last ended.
        self.is_trying_out = False  # The call that is going on may be one that the service refuses.
        self.has_taken_callbacks = False
        self.went_down: str | None = None  # How a receiver that took callbacks stopped answering.

    def create(self, profile: Profile, task_id: str | None = None) -> OpenedRun:
        # With a letter at each end, every task id has the same near misses.
        task_id = task_id or f"a{str(uuid.uuid4())[1:-1]}f"
        with self._lock, waiting_for("the create call"):
            data, source = self._create(profile.name, task_id)
        run = _convert(_parse(data, source), OpenedRun, source)
        if not run.own_tokens():
            raise CaseError(f"The answer to {source} has neither `token` nor `tokens`.")
        run.task_id = run.task_id or task_id  # A receiver may insist on its own.
        self.secrets.add_tokens("a callback token", *run.own_tokens())
        self.secrets.add_tokens("the service token", run.decoy("service_token"))
        return run

    def read(self, profile: Profile, run: OpenedRun) -> Snapshot:
        with waiting_for("the read call"):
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

    def close(self) -> None:  # noqa: B027 (test routes need no closing)
        """End whatever was started."""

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
        self.secrets.add_tokens("the admin token", admin_token)
        self._timeout = timeout

    def _create(self, profile: str, task_id: str) -> tuple[bytes, str]:
        body = jsontext.dumps({"profile": profile, "task_id": task_id}).encode()
        return self._call("POST", f"{self._url}/runs", body)

    def _read(self, run: OpenedRun) -> tuple[bytes, str]:
        return self._call("GET", self._url + run_path(str(run.id)), None)

    def _call(self, method: str, url: str, body: bytes | None) -> tuple[bytes, str]:
        source, headers = f"{method} {url}", transport.headers(self._admin_token)
        try:
            reply = network.call(method, url, headers, body, self._timeout)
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
        raise CaseError(
            f"{source} got {reply.status}.{hint} Its reply was: {said}", status=reply.status
        )


class Driver(Control):
    """The user's command, started once for each call."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        super().__init__()
        self._adapter = Adapter(command, timeout, noun="driver")

    def close(self) -> None:
        self._adapter.stop()
        with self._lock:  # A call that is going on ends its own process.
            pass

    def _create(self, profile: str, task_id: str) -> tuple[bytes, str]:
        return self._call({"call": "create", "profile": profile, "task_id": task_id})

    def _read(self, run: OpenedRun) -> tuple[bytes, str]:
        with self._lock:
            return self._call({"call": "read", "id": run.id})

    def _call(self, document: dict[str, object]) -> tuple[bytes, str]:
        return self._ask(jsontext.dumps(document)), f"the driver's {document['call']} call"

    def _ask(self, line: str) -> bytes:
        data = f"{line}\n".encode()
        with self._adapter.start(data, stderr=subprocess.PIPE, keep=MAX_ANSWER) as started:
            code = self._adapter.wait(started)
        if code == 0:
            return bytes(started.stdout.data)
        ending = f"exited with {code}"
        if code is None:
            ending = f"did not finish within {self._adapter.timeout:g} s (--timeout)"
        secrets = self.secrets.found_in(started.stderr.data.decode(errors="replace"))
        output = started.stderr.last_lines(*secrets)
        raise CaseError(f"The driver {ending}. Its input was {line}", output)


class KeptDriver(Driver):
    """The user's command, started once. It answers each line with one line."""

    def __init__(self, command: Sequence[str], timeout: float) -> None:
        super().__init__(command, timeout)
        self._command, self._timeout = command, timeout
        self._cleanup = ExitStack()
        self._log = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: SimpleQueue[bytes | None] = SimpleQueue()  # None follows the last one.
        # After a failed call, an answer could be taken for that of another one. So none is made.
        self._failure: str | None = None

    def close(self) -> None:
        self._failure = "The check was stopped."
        with self._cleanup:
            if self._process and self._process.stdin:
                with suppress(OSError):
                    self._process.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(GRACE_SECONDS)

    def _start(self) -> subprocess.Popen[bytes]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        environment = os.environ | loopback_unproxied(os.environ)
        try:
            group = process_group(self._command, env=environment, **pipes)
            process = self._cleanup.enter_context(group)
        except OSError as error:
            name = quote(self._command[0])
            raise HarnessError(f"Cannot start the driver {name}: {error.strerror}.") from None

        def read_answers(stdout: IO[bytes], answers: SimpleQueue[bytes | None]) -> None:
            with stdout:
                while line := stdout.readline(MAX_ANSWER):
                    if line.strip():
                        answers.put(line)
            answers.put(None)

        self._answers = SimpleQueue()
        arguments = process.stdout, self._answers
        threading.Thread(target=read_answers, args=arguments, daemon=True).start()
        return process

    def _ask(self, line: str) -> bytes:
        if self._failure:
            raise HarnessError(self._failure)
        self._process = self._process or self._start()
        assert self._process.stdin
        with suppress(BrokenPipeError):  # The end of its output reports this.
            os.write(self._process.stdin.fileno(), f"{line}\n".encode())
        try:
            answer = self._answers.get(timeout=self._timeout)
        except Empty:
            problem = f"did not answer within {self._timeout:g} s (--timeout)"
        else:
            with suppress(ValueError, RecursionError):
                if answer:
                    json.loads(answer)
                    return answer
            # A driver may not survive its database's crash. The next call starts it again.
            if not answer and (self.restarted_at is not None or self.is_trying_out):
                with suppress(OSError):
                    self._process.stdin.close()
                self._process = None
                raise CaseError(f"The driver ended.{self.secrets.last_words(self._log)}")
            problem = "printed a line that is not JSON" if answer else "ended early"
        self._failure = (
            f"The driver {problem}. With --keep-driver, it must answer each line with one line of "
            "JSON, flush it, and keep running. Send its logs to standard error. "
            f"Its input was {self.secrets.masked(line)}.{self.secrets.last_words(self._log)}"
        )
        raise HarnessError(self._failure)


def run_restart_command(command: str, timeout: float, secrets: Secrets) -> None:
    """The service that the command starts must outlive it, and outlive the check too."""
    # With a pipe, the service would die on its first log line after we have exited.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            problem = f"exited with {code}." if (code := process.wait(timeout)) else None
        except subprocess.TimeoutExpired:
            problem = (
                f"did not finish within {timeout:g} s (--timeout). "
                "It must start the service in the background, and exit."
            )
        finally:
            if process.poll() is None:
                signal_group(process, signal.SIGKILL)
                process.wait()
        if problem:
            raise HarnessError(f"The --restart command {problem}{secrets.last_words(output)}")
