"""The receiver under test: its runs, its URLs, its restarts, and what is known of it so far."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar
from urllib.parse import urljoin

from receivers.conformance.progress import waiting_for
from receivers.conformance.receiver import network, requests, steps
from receivers.conformance.receiver.control import CaseError, Control, run_restart_command
from receivers.conformance.receiver.requests import Place
from receivers.conformance.receiver.scenario import CallbackStep
from receivers.conformance.receiver.scheduling import Scheduler
from receivers.conformance.receiver.steps import ResolvedStep
from receivers.conformance.receiver.trace import GONE, CallbackPost, Delivery, OpenedRun, Snapshot
from receivers.conformance.results import HarnessError
from receivers.contract.profile import Profile
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.support import transport

BAD_BODY = (400, 422)
NOT_UP_YET = (502, 503, 504)  # What a proxy answers while the service behind it starts.
MAX_PLACES_TRIED = 20
BETWEEN_READS = 0.05
RETRY_SECONDS = 3  # A loaded receiver may turn a correct callback away several times in a row.
# After a restart, each stale connection in a pool fails one call. So a run is gone only if its
# read fails this often, while a new run can be read each time.
READS_UNTIL_GONE = 5
SETTLES_AFTER_RESTART = 5  # A worker may have to wait for a lease of the killed one to expire.

Answer = TypeVar("Answer")


class BusinessBody(NamedTuple):
    """What the receiver thinks of the sample body of one business callback."""

    may_vary: Collection[Place]
    refusal: Delivery | None = None


@dataclass
class Subject:
    """The receiver under test as one profile, and what all cases have learned of it."""

    profile: Profile
    url: str
    control: Control
    timeout: float
    settle: float
    restart_commands: Sequence[str]
    scheduler: Scheduler
    _spare: OpenedRun | None = None
    _bodies: dict[str, BusinessBody] = field(default_factory=dict)

    @property
    def has_restarted(self) -> bool:
        return self.control.restarted_at is not None

    @property
    def patience(self) -> float:
        """The seconds after its reply by which a callback must have had its effects."""
        return self.settle * (SETTLES_AFTER_RESTART if self.has_restarted else 1)

    def create(self) -> OpenedRun:
        return self._once_up(partial(self.control.create, self.profile))

    def create_for_task_of(self, earlier: OpenedRun) -> OpenedRun | None:
        """A second run of one task, or None if this receiver has only one for each task."""
        self.control.is_trying_out = True
        try:
            run = self.control.create(self.profile, earlier.task_id)
            # Where runs share a URL, the task id may be what finds the run.
            urls = {each.callbacks.get(PLATFORM_TERMINAL) for each in (run, earlier)}
            if run.task_id == earlier.task_id and run.id != earlier.id and len(urls) == 2:
                is_open = self.control.read(self.profile, run).common_status == "open"
                return run if is_open else None
        except (CaseError, HarnessError):
            return None
        finally:
            self.control.is_trying_out = False
        return None

    def read(self, run: OpenedRun) -> Snapshot:
        if not self.has_restarted:
            return self.control.read(self.profile, run)
        for _ in range(READS_UNTIL_GONE):
            with suppress(CaseError):
                return self.control.read(self.profile, run)
            self._once_up(lambda: self.control.read(self.profile, self.create()))
        with suppress(CaseError):
            return self.control.read(self.profile, run)
        return GONE

    def _once_up(self, call: Callable[[], Answer]) -> Answer:
        """After a restart, repeat the call until it works, for up to `timeout` seconds."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                return call()
            except (CaseError, transport.NoReply) as error:
                if not self.has_restarted:
                    raise
                if time.monotonic() > deadline:
                    late = f"{self.timeout:g} s (--timeout) after --restart"
                    message = f"The receiver did not work {late}: {error}"
                    if getattr(error, "status", None) == 500:  # It runs, and has not recovered.
                        self.control.went_down = self.control.secrets.masked(message)
                    raise CaseError(message) from None
            time.sleep(BETWEEN_READS)

    def spare_run(self) -> OpenedRun:
        """A run that gets no callback. It shows which URLs there are, and which runs share."""
        self._spare = self._spare or self.create()
        return self._spare

    def url_of(self, run: OpenedRun, callback: str) -> str:
        if not (url := run.callbacks.get(callback)):
            raise CaseError(f"The create call gave no URL for {callback} in `callbacks`.")
        if not run.token_for(callback):
            raise CaseError(
                f"The create call gave no `token`, and none for {callback} in `tokens`."
            )
        try:
            return urljoin(f"{self.url.rstrip('/')}/", url)
        except ValueError as error:
            raise CaseError(f"The URL for {callback} is invalid: {error}.") from None

    def has_url_for(self, callback: str) -> bool:
        """A receiver need not have a URL that we only assume."""
        declared, urls = self.profile.callbacks[callback], self.spare_run().callbacks
        if declared.own_url == "agreed":
            return True
        # At the result's URL, only --config can say how a failure differs from a result.
        is_results_url = urls.get(callback) == urls.get(self.profile.callback_for("result") or "")
        is_configured = declared.match or declared.body is not None
        return bool(urls.get(callback) and (is_configured or not is_results_url))

    def deliver(
        self, step: ResolvedStep, request: CallbackPost, *, in_thread: bool = False
    ) -> Delivery:
        """`in_thread` is for a thread other than the case's own."""
        may_retry, deadline = self.has_restarted, time.monotonic() + RETRY_SECONDS
        if self.control.restarted_at is not None:
            deadline = max(deadline, self.control.restarted_at + self.timeout)
        send = partial(
            network.deliver,
            step,
            request,
            self.timeout,
            keeps_trying=lambda: not step.is_refusal and time.monotonic() < deadline,
        )
        with waiting_for("the reply to a callback"):
            if in_thread:
                delivery = send()
            elif step.written.send == "whole":
                delivery = send(self.scheduler.sleep)
            else:
                with self.scheduler.yielding():  # Most of its time is a pause.
                    delivery = send()
            if delivery.status is None:
                self._must_be_up(delivery)
        if delivery.status == 429:
            raise CaseError(f"POST {request.url} keeps getting 429. Raise the rate limit.")
        self.control.has_taken_callbacks |= delivery.is_accepted
        return delivery._replace(may_retry=may_retry)

    def _must_be_up(self, lost: Delivery) -> None:
        """A missing reply is a breach of one case only if a plain notice is still answered."""
        step, run = steps.plain(self.profile, PLATFORM_TERMINAL), self.spare_run()
        if network.deliver(step, self._request(step, run), self.timeout).status:
            return
        happened = f"POST {lost.request.url} got no reply: {lost.reply}."
        if self.control.has_taken_callbacks and not self.has_restarted:
            self.control.went_down = self.control.went_down or self.control.secrets.masked(
                f"The receiver stopped answering, so every later notice would be lost. It happened "
                f"at or just before {lost.step}. See its log. {happened}"
            )
        raise CaseError(happened)

    def _request(
        self, step: ResolvedStep, run: OpenedRun, varied: Collection[Place] = ()
    ) -> CallbackPost:
        body = requests.varied(requests.sample(self.profile, step.callback, run), 2, varied)
        return requests.build(step, self.url_of(run, step.callback), body, run, None)

    def takes_run_id(self, callback: str) -> bool:
        """Whether a business body may have a run_id. This is tried on a run of its own."""
        written = CallbackStep(callback=callback, run_id="retried")
        step = steps.plain(self.profile, callback)._replace(written=written)
        return self.deliver(step, self._request(step, self.create())).is_accepted

    def places_to_vary(self, callback: str) -> Collection[Place]:
        if self.profile.roles[callback] == "notice":
            return [("terminal_summary",)]
        return self.business_body(callback).may_vary

    def business_body(self, callback: str) -> BusinessBody:
        """Find out once, on runs of their own, which values of the sample body we may change.

        A field may allow only fixed values. Changing it would get a correct receiver blamed.
        """

        def send(where: Collection[Place]) -> Delivery:
            step = steps.plain(self.profile, callback)
            return self.deliver(step, self._request(step, self.create(), where))

        if callback not in self._bodies:
            declared = self.profile.callbacks[callback]
            sample = requests.sample(self.profile, callback, self.spare_run())
            places = [at for at in requests.places(sample) if at[0] not in declared.match]
            if send(places).is_accepted:
                self._bodies[callback] = BusinessBody(places)
            elif not (exact := send([])).is_accepted:
                # Our own sample is a guess. A body from --config must be accepted.
                is_bad_guess = declared.body is None and exact.status in BAD_BODY
                self._bodies[callback] = BusinessBody([], exact if is_bad_guess else None)
            else:
                tried = islice(places, MAX_PLACES_TRIED)
                accepted = [at for at in tried if send([at]).is_accepted]
                self._bodies[callback] = BusinessBody(accepted)
        return self._bodies[callback]

    def restart(self, command: str) -> None:
        """Crash the service or its database, and wait until the service answers again."""
        url = self.url_of(self.spare_run(), PLATFORM_TERMINAL)

        def probe() -> None:
            # A driver may read the database while the service is down. A GET changes no run.
            status = network.call("GET", url, transport.headers(None), None, self.timeout).status
            if status in NOT_UP_YET:
                raise CaseError(f"GET {url} got {status}.")

        with waiting_for("the receiver to start again"):
            run_restart_command(command, self.timeout, self.control.secrets)
            self.control.restarted_at = time.monotonic()
            self._once_up(probe)
