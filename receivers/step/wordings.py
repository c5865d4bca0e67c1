"""How model providers word each kind of error, in English and Chinese.

The patterns are for text that `plain` has prepared. provider_errors.py ranks them.
"""

import re
import unicodedata

_URL = re.compile(r"(?a)https?://[\w.:/?#%&=@+~-]+")
_JSON_ESCAPE = re.compile(r"\\{1,8}(?:u([0-9a-fA-F]{4})|[nrt]|(?=\"))")
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[\s_-]+")


def unescaped(message: str) -> str:
    """A provider's body is often JSON inside JSON. NFKC makes full-width punctuation plain."""
    message = _JSON_ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else "", message)
    return unicodedata.normalize("NFKC", message)


def plain(message: str) -> str:
    """Lower-case words: `TokensPerMinute` and `tokens_per_minute` become `tokens per minute`.

    Links are removed, because their words say nothing about this error.
    """
    return _WORD_BREAK.sub(" ", _URL.sub("", unescaped(message))).lower()


def _any(*patterns: str) -> re.Pattern[str]:
    # With re.ASCII, \b also matches between a Latin word and a Chinese one.
    return re.compile("|".join(patterns), re.ASCII)


# Limits and credit

NO_CREDIT = _any(
    r"\b(insufficient|not enough|out of|no|negative|exhausted) (\w+ ){0,2}"
    r"(balance|credits?|funds)\b(?! (were|was|will|ha))",
    r"\b(balance|credits?|funds|wallet)\b[^.,]{0,25}(too low|insufficient|not enough|empty"
    r"|exhausted|depleted|used up|r[au]n out|expired|(is|:) \$?(0(\.0+)?(?![.\d]\d)|zero))",
    r"(used( up)?( all)?|exceeded|depleted|requires more) (\w+ ){0,3}credits\b",
    r"arrear|overdue|past due|unpaid|payment (is )?required|billing (\w+ )?(not active|disabled)",
    r"(plan|subscription|trial|package) (has |is )?(expired|ended|over\b|does not (yet )?include)",
    r"free (allocated quota|tier[^.]{0,30}exhausted)|\blimit: 0(?![\d.])",
    r"(余额|餘額|积分|点数|代金券|资源包|余量).{0,8}(不足|不够|[用耗][尽盡完光]|为 ?[0零负])",
    r"欠[费費]|(套餐|订阅|试用|资源包|会员).{0,8}([到过]期|未开放)|免费额度.{0,6}[用耗][尽完]",
)
LIMIT = _any(
    r"limit|quota|allowance|too many|exceed|exhaust|throttl|reached|used up|\bcap\b",
    r"限|[额額]度|配[额額]|次数|超[过出]|[用耗][尽完]|流控|最多|频繁",
)
LONG_PERIOD = _any(
    r"(\b(per|each|every|a|this|the|\d+) |/ ?)(day|week|month)\b|\b(dai|week|month)ly\b",
    r"\b[rti]pd\b|/d\b|\btomorrow\b|midnight|billing (cycle|period)",
    r"(requests|tokens|calls|messages|for|reached|exceeded|up|left) today\b(?!')",
    r"\btoday's[^.,]{0,20}(limit|quota|allowance)",
    r"\b([2-9]|\d\d+|five) ?(h|hours?|days?)\b[^.,]{0,20}(limit|quota|window)",
    r"(\b(per|every|in|within|last) |/ ?)([2-9]|\d\d+) ?(h|hours|days)\b|\bper \d{4,} ?s",
    r"\b(hour|week|month) allocated",
    r"[每今当本单明次][日天周月](?!稍)|[日周月]度?(限|额度|配额|调用|请求|流控|上限|用量)",
    r"([2-9]|\d\d) ?个?小[时時]|\d ?天内",
)
SHORT_PERIOD = _any(
    r"(\b(per|each|every|a|this|one|1) |/ ?)(min(ute)?|sec(ond)?)\b|few (seconds|moments)",
    r"\b(per|every) \d{1,3} ?(s\b|sec)|\b(per|every) \d\d? ?min|\b\d\d? ?(s|second|minute) window",
    r"\b([rtq]p[ms]|[io]tpm)\b|concurren|simultaneous|parallel requests|\bburst",
    # Alibaba's and Google's names for a limit on each minute.
    r"\brate (limit )?quota|allocat(ed|ion) quota|requests per base model",
    r"每 ?\d* ?(分[钟鐘]?|秒)|(分[钟鐘]|秒)[内级]|/ ?(分|秒)|并发|並發|併發",
)
# A message may also name limits that were not reached: "Upgrade for 1,000 requests per day."
OFFER = _any(
    r"\b(upgrade|to (unlock|increase|raise|get)|for (accounts|users|keys) with)\b[^.\"]*",
    r"升级[^。,\"]*",
)
CLAUSE_END = _any(r"\. |[。;(]")
REACHED = _any(
    r"exceed|reached|exhaust|\bhit\b|used up|too many|violation|quota id",
    r"超[过出限]|已?达|用[尽完]",
)
QUOTA_USED_UP = _any(
    r"(?<!check )quota[^.]{0,30}(exceed|exhaust|reached|used up|not enough|insufficient|deplet)",
    r"(exceed|exhaust|reach|insufficient|out of|not enough|no remaining|used up)[^.(]{0,30}quota",
    r"(usage|plan|key|total request|inference) limit|billing (details|error)|allowance",
    r"(spend(ing)?|billing|credit) (hard )?(limit|cap)\b|extra usage",
    r"budget[^.,]{0,25}(exceeded|exhausted|used up|reached)",
    r"(exceeded|out of|insufficient|not enough|no) (\w+ ){0,2}budget",
    r"([额額]度|配[额額]|限额|次数|用量).{0,8}(不足|不够|[用耗][尽盡完光])|使用上限",
    r"([额額]度|配[额額]).{0,6}(超|上限|已满|失败)|(超[过出]|达到).{0,10}([额額]度|配[额額])",
)
QUOTA = _any(
    r"(?<!check )quota|\b(credits?|balance|funds)\b|recharge|top up", r"配额|额度|充值|耗尽"
)
THROTTLED = _any(
    r"rate ?limit(ed|s? (\w+ ){0,2}(exceeded|reached))|rate exceeded|throttl|slow down",
    r"too many (\w+ )?requests|too many tokens.{0,20}wait|too (fast|quickly|frequent)",
    r"频繁|頻繁|限流|请求.{0,3}[过太][多快]",
)
RATE_LIMIT = _any(
    r"rate ?limit|(request|call) (rate|frequency)|resource.{0,15}exhausted",
    r"频率|頻率|频次|速率|限速|流控",
)

