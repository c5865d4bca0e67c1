"""Post a callback. The courier, `run-step` and `demo` all send through `Poster`."""

import asyncio
import json
import os
import ssl
import threading
import time
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import count
from typing import Any, Self, TypeVar
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp

from receivers.contract.sender_rules import FINAL_REFUSALS, is_doubtful
from receivers.sender import urls
from receivers.sender.connections import LinkLocal, Pool, ReceiverReply
from receivers.sender.notifier import encode
from receivers.sender.retries import (
    DEFAULT_POLICY,
    Policy,
    Undelivered,
    next_wait,
    read_retry_after,
)
from receivers.support.addresses import is_loopback
from receivers.support.errors import SetupError
from receivers.support.text import cut, printable, quote

_TICK_SECONDS = 0.05
DOUBTFUL_SECONDS = 15  # Someone is waiting for `deliver`, and a wrong token will not pass.

T = TypeVar("T")


class Poster:
    """Makes attempts over kept-alive connections. Use it with `async with`."""

    def __init__(
        self,
        policy: Policy = DEFAULT_POLICY,
        *,
        allowed_hosts: Collection[str] = (),
        ca_file: str | os.PathLike[str] | None = None,
        use_proxies: bool = True,
    ) -> None:
        self.policy = policy
        self._allowed_hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        for pattern in self._allowed_hosts:
            urls.check_pattern(pattern)
        self._tls = _trusting(ca_file) if ca_file else True
        self._proxy = lru_cache(maxsize=1024)(_proxy) if use_proxies else lambda *_: None

    async def __aenter__(self) -> Self:
        self._pool = Pool(self._tls)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def attempt(self, url: str, token: str, data: str) -> ReceiverReply:
        """Post once, and return the reply that accepted it. Raises `Undelivered`."""
        if why := urls.why_unsendable(url, token, self._allowed_hosts):
            raise Undelivered(f"not sent: {why}")
        reply, proxy = ReceiverReply(), self._proxy(urls.origin(url))
        try:
            async with asyncio.timeout(self.policy.timeout):
                await self._pool.post(url, token, data.encode(), proxy, reply)
        except Exception as error:  # Whatever one receiver provokes must not stop the others.
            if not reply.status:  # Once the status has come, it decides, even if the rest breaks.
                raise self._no_reply(error, url, token) from None
        if 200 <= reply.status < 300:
            return reply
        raise Undelivered(  # A redirect is not followed: it could hand the token to someone else.
            _one_line(_refusal(reply), url, token),
            status=reply.status,
            retryable=reply.status not in FINAL_REFUSALS,
            retry_after=read_retry_after(reply.header(b"retry-after")),
        )

    def _no_reply(self, error: Exception, url: str, token: str) -> Undelivered:
        match error:
            case aiohttp.ClientConnectorError(os_error=LinkLocal() as refusal):
                return Undelivered(f"not sent: {refusal}")
            case aiohttp.ClientSSLError():
                cause = f"TLS failed: {error.__cause__}"
            case aiohttp.ClientConnectorDNSError():
                cause = f"{error.host} was not found: {error.strerror}"
            case aiohttp.ClientProxyConnectionError():
                cause = f"the proxy {error.host}:{error.port} cannot be reached"
            case aiohttp.ClientHttpProxyError():
                cause = f"the proxy answered {error.status}"
            case aiohttp.ClientResponseError():
                cause = "the proxy's answer was not HTTP"
            case OSError(errno=int(number)):
                cause = os.strerror(number)
            case TimeoutError():
                cause = f"timed out after {self.policy.timeout:g} s"
            case aiohttp.InvalidURL():  # Its message could show the proxy's password.
                cause = "the URL, or the proxy's URL, is not valid"
            case _:
                cause = str(error) or type(error).__name__
        return Undelivered(_one_line(f"no reply: {cause}", url, token), retryable=True)


