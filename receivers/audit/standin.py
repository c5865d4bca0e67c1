"""Read the runs of a stand-in through its control API. Only GET requests are sent."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from receivers.audit.exports import RUNS, AuditError
from receivers.client import Client, ClientError
from receivers.contract.rules import PLATFORM_TERMINAL


class StandIn:
    def __init__(self, client: Client) -> None:
        self.url = client.url
        self._client = client

    def export(self, file: Path, profile: str | None) -> None:
        with _asking(), file.open("w", encoding="utf-8", newline="") as opened:
            writer = csv.writer(opened)
            writer.writerow(RUNS.required)
            for run in self._client.list_runs(profile=profile):
                writer.writerow([run.id, run.task_id, run.status])

    def has_notice(self, run_id: str) -> bool:
        """A notice that was late or refused counts too, because it should not have been sent."""
        with _asking():
            return any(event.callback == PLATFORM_TERMINAL for event in self._client.events(run_id))


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        raise AuditError(str(error)) from None