# The request itself

# Such a request is over the limit for each minute on its own, so waiting does not help.
TOO_LARGE = _any(r"(request|payload|entity) (is )?too large")
CONTEXT_OVERFLOW = _any(
    r"context ?(length|window|size|overflow|limit)|model token limit|reduce the length",
    r"(prompt|input|message)s?( token)?( length)?( is| are)? too (long|large)",
    r"maximum (prompt|allowed input) length|range of input length",
    r"(prompt|input token count).{0,40} exceeds",
    r"上下文.{0,10}(超[过出限长]|过长)|超[过出].{0,10}上下文|(输入|提示词|prompt).{0,8}(过长|超长)",
)
BLOCKED = _any(
    r"(blocked|denied|rejected|refused|prohibited|flagged|filtered|stopped) "
    r"(by|due to|for|under|as|with:)[^.]{0,40}"
    r"(policy|policies|governance|guardrail|safety|moderation|filter|recitation)",
    r"violat[^.]{0,40}(policy|policies|terms|guidelines)|policy violation|guardrail intervened",
    r"content (filter(ed)?|policy|moderation)\b"
    r"(?! (service|server|backend|is|error|unavail|temporar))",
    r"(new|input|output|with:) sensitive|sensitive (content|words?|information)|high risk",
    r"(inappropriate|unsafe|prohibited) content|content exists risk|data inspection failed",
    r"(prompt|content|governance) block",
    r"敏感(?!词?服务)|涉敏|违规|違規|违禁|不合规|不安全|(审核|审查).{0,3}(未|不)通过|未通过.{0,4}审[核查]",
    r"(策略|风控).{0,4}(阻止|拦截|拒绝)",
)
POLICY = _any(r"governance|guardrail|policy|\bblocked\b|拦截")
BAD_ACCOUNT = _any(
    r"(invalid|incorrect|missing|no|expired|revoked) (x )?api ?key",
    r"api ?key (is |has |was )?(been )?(not valid|invalid|expired|revoked|disabled)",
    r"(access|oauth|auth|bearer) token (is |has )?(invalid|expired|been revoked)",
    r"(account|organization) (\w+ ){0,3}(suspended|deactivated|disabled|banned|locked)",
    r"(令牌|密钥|api ?key).{0,4}(无效|过期|禁用|不正确)|无效的? ?(令牌|密钥|api ?key)",
    r"[账帐][户号].{0,10}(封禁|冻结|锁定|停用|停机|禁用|非活动)",
)
# A login that has timed out stays so, unlike a request.
EXPIRED_LOGIN = _any(
    r"\b(login|(your|401:?) session|token) (has )?timed out", r"(登录|令牌)已?超时"
)
NO_SUCH_MODEL = _any(
    r"model (\S+ )?(was )?(not found|does not exist)|(incorrect|unknown|no such) model\b",
    r"模型.{0,30}不存在",
)
UNAUTHORIZED = _any(
    r"unauthori[sz]ed|unauthenticated|authentication (failed|error|required)|forbidden",
    r"(permission|access) denied",
    r"(认证|鉴权|身份验证)失败|未授权|无权|权限不足|没有权限",
)
CREDENTIALS = _any(r"authenticat|api ?key|permission|credentials|密钥|权限")

