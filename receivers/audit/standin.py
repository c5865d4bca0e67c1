"""Read the runs of a stand-in through its control API. Only GET requests are sent."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager

from receivers.audit import files
from receivers.audit.engine import Engine
from receivers.audit.exports import RUNS, AuditError, Loaded
from receivers.audit.renames import Names
from receivers.client import Client, ClientError
from receivers.contract.rules import PLATFORM_TERMINAL
from receivers.support.text import printable


class StandIn:
    is_live = True

    def __init__(self, client: Client, profile: str | None = None) -> None:
        self.label = printable(re.sub(r"//[^/]*@", "//", client.url))  # without a password
        self._client = client
        self._profile = profile

    def read(self, engine: Engine, names: Names, load: files.Load) -> Loaded:
        with engine.scratch_file() as file:
            with _asking(), file.open("w", encoding="utf-8", newline="") as opened:
                writer = csv.writer(opened)
                writer.writerow(RUNS.columns)
                for run in self._client.list_runs(profile=self._profile):
                    writer.writerow([run.id, run.task_id, run.status, run.created_at.isoformat()])
            return files.read_own_csv(file, list(RUNS.columns), load)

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
