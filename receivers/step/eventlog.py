"""Work out from an event log which agent ran, and how it ended."""

import re
from typing import BinaryIO

from receivers.step import loglines
from receivers.step.agents.claude_code import ClaudeCodeReader
from receivers.step.agents.codex import CodexReader
from receivers.step.agents.pi import PiReader
from receivers.step.agents.reader import LogFacts, Reader
from receivers.step.loglines import LoggedEvent, UnreadableLog

READERS: dict[str, type[Reader]] = {
    reader.AGENT: reader for reader in (PiReader, ClaudeCodeReader, CodexReader)
}
FIRST_LINE = re.compile(
    rb'(?m)^\[?\{"type": ?"(session", ?"version|agent_start|system", ?"subtype|thread\.started)"'
)
_HOW_TO_GET_A_LOG = (
    "`pi --mode json`, `claude -p --output-format json` (or `stream-json`) or `codex exec --json`"
)


def read(log: BinaryIO, token: str | None = None, agent: str | None = None) -> LogFacts:
    """Read a log that must be an agent's. With `agent`, other agents' events are ignored.

    An error may quote the run's `token`. It is masked here, before anything cuts or shows it.
    """
    readers = [READERS[name](token) for name in READERS if agent in (None, name)]
    try:
        has_output = _feed(readers, log)
        found = [each for each in readers if each.found_a_log]
        if found := found or [each for each in readers if each.events]:
            return _conclude(found)
    except UnreadableLog as error:
        return LogFacts(unreadable=str(error))
    if not has_output:
        return LogFacts()
    whose = f"of {agent}" if agent else "that we can read"
    return LogFacts(
        unreadable=f"the output has no event {whose}. An event log comes from {_HOW_TO_GET_A_LOG}"
    )


def read_if_log(output: BinaryIO, token: str | None = None) -> LogFacts | None:
    """None for the output of a program that is no agent."""
    readers = [reader(token) for reader in READERS.values()]
    try:
        _feed(readers, output)
        found = [each for each in readers if each.found_a_log]
        return _conclude(found) if found else None
    except UnreadableLog as error:
        is_log = any(each.found_a_log for each in readers)
        return LogFacts(unreadable=str(error)) if is_log else None


def _feed(readers: list[Reader], log: BinaryIO) -> bool:
    """False if the log is blank."""
    has_output = False
    for item in loglines.events(log):
        has_output = True
        for reader in readers:
            if isinstance(item, LoggedEvent):
                reader.take(item)
            else:
                reader.take_fragment(item)
    return has_output


def _conclude(readers: list[Reader]) -> LogFacts:
    """A script may run two agents, such as a writer and a reviewer. Then both must end well."""
    logs = [reader.conclude() for reader in readers]
    return next((log for log in logs if log.failed_prompt or not log.answered), logs[0])
