"""Tell whether a model provider's error is one of the few kinds that another attempt cannot fix.

Every other error is transient, in any wording and any language. A wrong "transient" costs one
attempt and a wrong "permanent" loses the task, so add a wording here only if it leaves no doubt.
"""

import re
import unicodedata
from typing import NamedTuple


class ProviderError(NamedTuple):
    code: str
    words: str
    permanent: bool = True


UNAUTHORIZED = ProviderError("unauthorized", "the provider refused access")
QUOTA = ProviderError("quota", "the provider's quota or credit is used up")
BLOCKED = ProviderError("governance_block", "a policy blocked the request")
TOO_LONG = ProviderError("context_overflow", "the prompt does not fit the model's context")
INVALID = ProviderError("provider_refused", "the provider calls the request invalid")
RATE_LIMIT = ProviderError("rate_limit", "the provider's rate limit was reached", permanent=False)
OTHER = ProviderError("provider_error", "the provider failed", permanent=False)

_BY_STATUS = {401: UNAUTHORIZED, 402: QUOTA, 403: UNAUTHORIZED, 413: TOO_LONG, 451: BLOCKED}
_BY_STATUS |= dict.fromkeys((400, 404, 405, 406, 410, 414, 415, 422), INVALID)


def _any(*patterns: str) -> re.Pattern[str]:
    # With re.ASCII, \b also matches between a Latin word and a Chinese one.
    return re.compile("|".join(patterns), re.ASCII)


# The codes that providers give to blocked content. Some send them with status 500. Unlike the
# wordings below, they are matched as they are written.
_BLOCKED_CODE = _any(
    r"\b((new|input|output)_sensitive|sensitive_words_detected)\b",
    r"\b(content_policy_violation|moderation_blocked)\b",
    r"\b(data_inspection_failed|DataInspectionFailed|PROHIBITED_CONTENT)\b",
    r"(SensitiveContentDetected|ResponsibleAIPolicyViolation)\b",
    r"(code|type|reason)\W{1,4}content_filter\b",  # elsewhere, it may name a part that is down
)
_KEY = r"(api ?key|(access|o?auth|authentication|bearer|security) token)"
# A rate limit, a retry and a circuit breaker are called policies too, so it must be one of these.
_POLICY = (
    r"((an?|the|y?our) |[^.]{0,60}(content|usage|security|organi[sz]ation|company)\S* (\w+ )?)?"
    r"polic(y|ies)"
)
# The wordings are for text that `_plain` has prepared. These decide with any 4xx status,
# because providers disagree on which status means what.
_CLEAR_WORDINGS = {
    QUOTA: _any(
        r"\b(insufficient|not enough|out of|no|negative) (\w+ )?(balance|credits?|funds)\b"
        r"(?! (were|was|will|ha))",
        r"\b(balance|credits?|funds)\b[^.,]{0,25}"
        r"(too low|insufficient|not enough|exhausted|depleted|used up|r[au]n out|expired)",
        r"(used|exceeded|requires more) (\w+ ){0,3}credits\b",
        r"arrear|past due|unpaid|payment required|billing (\w+ )?(not active|disabled)",
        r"(account|payment|balance|bill|invoice) (is )?overdue|overdue (pay|bal|bill|inv|acc)",
        r"(plan|subscription|trial) (has |is )?(expired|ended)|\blimit: 0(?![\d.])",
        r"(余额|餘額|积分|资源包).{0,8}(不足|[用耗][尽盡完])|欠[费費]|(套餐|订阅|试用).{0,8}[到过]期",
    ),
    TOO_LONG: _any(
        r"(max|exceed|than|over|fit|out of room)[^.]{0,40}context (length|window|size|limit)",
        r"context (length|window|size|limit)[^.]{0,20}(exceed|reached)|context overflow",
        r"maximum (prompt|input) length",
        r"(prompt|input|request|payload|entity)( is)? too (long|large)",
        r"input token count.{0,40} exceeds",
        r"上下文.{0,10}(超[过出限长]|过长)|超[过出].{0,10}上下文|(输入|提示词).{0,8}[过超]长",
    ),
    BLOCKED: _any(
        r"(blocked|denied|rejected|refused|not allowed|flagged|filtered|stopped) "
        r"(by|due to|for|under|as|with:) "
        rf"({_POLICY}|[^.]{{0,60}}(governance|guardrail|safety|moderation|filter|recitation))",
        r"violat[^.]{0,40}(polic(y|ies)|terms|guidelines)|policy violation|guardrail intervened",
        r"(reason|blocked): (content filter|safety)|(prompt|content|governance) block",
        r"(reason|with): sensitive|sensitive (content|words?)",
        r"(inappropriate|unsafe|prohibited) content|content exists risk",
        r"(含|涉及?|存在)敏感|敏感(内容|信息)|违规|違規|违禁|不合规|审核.{0,3}[未不]通过|(策略|风控).{0,4}(阻止|拦截)",
    ),
    UNAUTHORIZED: _any(
        rf"\b(invalid|incorrect|missing|no|expired|revoked) (x )?{_KEY}",
        rf"{_KEY} ((\w+ ){{0,4}}(is|was|has|been) )?(not valid|invalid|expired|revoked|disabled)",
        r"(account|organization) (\w+ ){0,3}(suspended|deactivated|disabled|banned|terminated)",
        r"not logged in|(log|sign) ?in again|your session (has )?(timed out|expired)",
        r"(令牌|密钥|api ?key).{0,4}(无效|过期|禁用|不正确)|无效的? ?(令牌|密钥|api ?key)",
        r"[账帐][户号].{0,10}(封禁|冻结|停用|禁用|非活动)",
    ),
    INVALID: _any(
        r"model (\S+ )?(was )?(not found|does not exist)|(unknown|no such) model\b",
        r"模型.{0,30}不存在",
    ),
}
# These say only what a status would say, so they count in a message that has none.
_STATUS_IN_WORDS = {
    UNAUTHORIZED: _any(
        r"unauthori[sz]ed|unauthenticated|authentication (failed|error|required)|forbidden",
        r"(permission|access) (denied|error)|not (authori[sz]ed|have (access|permission))",
        r"(invalid|bad|missing|expired|resolve|load) credentials",
        r"(认证|鉴权|身份验证)失败|未授权|无权|权限不足|没有权限",
    ),
    INVALID: _any(
        r"(invalid|bad|malformed|unsupported) (request(?! id)|param|argument)",
        r"request (is|was) (invalid|malformed)|validation ?exception",
        r"参数.{0,4}(错误|无效|有误|非法)|(无效|非法)的?(请求|参数)",
    ),
}
# These outrank any evidence but clear words: "403 The policy service timed out" is transient.
_TEMPORARY = _any(
    r"timed out|time ?out\b(?!['\"]| must)|deadline|unreachable|overload|temporar|\blater\b",
    r"shortly|超时|稍后|网络",
)