def deliver(
    url: str,
    token: str,
    body: Mapping[str, object],
    *,
    seconds: float,
    waiting: Callable[[str], object] = lambda sentence: None,
    stopped: Callable[[], str | None] = lambda: None,
    policy: Policy = DEFAULT_POLICY,
) -> bytes:
    """Post one callback, retry for up to `seconds`, and return the accepted reply's body.

    `waiting` gets a sentence before each pause. `stopped` is asked 20 times a second, and ends
    the delivery by returning a reason. Doubtful replies, such as a 401, end it once they have
    gone on for `DOUBTFUL_SECONDS`. Raises `Undelivered`. Nothing is stored: for retries that
    survive a crash, use the outbox.
    """
    began, last_failure = time.monotonic(), ""

    async def keep_trying() -> bytes:
        nonlocal last_failure
        data, attempts, doubtful_since = encode(body), count(1), None
        # A proxy cannot reach a stand-in on this machine.
        is_local = is_loopback(urls.destination(url).rpartition(":")[0].strip("[]"))
        async with Poster(policy, use_proxies=not is_local) as poster:
            while True:
                try:
                    return (await poster.attempt(url, token, data)).content
                except Undelivered as failure:
                    elapsed = time.monotonic() - began
                    wait = next_wait(failure, next(attempts), elapsed, policy)
                    if wait is None:
                        raise
                    if failure.status and is_doubtful(failure.status):
                        doubtful_since = elapsed if doubtful_since is None else doubtful_since
                        patience = doubtful_since + DOUBTFUL_SECONDS - elapsed
                        if patience <= failure.retry_after:
                            raise
                        wait = min(wait, patience)
                    else:
                        doubtful_since = None
                    last_failure = f" (last attempt: {failure})"
                    # Make a last attempt just before the deadline, unless Retry-After forbids it.
                    left = seconds - elapsed
                    if left > 2 * policy.first_wait:
                        wait = min(wait, max(left - policy.first_wait, failure.retry_after))
                    if wait >= left:
                        raise too_late() from None
                    waiting(f"Not delivered yet ({failure}). Trying again in {wait:.1f} s.")
                await asyncio.sleep(wait)

    def too_late() -> Undelivered:
        return Undelivered(f"the receiver did not accept it within {seconds:g} s{last_failure}")

    async def watch() -> bytes:
        trying = asyncio.create_task(keep_trying())
        while not (await asyncio.wait([trying], timeout=_TICK_SECONDS))[0]:
            if reason := stopped():
                raise Undelivered(reason + last_failure)
            if time.monotonic() - began > seconds:
                raise too_late()
        return trying.result()

    return run(watch())


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but a name look-up that hangs holds up nothing, not even the exit."""
    with asyncio.Runner() as runner:
        runner.get_loop().set_default_executor(_ThreadForEachCall())
        return runner.run(coroutine)


class _ThreadForEachCall(ThreadPoolExecutor):
    def submit(self, call: Callable[..., T], /, *args: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*args, **options))
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


def _trusting(ca_file: str | os.PathLike[str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(ca_file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise SetupError(f"The CA file {quote(str(ca_file))} cannot be used: {cause}.") from None
    return context


def _proxy(origin: str) -> str | None:
    proxy = getproxies_environment().get(origin.partition(":")[0].lower())
    if not proxy or proxy_bypass(urls.destination(origin)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def first_line(reply: ReceiverReply, url: str, token: str) -> str:
    """The status and the start of the body, without the request's secrets."""
    line = reply.content.decode(errors="replace").strip().partition("\n")[0].strip()
    return _one_line(f"{reply.status} {reply.reason}: {line}".rstrip(": "), url, token)


def _refusal(reply: ReceiverReply) -> str:
    """The code and detail of problem details, or the start of any other body."""
    code, detail = reply.reason, reply.content.decode(errors="replace").strip()
    with suppress(ValueError, RecursionError):
        match json.loads(reply.content):
            case {"code": str(), "detail": str()} as problem:
                code, detail = problem["code"], problem["detail"]
    if 300 <= reply.status < 400 and (location := reply.header(b"location")):
        detail = f'The redirect to "{urls.shown(location, "")}" was not followed.'
    return f"{reply.status} {code}: {detail}" if detail else f"{reply.status} {code}"


def _one_line(text: str, url: str, token: str) -> str:
    return printable(cut(urls.without_secrets(text, url, token), 500))
