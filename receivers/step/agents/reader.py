"""What every agent's reader finds out, and what the readers share."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from receivers.step.loglines import Fragment, LoggedEvent, UnreadableLog
from receivers.support.text import quote
from receivers.support.tokens import redact_json

# The parts of a prefix that differ from line to line: a timestamp, or a progress bar before a CR.
_VARYING = re.compile(
    r"^.*\r|[\d\s.,+\[\]\x00-\x1f\ufeff\ufffd]+"
    r"|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M)\b"
)
# As `docker compose logs` and `kubectl logs --prefix` name a container.
_CONTAINER = re.compile(r"\ufeff?(?:([\w.-]+) +\| |\[(pod/\S+)\] )")
_OBJECT = re.compile(r'\{\s*"')
_WORD = re.compile(r"[a-z]{2}")  # A timestamp or a level, such as INFO, has none.


@dataclass
class LogFacts:
    """How the agent's last invocation ended. An earlier invocation never decides."""

    agent: str | None = None
    unreadable: str | None = None  # why the log allows no verdict
    failed_prompt: str | None = None  # how an earlier prompt of this invocation failed
    # About the last prompt:
    started: bool = False
    finished: bool = False  # the log has its final event
    settled: bool = False  # that event is pi's `agent_settled`, which old versions do not print
    aborted: bool = False
    retries_failed: bool = False
    # About the last assistant message:
    stop_reason: str | None = None  # "stop", "error", or the agent's own word for another ending
    error_message: str | None = None
    line: int | None = None
    damaged: bool = False  # its line cannot be parsed
    empty: bool = False  # it has neither text nor a tool call
    ended_by_tool: bool = False  # each tool that it called asked the agent to stop
    # After a context overflow, pi summarises the conversation and goes on:
    recovering: bool = False
    recovery_error: str | None = None

    @property
    def ended_well(self) -> bool:
        """The last message is one with which a run can succeed."""
        return (self.stop_reason == "stop" and not self.empty) or self.ended_by_tool

    @property
    def answered(self) -> bool:
        """The last prompt got its whole answer."""
        return self.finished and self.ended_well and not (self.aborted or self.retries_failed)

    def failure(self, line: int | None = None) -> str:
        """How the last prompt failed. `line` is used if the log has no message of it."""
        how = quote(self.error_message, 300) if self.error_message else "it got no full answer"
        return f"log line {self.line or line}: {how}"


class Reader(ABC):
    """Is given every event of a log, and follows those of one agent."""

    AGENT: ClassVar[str]
    MENTION: ClassVar[re.Pattern[str]]  # finds this agent's events in text that is not JSON

    def __init__(self, token: str | None) -> None:
        self.facts = LogFacts()
        self.events = 0  # those that only this agent prints
        self._is_log = False  # one of them shows it alone, as when nothing is in front of it
        self._token = token
        self._damaged_line: int | None = None
        self._prefix = ""  # that of the event that started the run
        self._container: str | None = None

    @property
    def found_a_log(self) -> bool:
        """False for the output of another program, even if one of its lines quotes an event."""
        return self._is_log or self.events > 1

    @abstractmethod
    def take(self, event: LoggedEvent) -> None: ...

    def take_fragment(self, fragment: Fragment) -> None:
        if self.MENTION.search(fragment.text):
            self.events += 1
            self._damaged_line = self._damaged_line or fragment.line

    def conclude(self) -> LogFacts:
        """Raises `UnreadableLog`."""
        if not self.facts.started and self._damaged_line:
            raise UnreadableLog(
                f"line {self._damaged_line} of the log has an event that cannot be read. "
                "Each event must be one JSON object on one line, as the agent prints it"
            )
        self.facts.agent = self.AGENT
        return self.facts

    def _text(self, value: object) -> str | None:
        return redact_json(value, self._token)[:10_000] if isinstance(value, str) else None

    def _has_unusual_prefix(self, event: LoggedEvent) -> bool:
        """True if the line may only quote an event, as `expected {"type": ...}` does.

        It looks like an event behind other output, and a false success is the worse mistake. So
        such an event can report a failure, but cannot undo one.
        """
        return _VARYING.sub("", event.prefix) not in ("", _VARYING.sub("", self._prefix))

    def _check_container(self, event: LoggedEvent) -> None:
        if named := _CONTAINER.match(event.prefix):
            name = named[1] or named[2]
            if self._container not in (None, name):
                raise UnreadableLog(
                    f"the log mixes the agents of {quote(self._container)} and {quote(name)}. "
                    "Use the log of one container"
                )
            self._container = name


class FinalEventReader(Reader):
    """For an agent that says in one final event how a prompt ended."""

    SESSION_FIELD: ClassVar[str]

    @abstractmethod
    def _facts_after(self, fields: dict[str, Any], line: int) -> LogFacts | None:
        """None for an event that is not this agent's, or that changes nothing."""

    def take(self, event: LoggedEvent) -> None:
        if (after := self._facts_after(event.fields, event.line)) is None:
            return
        self.events += 1
        self._check_container(event)
        has_no_success_yet = self.facts.started and not self.facts.answered
        is_failure = after.finished and not after.answered
        # A log may have only this event. So a failure, or an event with the session's id, counts
        # whatever is in front of it.
        self._is_log |= is_failure or self.SESSION_FIELD in event.fields or not event.prefix
        if has_no_success_yet and not is_failure and self._has_unusual_prefix(event):
            return
        if not has_no_success_yet:
            self._prefix = event.prefix
        self.facts = after

    def take_fragment(self, fragment: Fragment) -> None:
        super().take_fragment(fragment)
        opening = None if fragment.is_wrapped else _OBJECT.search(fragment.text)
        if opening and self.MENTION.search(fragment.text, opening.start()):
            # This is an event that was cut, unless words in front of it show a quotation.
            prefix = fragment.text[: opening.start()]
            if _CONTAINER.match(prefix) or not _WORD.search(_VARYING.sub("", prefix)):
                self.facts, self._is_log = LogFacts(started=True), True
