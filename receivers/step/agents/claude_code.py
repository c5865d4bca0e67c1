"""The output of `claude -p` with `--output-format stream-json` or `json`.

Its events are the `SDKMessage` types of the Claude Agent SDK. Their keys come in any order.
"""

import re
from dataclasses import replace
from typing import Any

from receivers.step.agents.reader import FinalEventReader, LogFacts

# The values of `terminal_reason` and `stop_reason` after a whole answer. Old versions have neither.
_COMPLETE = (None, "completed", "stop_hook_prevented", "end_turn", "stop_sequence", "tool_use")


class ClaudeCodeReader(FinalEventReader):
    AGENT = "claude-code"
    SESSION_FIELD = "session_id"
    MENTION = re.compile(
        r'"subtype\\?"\s*:\s*\\?"(init|success|error_|hook_)'
        r'|"(total_cost_usd|duration_api_ms)\\?"\s*:'
    )

    def __init__(self, token: str | None) -> None:
        super().__init__(token)
        self._last_result = LogFacts(started=True)

    def _facts_after(self, fields: dict[str, Any], line: int) -> LogFacts | None:
        match fields:
            case {"parent_tool_use_id": str()}:  # the agent may recover from a sub-agent's failure
                return None
            case {"type": "system", "subtype": "init"} | {"type": "assistant", "session_id": _}:
                return LogFacts(started=True, error_message=self._text(fields.get("error")))
            case {"type": "system", "subtype": _, "session_id": _} if not self.facts.started:
                return LogFacts(started=True)  # A hook's events come before `init`.
            case {"type": "result"} if "is_error" in fields or _has_known_subtype(fields):
                self._last_result = self._after_last_result(self._of_result(fields, line), fields)
                return self._last_result
        return None

    def _after_last_result(self, facts: LogFacts, result: dict[str, Any]) -> LogFacts:
        earlier = self._last_result
        match result:
            # The end of a background task starts a turn, which is no new answer to the prompt.
            case {"origin": {"kind": "task-notification"}}:
                if facts.empty or earlier.stop_reason == "error":
                    return earlier
                facts.failed_prompt = earlier.failed_prompt
            # An index above 0 shows that the earlier result came from the same process.
            case {"result_index": index} if index and earlier.finished:
                failed = None if earlier.answered else earlier.failure()
                facts.failed_prompt = earlier.failed_prompt or failed
        return facts

    def _of_result(self, result: dict[str, Any], line: int) -> LogFacts:
        facts = LogFacts(started=True, finished=True, line=line)
        subtype, reason = result.get("subtype"), result.get("terminal_reason")
        if str(reason).startswith("aborted"):
            return replace(facts, aborted=True)
        if str(subtype).startswith("error_max_"):  # a limit that the user set, such as --max-turns
            return replace(facts, stop_reason=self._text(subtype))
        message_error = None if self.facts.finished else self.facts.error_message
        if result.get("is_error") or str(subtype).startswith("error") or message_error:
            errors = result.get("errors")
            parts = [result.get("result"), *(errors if isinstance(errors, list) else ())]
            text = " ".join(filter(None, map(self._text, parts))) or message_error or ""
            # Claude Code's own wording often leaves the status out.
            if isinstance(status := result.get("api_error_status"), float):
                text = text if f"Error: {status:g}" in text else f"{status:g} {text}"
            return replace(facts, stop_reason="error", error_message=text[:10_000])
        for why in (reason, result.get("stop_reason")):
            if why not in _COMPLETE:
                return replace(facts, stop_reason=self._text(why))
        answer = result.get("result") if result.get("structured_output") is None else None
        is_empty = isinstance(answer, str) and not answer.strip()
        return replace(facts, stop_reason="stop", empty=is_empty)


def _has_known_subtype(result: dict[str, Any]) -> bool:
    return str(result.get("subtype")).startswith(("success", "error_"))
