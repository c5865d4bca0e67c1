"""The cases of check-sender, and the receivers that they are played against."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from receivers.client import Client
from receivers.conformance.adapter_process import Adapter
from receivers.conformance.plan import Case, Plan
from receivers.conformance.results import Result
from receivers.conformance.sender import check
from receivers.conformance.sender.scenario import SHIPPED, SenderScenario, load
from receivers.protocol.contract import SENDER_RULES
from receivers.protocol.profile import Profile


class Receivers(Protocol):
    url: str


@contextmanager
def plan(
    profiles: Mapping[str, Profile],
    *,
    folder: Path | None,
    adapter: Adapter,
    jobs: int,
    start_server: Callable[..., AbstractContextManager[Receivers]],
) -> Iterator[Plan]:
    # A server for each job, or a request to a wrong URL could not be traced to its case.
    idle: SimpleQueue[Client] = SimpleQueue()

    def play(name: str, scenario: SenderScenario, profile: Profile) -> Result:
        client = idle.get()
        try:
            return check.play(client, adapter, name, scenario, profile)
        finally:
            idle.put(client)

    cases = [
        Case(profile.name, name, scenario.title, partial(play, name, scenario, profile))
        for name, scenario in load(folder or SHIPPED, profiles).items()
        for profile in filter(scenario.applies_to, profiles.values())
    ]
    with ExitStack() as stack:
        for _ in range(jobs):
            idle.put(Client(stack.enter_context(start_server()).url))
        pool = ThreadPoolExecutor(jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        stack.callback(adapter.stop)
        yield Plan(cases, [*SENDER_RULES, "story"], pool.map)
