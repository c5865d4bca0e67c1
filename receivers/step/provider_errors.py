"""Tell what kind of failure a model provider's error message describes."""

import re
from typing import NamedTuple

from receivers.step import wordings

# The wait that a provider names shows the kind of its limit. Between these two, the words decide.
_SHORT_WAIT, _LONG_WAIT = 300, 3600
# With these statuses, the bare words "rate limit" are about something else, such as a field's name.
_NOT_A_RATE_LIMIT = (400, 402, 404, 422)


class ProviderError(NamedTuple):
    code: str
    words: str
    transient: bool
    rate_limited: bool = False


_QUOTA = ProviderError("quota", "the provider's quota or credit is used up", False)
_OVERFLOW = ProviderError("context_overflow", "the prompt does not fit the model's context", False)
_UNAUTHORIZED = ProviderError("unauthorized", "the provider refused access", False)
_BLOCKED = ProviderError("governance_block", "a policy blocked the request", False)
_CUT_STREAM = ProviderError("cut_stream", "the provider's stream was cut", True)
_CONNECTION = ProviderError("connection_error", "the connection to the provider failed", True)
_TIMEOUT = ProviderError("provider_timeout", "the provider timed out", True)
_UNAVAILABLE = ProviderError("provider_unavailable", "the provider was busy or failing", True)
_RATE_LIMIT = ProviderError(_UNAVAILABLE.code, "the provider's rate limit was reached", True, True)
_NO_SUCH_MODEL = ProviderError("provider_refused", "the provider has no such model", False)
_RETRIED = ProviderError("retried_error", "the agent ended on an error that it had retried", True)

# In each table, the first wording that matches decides.
_WHATEVER_THE_STATUS = {
    wordings.BLOCKED: _BLOCKED,
    wordings.CONTEXT_OVERFLOW: _OVERFLOW,
    wordings.BAD_ACCOUNT: _UNAUTHORIZED,
    wordings.NO_SUCH_MODEL: _NO_SUCH_MODEL,
    wordings.TEMPORARY: _UNAVAILABLE,
    wordings.QUOTA_USED_UP: _QUOTA,
    wordings.THROTTLED: _RATE_LIMIT,
}
_WITHOUT_A_STATUS = {
    wordings.UNAUTHORIZED: _UNAUTHORIZED,
    wordings.CUT_STREAM: _CUT_STREAM,
    wordings.CONNECTION_ERROR: _CONNECTION,
    wordings.OVERLOADED: _UNAVAILABLE,
    wordings.SERVER_ERROR: _UNAVAILABLE,
}
# An error of any kind can contain a word such as "policy", so the agent's own retry outranks these.
_SINGLE_WORDS = {
    wordings.QUOTA: _QUOTA,
    wordings.CREDENTIALS: _UNAUTHORIZED,
    wordings.POLICY: _BLOCKED,
}

_LEADING_STATUS = re.compile(
    r"\s*(?:[\w :.,-]{0,40}?(?:error|status|code|returned|http(?:/[\d.]+)?)[\s:(=]*)?"
    r"\[?([45]\d\d)(?a:\b)",
    re.IGNORECASE,
)
_STATUS_IN_JSON = re.compile(
    r"""["'](?:code|status|status_?code)["']\s*:\s*["']?([45]\d\d)\b""", re.IGNORECASE
)
# After a label in any language, as in "Fehler 503: ...". It could be a port, so it is tried last.
_LABELLED_STATUS = re.compile(r"\D{1,40}?([45]\d\d)\s*[):,\]]")

_SECONDS_IN = {
    r"ms|milliseconds?|毫秒": 0.001,
    r"s|secs?|seconds?|秒钟?": 1,
    r"m|mins?|minutes?|分[钟鐘]?": 60,
    r"h|hrs?|hours?|个?小[时時]": 3600,
    r"d|days?|天": 86400,
}
_NUMBER = r"(?<![\d.])\d{1,12}(?:\.\d{1,12})?"
_AMOUNT = re.compile(rf"({_NUMBER}) ?({'|'.join(_SECONDS_IN)})(?![a-z])")
_DURATION = rf"(?P<duration>(?:{_AMOUNT.pattern},? ?){{1,4}})"
_WAITS = [
    re.compile(
        r"(?:retry|again|wait|resets?|available|back off|cool ?down|等待|稍等)"
        rf"(?: (?:in|after|for|delay|about|at least))*[\s\"':=~]*{_DURATION}"
    ),
    re.compile(rf"{_DURATION}(?:[之以]?[后後]|retry delay)"),
]
_RETRY_AFTER = re.compile(rf"retry after( ms| seconds)?[\s\"':=]*({_NUMBER})(?![\d:]| \d)")


