"""The output of `codex exec --json`. Its events are defined in codex-rs/exec/src/exec_events.rs.

An `error` event decides nothing, because Codex also prints one each time that it reconnects. If it
gives up, `turn.failed` repeats the error. A sub-agent's work is an item within the turn.
"""

import re
from typing import Any

from receivers.step.agents.reader import FinalEventReader, LogFacts


class CodexReader(FinalEventReader):
    AGENT = "codex"
    SESSION_FIELD = "thread_id"
    MENTION = re.compile(r'"type\\?"\s*:\s*\\?"(thread\.started|turn\.(started|completed|failed))')

    def _facts_after(self, fields: dict[str, Any], line: int) -> LogFacts | None:
        match fields.get("type"):
            case "thread.started" | "turn.started":
                return LogFacts(started=True)
            case "item.completed" if "item" in fields and not self.facts.finished:
                return LogFacts(started=True)  # The log's beginning may be missing.
            case "turn.completed":
                return LogFacts(started=True, finished=True, stop_reason="stop", line=line)
            case "turn.failed":
                error = fields.get("error")
                text = self._text(error.get("message") if isinstance(error, dict) else error)
                return LogFacts(
                    started=True, finished=True, stop_reason="error", error_message=text, line=line
                )
        return None
