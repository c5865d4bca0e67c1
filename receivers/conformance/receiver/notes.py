"""Write down what happens in one case."""

import json
from collections.abc import Iterable

from receivers.conformance.receiver.masking import Tokens
from receivers.conformance.receiver.target import Delivery
from receivers.conformance.results import Finding, Result


class Notes:
    """Fills in a case's result, and masks the tokens in every text."""

    def __init__(self, tokens: Tokens) -> None:
        self.result = Result()
        self._masked = tokens.masked

    def add(self, findings: Iterable[Finding]) -> bool:
        """Record each finding once. True if any of them is new."""
        masked = (each._replace(happened=self._masked(each.happened)) for each in findings)
        new = [each for each in dict.fromkeys(masked) if each not in self.result.findings]
        self.result.findings += new
        return bool(new)

    def say(self, line: str) -> None:
        self.result.timeline.append(self._masked(line))

    def show(self, delivery: Delivery) -> None:
        self.say(f"    POST {delivery.request.url}")
        self.say(f"    sent: {delivery.request.data.decode()}")
        self.say(f"    {delivery.got}: {_unescaped(delivery.reply).strip() or '(no body)'}")


def _unescaped(reply: str) -> str:
    """Some JSON libraries escape `/`, `+` or `=`. A token that is written so would not be found."""
    try:
        return json.dumps(json.loads(reply), ensure_ascii=False)
    except (ValueError, RecursionError):
        return reply