# Providers say "quota" and "rate limit" both for a minute's allowance and for a month's. So a limit
# is judged by its period, then by the wait that it names, and only then by its name.
_LIMIT = _any(r"limit|quota|allowance|budget|too many|throttl|限|[额額]度|配[额額]|频[繁率]")
_LONG_PERIOD = _any(
    r"(\b(per|each|every|a|this) |/ ?)(day|week|month)\b|\b(dai|week|month)ly\b|\b[rt]pd\b",
    r"\btomorrow\b|(requests|tokens|for|reached|exceeded|left) today\b",
    r"\b([2-9]|\d\d+) ?(h|hours?|days?)\b[^.,]{0,20}(limit|quota|window)|\bper \d{4,} ?s",
    r"(\b(per|every) |/ ?)([2-9]|\d\d+) ?(h|hours|days)\b",
    r"[每今当本单][日天周月]|[日周月](限|额度|配额)|([2-9]|\d\d) ?个?小[时時]",
)
_SHORT_PERIOD = _any(
    r"(\b(per|each|every|a|this|1) |/ ?)(min(ute)?|sec(ond)?)\b|\b[rtq]p[ms]\b|few seconds",
    r"concurren|(rate|allocation) quota|requests per base model|[每1] ?(分[钟鐘]|秒)|[并並]发",
)
_LONG_WAIT = 3600
_USED_UP = _any(
    r"(quota|(?<!retry )budget|allowance|credits)[^.]{0,30}(exceed|exhaust|reached|used up)",
    r"(exceed|exhaust|reached|insufficient|out of)[^.(]{0,30}(quota|(?<!retry )budget)",
    r"(usage|spend(ing)?|billing|credit) (hard )?(limit|cap)\b|add (credits|funds)",
    r"hit your (session )?limit",
    r"([额額]度|配[额額]).{0,8}(不足|[用耗][尽盡完])|使用上限|请充值",
)
_RATE_LIMIT = _any(
    r"rate ?limit(ed|s? (\w+ )?(exceeded|reached))|too many (requests|tokens, )|throttl|频[繁率]"
)
# A message may also name limits that were not reached: "Upgrade for 1,000 requests per day."
_ADVICE = _any(r"\b(upgrade|to (unlock|increase|raise|get)|for (accounts|users) with)\b[^.\"]*")
_REACHED = _any(r"exceed|reached|exhaust|\bhit\b|too many|quota id|超[过出限]|已达")