# The connection and the provider's servers

TIMED_OUT = _any(
    r"timed ?out|deadline (was |has been )?(exceeded|expired|passed)|exceeded.{0,20}deadline",
    r"deadline.{0,20}(elapsed|reached)|(expired|gave up) (while )?waiting",
    r"(gateway|upstream|request|read|connect(ion)?|response|headers|body|idle|^\d+:?) time ?out\b"
    r"(?! (must|should|param|value|is))",
    r"(took|taking) too long|((did|does) ?n[o']t|failed to) (respond|reply|answer)",
    r"(not|n't|stopped) respond(ing|ed)",
    r"\bno (answer|reply) from|never (answered|replied|responded)",
    r"(超时|超時|逾時)(?!时间|参数)|[无未没]有?响应",
)
TIMEOUT = _any(
    r"(?<!invalid )time ?out|timing out|\bin time\b|(?<!one )\btime limit",
    r"(allotted|allowed) time\b|exceeded \d+ ?(ms|s|seconds)\b",
)
UNREACHABLE = _any(
    r"unreachable|not reachable|no route to|no healthy upstream|(host|network) is down",
    r"connect(ion)? (was )?(refused|reset)|name resolution|name or service not known",
    r"no such host|getaddrinfo|dial tcp",
    r"\b(econn[a-z]+|epipe|enotfound|eai again|e(host|net)(unreach|down))\b",
    r"不可达|连不上|网络(不通|错误|异常)|失联",
)
CANNOT_CONNECT = _any(
    r"(not|n't|unable to|fail(ed)? to) (be )?(connect|reach|establish|contact|touch)(ed)?\b",
    r"resolve (the )?(host|address|domain)|(host|server) not found|open (a |tcp )*connection",
    r"connect(ion)? (failed|failure)|refused (the |to )connect|lost contact|\bdns\b",
    r"(无法|未能|不能)(连接|连上|解析域名|访问.{0,4}(服务|上游))|無法連[接線]|[时前]无法访问",
    r"[连連][接線].{0,10}(失败|失敗|拒绝|重置)|拒绝.{0,2}连接|域名解析",
)
CUT_STREAM = _any(
    r"(^|: )terminated\b",
    r"stream.{0,30}(ended|closed|interrupted|disconnected|failed|reset|error|cancel)",
    r"ended (without|before)|cut short|premature|unexpected (eof|end)|incomplete (chunk|read)",
    r"before (it was )?complet|\beof\b|(流|响应|传输).{0,6}(中断|断开|截断)",
)
CONNECTION_ERROR = _any(
    r"(connection|network|socket|handshake).{0,30}"
    r"(error|refused|reset|closed|lost|hang up|aborted|disconnected|dropped|fail|interrupted)",
    r"(not get a|no|empty) (response|reply)|lost (the )?connection|server disconnected",
    r"closed the connection|other side closed|fetch failed|failed to fetch|broken pipe",
    r"upstream connect|und err (socket|connect)|error sending request|request to +failed|offline",
    r"(网络|網[络絡路]|连接).{0,6}(错误|錯誤|异常|異常|中断|断开|故障|波动|不稳定|关闭)",
)
# The provider says that the trouble is its own, and that it will pass.
TEMPORARY = _any(
    r"temporar(il)?y (un|not )availab|overloaded|try your request again",
    r"繁忙|过载|负载.{0,4}饱和|暂时?不可用|服务异常",
)
OVERLOADED = _any(
    r"overload|high (demand|load|traffic)|(at|over|no|insufficient) capacity|capacity exceeded",
    r"\bbusy\b|负载.{0,4}高|访问量过大|拥[挤堵]",
)
SERVER_ERROR = _any(
    r"(service|server|host|currently|upstream) (is )?(unavailable|not available|down)",
    r"bad gateway|unable to process your request",
    r"(server|internal|upstream) error|(provider returned|server had)( an)? error|maintenance",
    r"\b(re)?try (your|the) request|(try again|retry) (later|shortly|soon)|currently loading",
    r'"type": ?"api error"',
    r"((finish|stop) reason|stopped with): error",
    r"(服务|系统|内部|上游|网关).{0,4}(错误|异常|不可用|维护)|稍[后後候].{0,2}[试試]|请重试",
    r"上游.{0,4}(失败|空响应)",
)
