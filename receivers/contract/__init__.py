"""The callback contract, for a real service to embed. It does no I/O and needs no framework.

from mb_profile import PROFILE
outcome = PROFILE.decide(RunView(status=..., task_id=..., token=...), callback, headers, body)
"""

from receivers.contract.decision import Outcome, RunView
from receivers.contract.rules import MAX_BODY
from receivers.support.tokens import digest as token_digest

__all__ = ["MAX_BODY", "Outcome", "RunView", "token_digest"]