_STATUS = re.compile(
    # At the start, as in "429 ...", "Mistral API error (502): ..." and "Fehler 401: ..."
    r"^\W*(?:[\w :.,-]{0,40}?(?i:error|status|code|returned|http(?:/[\d.]+)?)[\s:(=]*)?"
    r"([45]\d\d)(?a:\b)"
    r"|^\W*(?:[^\W\d]{1,20}\W{1,3}){1,2}([45]\d\d)(?a:\b)(?! ?[a-z]|[.,]\d)"
    # Or in the body.
    r"""|["'](?:code|status|status_?[cC]ode)["']\s*:\s*["']?([45]\d\d)\b"""
    # A 5xx also counts later in the text, as in "... (HTTP 503)", since it can only cause a retry.
    r"|(?:\(|: |(?i:error|code|returned|status|http(?:/[\d.]+)?)[ :=]+)(5\d\d)\b(?! ?[a-z])"
    r"|(?<!\S)(50[234]|529|500(?= from| Internal))(?![\w-]|[.,]\d| tokens)"
)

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

_URL = re.compile(r"(?a)https?://[\w.:/?#%&=@+~-]+")
_JSON_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|[nrt]|(?=\"))")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\s_-]+")


def classify(message: str) -> ProviderError:
    """The clearest evidence decides: a code, a 5xx, a clear wording, a limit, then the status."""
    written, text = _unescaped(message), _ADVICE.sub("", _plain(message))
    found = _STATUS.search(written)
    status = int("".join(found.groups(""))) if found else None
    if _BLOCKED_CODE.search(written):
        return BLOCKED
    if status and status >= 500:
        # The server says that the fault is its own, so its words only name the part that is down.
        return RATE_LIMIT if _RATE_LIMIT.search(text) else OTHER
    if kind := _first(_CLEAR_WORDINGS, text) or _limit(text, status, named_wait(message)):
        return kind
    if _TEMPORARY.search(text):
        return OTHER
    return (_BY_STATUS.get(status) if status else _first(_STATUS_IN_WORDS, text)) or OTHER


def named_wait(message: str) -> float | None:
    """The seconds that the provider asks us to wait, as in "Please retry in 1m20s"."""
    text = _plain(message)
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


def _limit(text: str, status: int | None, wait: float | None) -> ProviderError | None:
    if status != 429 and not _LIMIT.search(text):
        return None
    reached = "; ".join(filter(_REACHED.search, re.split(r"\. |[。;(]", text)))
    if _LONG_PERIOD.search(reached):
        return QUOTA
    if _SHORT_PERIOD.search(text):
        return RATE_LIMIT
    if _LONG_PERIOD.search(text):
        return QUOTA
    if wait is not None:
        return QUOTA if wait > _LONG_WAIT else RATE_LIMIT
    if _USED_UP.search(text) and not _TEMPORARY.search(text):
        return QUOTA
    return RATE_LIMIT if status == 429 or _RATE_LIMIT.search(text) else None


def _first(wordings: dict[ProviderError, re.Pattern[str]], text: str) -> ProviderError | None:
    return next((kind for kind, wording in wordings.items() if wording.search(text)), None)


def _unescaped(message: str) -> str:
    """A provider's body is often JSON inside JSON. NFKC makes full-width punctuation plain."""
    message = _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", message)
    return unicodedata.normalize("NFKC", message)


def _plain(message: str) -> str:
    """Lower-case words: `TokensPerMinute` and `tokens_per_minute` become `tokens per minute`.

    Links are removed, because their words say nothing about this error.
    """
    return _WORD_BREAK.sub(" ", _URL.sub("", _unescaped(message))).lower()