def classify(message: str, retried: bool = False) -> ProviderError | None:
    """None if the message is of no known kind. `retried` means that the agent itself retried it.

    The clearest evidence decides: an explicit wording, then the HTTP status, then a vague wording.
    """
    text, message = wordings.plain(message), wordings.unescaped(message)
    status = _status(_LEADING_STATUS.match(message) or _STATUS_IN_JSON.search(message))
    labelled = status or _status(_LABELLED_STATUS.match(message))
    kind = (
        _no_answer(text, status)
        or _explicit(text, status)
        or _of_status(status)
        or _first(_WITHOUT_A_STATUS, text)
        or _of_status(labelled)
        or (_RETRIED if retried else _first(_SINGLE_WORDS, text))
    )
    return kind._replace(rate_limited=kind.transient) if kind and labelled == 429 else kind


def named_wait(message: str) -> float | None:
    """The seconds that the provider asks us to wait, as in "Please retry in 1m20s"."""
    text = wordings.plain(message)
    for pattern in _WAITS:
        if found := pattern.search(text):
            return sum(
                float(number) * seconds
                for number, unit in _AMOUNT.findall(found["duration"])
                for units, seconds in _SECONDS_IN.items()
                if re.fullmatch(units, unit)
            )
    if found := _RETRY_AFTER.search(text):
        return float(found[2]) / (1000 if found[1] == " ms" else 1)
    return None


def _no_answer(text: str, status: int | None) -> ProviderError | None:
    """A timeout or an unreachable server, even in "403 The policy service timed out"."""
    if wordings.EXPIRED_LOGIN.search(text):
        return _UNAUTHORIZED
    if wordings.TIMED_OUT.search(text) or (not status and wordings.TIMEOUT.search(text)):
        return _TIMEOUT
    # With a 4xx status, words such as "cannot reach" describe what is wrong with the request.
    refused = status is not None and status < 500
    if wordings.UNREACHABLE.search(text) or (not refused and wordings.CANNOT_CONNECT.search(text)):
        return _CONNECTION
    return None


def _explicit(text: str, status: int | None) -> ProviderError | None:
    """Wordings that outrank the status, since gateways send any error with any status."""
    if wordings.NO_CREDIT.search(wordings.OFFER.sub("", text)):
        return _QUOTA
    if wordings.TOO_LARGE.search(text):
        return _OVERFLOW
    if status == 401:
        return _UNAUTHORIZED
    if kind := _limit(text, status) or _first(_WHATEVER_THE_STATUS, text):
        return kind
    if status not in _NOT_A_RATE_LIMIT and wordings.RATE_LIMIT.search(text):
        return _RATE_LIMIT
    return _QUOTA if status in (402, 429) and wordings.QUOTA.search(text) else None


def _limit(text: str, status: int | None) -> ProviderError | None:
    """Tell a limit by how soon it is lifted: providers say "quota" and "rate limit" for both."""
    if status != 429 and not wordings.LIMIT.search(text):
        return None
    wait, text = named_wait(text), wordings.OFFER.sub("", text)
    reached = "; ".join(filter(wordings.REACHED.search, wordings.CLAUSE_END.split(text)))
    periods = {wordings.LONG_PERIOD: _QUOTA, wordings.SHORT_PERIOD: _RATE_LIMIT}
    if kind := _first(periods, reached) or _first(periods, text):
        return kind
    if wait is None or _SHORT_WAIT < wait <= _LONG_WAIT:
        return None
    return _RATE_LIMIT if wait <= _SHORT_WAIT else _QUOTA


def _first(table: dict[re.Pattern[str], ProviderError], text: str) -> ProviderError | None:
    return next((kind for wording, kind in table.items() if wording.search(text)), None)


def _status(found: re.Match[str] | None) -> int | None:
    return int(found[1]) if found else None


def _of_status(status: int | None) -> ProviderError | None:
    if status is None:
        return None
    if status in (401, 403):
        return _UNAUTHORIZED
    transient = status in (408, 429, 498) or status >= 500  # Groq answers 498 when it is full
    code = _UNAVAILABLE.code if transient else "provider_refused"
    return ProviderError(code, f"the provider answered {status}", transient)
