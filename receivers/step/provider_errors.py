"""Tell what kind of failure a model provider's error message describes."""

import re
import unicodedata
from typing import NamedTuple


class ProviderError(NamedTuple):
    code: str
    words: str
    transient: bool


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Providers send these under 429 and 5xx too, and no retry mends them.
_WHATEVER_THE_STATUS = {
    ProviderError("quota", "the provider's quota or credit is used up", False): _any(
        r"(?<!e\.g\. check )quota",  # that hint comes with a plain rate limit
        r"budget.{0,15}exceeded",
        r"(insufficient|not enough|out of|no more)[ _](account )?(balance|credit|funds|budget)",
        r"(credit|account) balance",
        r"(usage|spend(ing)?|billing|monthly)[ _]?(hard[ _])?limit",
        r"billing[ _](details|error|not[ _]active)",
        r"余额不足|配额|额度|欠费",
    ),
    ProviderError("context_overflow", "the prompt does not fit the model's context", False): _any(
        r"context[ _]?(length|window|size|overflow|limit)",
        r"(prompt|input)( is)? too (long|large)",
        r"request[ _]too[ _]large",
        r"maximum (prompt|allowed input) length",
        r"(prompt|input token count).{0,40} exceeds",
        r"model token limit",
        r"reduce the length",
        r"上下文.{0,10}(超|过长)|超.{0,10}上下文",
    ),
}

_LEADING_STATUS = re.compile(
    r"\s*(?:[\w :.-]{0,40}?(?:error|status|code|http(?:/[\d.]+)?)[\s:(=]*)?\[?([45]\d\d)(?a:\b)",
    re.IGNORECASE,
)
# After a label in any language, as in "Fehler 503: ...". It could be a port, so it is tried last.
_LABELLED_STATUS = re.compile(r"\D{1,40}?([45]\d\d)\s*[):,\]]")
_URL = re.compile(r"https?://[^\s\"']+")
_STATUS_IN_JSON = re.compile(r'"(?:code|status|status_?code)"\s*:\s*"?([45]\d\d)\b', re.IGNORECASE)

_UNAUTHORIZED = ProviderError("unauthorized", "the provider refused access", False)
_BY_WORDING = {
    _UNAUTHORIZED: _any(r"unauthori[sz]ed|authenticat|api[ _-]?key|forbidden|permission"),
    ProviderError("governance_block", "a policy blocked the request", False): _any(
        r"governance|guardrail|policy|content[ _]filter|\bblocked\b"
    ),
    ProviderError("cut_stream", "the provider's stream was cut", True): _any(
        r"(^|: )terminated\b",
        r"stream.{0,30}(ended|closed|interrupted|disconnected|failed|reset|error)",
        r"ended (without|before)|cut short|premature|unexpected (eof|end)|incomplete (chunk|read)",
    ),
    ProviderError("connection_error", "the connection to the provider failed", True): _any(
        r"(connection|network|socket).{0,30}"
        r"(error|refused|reset|closed|lost|hang up|aborted|disconnected)",
        r"(not get a|no) response",
        r"other side closed|fetch failed|broken pipe|upstream connect|getaddrinfo",
        r"\b(ECONN[A-Z]+|EPIPE|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_(SOCKET|CONNECT))",
    ),
    ProviderError("provider_timeout", "the provider timed out", True): _any(
        r"timed?[ _]?out|deadline exceeded"
    ),
    ProviderError("provider_unavailable", "the provider was busy or failing", True): _any(
        r"overloaded|rate[ _-]?limit|too many requests|throttl|high demand|at capacity",
        r"(service|temporarily)[ _]unavailable|(server|internal)[ _]error|bad gateway",
        r"resource.{0,10}exhausted|(provider returned|server had)( an)? error",
        r"\b(re)?try (your|the) request",
    ),
}


def classify(message: str) -> ProviderError | None:
    """None if the message is of no kind that we know."""
    # A link's words say nothing of this error. NFKC makes full-width punctuation plain.
    message = _URL.sub("", unicodedata.normalize("NFKC", message))
    for kind, pattern in _WHATEVER_THE_STATUS.items():
        if pattern.search(message):
            return kind
    # A status outranks the wording, which may be in any language.
    if found := _LEADING_STATUS.match(message) or _STATUS_IN_JSON.search(message):
        return _of_status(int(found[1]))
    for kind, pattern in _BY_WORDING.items():
        if pattern.search(message):
            return kind
    found = _LABELLED_STATUS.match(message)
    return _of_status(int(found[1])) if found else None


def _of_status(status: int) -> ProviderError:
    if status in (401, 403):
        return _UNAUTHORIZED
    transient = status in (408, 429) or status >= 500
    code = "provider_unavailable" if transient else "provider_refused"
    return ProviderError(code, f"the provider answered {status}", transient)
