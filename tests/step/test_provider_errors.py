"""The messages are model-labelled, and follow the forms that providers document or send."""

import re

import pytest

from receivers.step.provider_errors import classify, named_wait

# Under each heading are the messages that get that verdict and code.
ERRORS = r"""
# transient provider_error
terminated: other side closed (UND_ERR_SOCKET)
Anthropic stream ended before message_stop
The provider ended the response before it was complete.
流式响应中断
Connection error.: a suffix from a later version
connect ECONNREFUSED gateway:443
socket hang up
Client network socket disconnected before TLS was established
http2 request did not get a response
Connection to port 443: refused
Policy server unreachable
Could not reach the authentication service
Unable to connect to the quota service
Cannot connect to host guardrail.internal:8443
dial tcp: lookup llm.internal: no such host
no healthy upstream
Temporary failure in name resolution
No route to host
403 Policy engine unreachable
400 网络错误，请联系客服
Lost contact with the upstream server
fail to touch upstream
Host not found
The server could not be contacted
Network error while checking the API key
无法连接到策略服务器
网络异常，请联系客服
上游服务不可达
401 Authentication service timed out
403 policy check failed: context deadline exceeded
403 策略服务超时
400 Timeout
Gave up waiting for the policy server
Guardrail evaluation exceeded 30s
Request timed out after 400 ms
context deadline exceeded
Timed out waiting for the policy engine
Timeout while checking permissions
Timeout contacting the content filter service
Timeout while checking the usage limit
Request blocked: the governance service timed out
Retry policy exhausted: ETIMEDOUT
ReadTimeout on the authentication gateway
UND_ERR_HEADERS_TIMEOUT
The upstream took too long to respond
The model did not respond within 60 seconds
400 upstream request timed out
Timeout: no credits were charged
No answer from the server after 30s
请求超时，请稍后重试
内容审核服务响应超时
400 The model is overloaded. Please try again later.
400 服务繁忙，请稍后重试
424 Model stream error. Try your request again.
503 Content moderation temporarily unavailable
upstream 503 rejected by policy
Received 500 from upstream: blocked by policy
The server responded with a status of 502: invalid API key service
503 敏感词服务异常
Governance gateway returned 502
Unhandled stop reason: error
408
503 Dienst nicht verfügbar: unauthorized upstream
HTTP 529
Mistral API error (502): échec
{"error": {"code": 500, "message": "内部错误"}}
{"type": "overloaded_error"}
503服务暂时不可用
请求失败 (503): 服务繁忙
错误码：503，服务繁忙
Provider returned error
Provider finish_reason: error
The server had an error while processing your request
Something broke. You can retry your request
498 Flex tier capacity exceeded
500 Internal error. No credits were deducted.
503 Down for daily maintenance
503 The content filter is not available
500 header names are case sensitive
The policy service is temporarily unavailable
系统繁忙，请稍后再试
当前分组上游负载已饱和，请稍后再试
该模型当前访问量过大
ResourceExhausted: too much at once
max_tokens must be at most 500
Invalid timeoutMs: abc
5000 things went wrong
Repeat the request later
Bitte wiederholen Sie die Anfrage später
Der Dienst ist vorübergehend überlastet
Veuillez réessayer dans quelques instants
El servidor no está disponible en este momento
Сервис временно недоступен, повторите запрос позже
ただいま混み合っています。しばらくしてから再度お試しください
일시적인 오류가 발생했습니다
Serviço indisponível, tente novamente
模型推理实例正在扩容
503 Der Dienst wird gerade gewartet
Fehler 502: Ungültige Antwort vom Upstream-Server
Erreur 500 : erreur interne
Ошибка 504: шлюз не отвечает
エラー 529: 過負荷です
409 Another request for this conversation is in progress
425 Too Early
499 The operation was cancelled
Provider finish_reason: insufficient_system_resource
Provider finish_reason: network_error
An unknown error occurred
CUDA out of memory on worker 3
Engine loop is not running
Invalid response from upstream: expected an SSE frame
Unexpected token < in JSON at position 400
Expected 413 bytes, got 12
Read 404 bytes before the stream closed
Bad control character in string literal in JSON at line 401, column 7
Invalid JSON in the tool call's arguments
Provider stopped with: MALFORMED_FUNCTION_CALL
The load balancer has no available backend
No load balancer target is healthy
Load balancer pool exhausted
Could not check your credit balance, please try again
Failed to fetch the quota for this project
The safety classifier crashed
500 The moderation backend returned nothing
Authentication service unavailable
Failed to refresh the token: fetch failed
502 <html><head><title>502 Bad Gateway</title></head><body>cloudflare</body></html>
520 Web server is returning an unknown error
WebSocket closed 1006
Upstream retry budget exhausted
GPU memory limit exceeded on the inference node
Retry limit exceeded: connection reset by peer
Request blocked by the circuit breaker
The prompt cache is too large to restore, please resend
503 Scheduled maintenance, back in 2 hours
{"error":{"code":503,"message":"The model is overloaded.","status":"UNAVAILABLE"}}
400 {"type":"invalid_request_error","message":"Upstream timed out, try again later"}
Model is loading, estimated time 40s
The model produced invalid content. Consider modifying your prompt if you are seeing this error persistently.
Worker context was lost
read tcp 10.0.0.4:40112->10.0.0.9:443: connection reset
Connect to 10.4.0.1:404 failed
Invalid request id in the upstream's response
Access to the model's weights failed on this node
Stream stopped by the server for a restart
503 Server is out of capacity for this context length, please retry
500 Failed to allocate KV cache for context size 32768: out of memory
503 Request rejected due to load shedding policy
503 Sensitive content check is temporarily unavailable
503 敏感词检测服务超时
500 API key lookup failed with invalid memory address
503 Unable to verify that your API key is not expired. Try again later
503 Job is overdue in the queue
504 Request timed out: prompt too long to process within 60s
529 Overloaded. Add credits for priority access
503 Concurrency budget exceeded for this deployment
503 Request rejected by circuit breaker policy
Request rejected by circuit breaker policy
Request rejected due to load shedding policy
502 content_filter is not responding
500 {"error": {"code": "content_filter_error", "message": "The contents are not filtered"}}
敏感词服务异常
Selected model is at capacity. Please try a different model.
stream disconnected before completion

# transient rate_limit
400 Rate limit exceeded
exceeded retry limit, last status: 429 Too Many Requests
400 请求过于频繁
400 Too many tokens, please wait before trying again.
429 {"message": "上游负载已饱和，请稍后再试", "code": "insufficient_quota"}
429 Rate limit exceeded: 20 requests per minute for accounts with no credits
429 Too many requests this minute. Your daily quota is not affected.
429 Quota exceeded for input tokens per minute. Please retry in 41s.
Rate limit exceeded for this API key
Too many tokens, please wait before trying again.
Throttling: Too many tokens, please wait
429 status code (no body)
429: 请求过于频繁
Erreur 429 : trop de requêtes
429 Rate limit reached. Add a card at /account/billing
429 Over the rate limit. See https://example.com/quotaincrease
429 Rate limit reached. You can ask for a quota increase.
429 Resource has been exhausted (e.g. check quota).
{"error": {"code": 429, "message": "You exceeded your current quota, check your billing details.", "quotaId": "InputTokensPerModelPerMinute"}}
403 Quota exceeded for the limit 'Requests per minute per region'
429 Quota exceeded for online_prediction_requests_per_base_model
429 This request would exceed 30,000 input tokens per minute. Reduce the prompt length.
429 Limit of 20 requests per minute reached. Upgrade to get 1000 requests per day.
Your trial key is limited to 40 API calls / minute
429 Throttling.AllocationQuota: Allocated quota exceeded
429 concurrency allocated quota exceeded
429 You have exhausted your capacity. Your quota will reset after 12s.
429 Usage limit reached, try again in 30 seconds
429 Requests per minute exceeded. Your daily quota is not affected.
429 Quota exceeded: 60 requests/min (daily limit: 1000)
429 Token budget per minute exceeded
Quota exceeded, retry in a few seconds
429 Too many requests. Contact support today.
ModelAccountTpmRateLimitExceeded
Open api qps request limit reached
429 已超过每分钟配额，请稍后重试
TPM额度已用尽
您已达到请求数限制：1分钟内最多请求10次
429: {"code":"1302","message":"当前并发数过高，请降低并发"}
该 API Key 的调用频率过高
429 配额不足，请 30 秒后重试
429 每分钟请求数超过上限，充值可提升等级
429 Demasiadas solicitudes
403 Your request was throttled
429 Rate limit reached for requests per min (RPM): Limit 3, Used 3. Please try again in 20s. Add a payment method to your account.
429 Requests to the ChatCompletions_Create Operation have exceeded token rate limit of your current S0 pricing tier. Please retry after 7 seconds. Please go here: https://aka.ms/oai/quotaincrease if you would like to further increase the default rate limit.
429 This model is temporarily rate-limited upstream. Please retry shortly, or add your own key.
429 Hourly limit of 100 requests reached. Try again in 12 minutes.
429 Minutenkontingent überschritten
429 当前API请求过多，请稍后重试
You have hit your usage limit. Try again in ~43 min.
429 Usage limit reached. Resets in 10 minutes.
429 Request blocked by rate limit policy. Retry in 2 seconds
429 Request denied by rate limiting policy
429 Quota exceeded. Please retry shortly.
503 Too many requests, try again later
429 You are sending requests too quickly. Your plan allows 5 per second and 10000 per day.

# permanent quota
429 No requests left today
429 Please add funds to your account
Lifetime limit of free credits reached
429 Budget has been exceeded!
429: {"code": "insufficient_quota"}
429 You exceeded your current quota, please check your plan and billing details.
400 Your credit balance is too low
402 Insufficient Balance
429 Your team has used all available credits
429 Your prepayment credits are depleted
429 The account is in arrears, please recharge and try again
429 Rate limit reached on tokens per day (TPD). Please try again in 7m12s.
429 Rate limit exceeded: free-models-per-day
429 Too many tokens per day, please wait before trying again.
429 Too many requests today
429 Your trial key is limited to 1000 API calls / month
429 Weekly limit reached
429 5-hour limit reached
429 Rate limit of 50 per 86400s exceeded
429 Rate limit reached. Try again in 6h30m.
429 hour allocated quota exceeded
429 Free allocated quota exceeded.
429 {"type": "rate_limit_error", "message": "usage limit exceeded (2056)"}
429 {"violations": [{"quotaId": "RequestsPerMinute"}, {"quotaId": "RequestsPerDayPerProject"}], "retryDelay": "26s"}
429 Quota exceeded for requests per minute, limit: 0
You have hit your usage limit. Try again in ~143 min.
400 Your account is overdue
429 Rate limit: 1000 requests/24h
429 Please add credits to continue
429 请充值后再使用
429 超出日限制
429: 余额不足
429: {"message": "\u4f59\u989d\u4e0d\u8db3"}
429 您的账户已欠费，请充值后重试
429 该 API 已达今日调用次数限额
429 已达到 5 小时的使用上限。限额将在 14:21 重置。
429 您的套餐已到期，续订后可恢复
429 本月用量已达上限
该令牌额度已用尽
429 資源包餘額不足
Error 402: saldo insuficiente
Your credit balance is too low to access the API
You have run out of credits
You've hit your session limit · resets 4am (UTC)
Claude AI usage limit reached|1767139200
Your account has no remaining credit
You have reached your monthly spending limit
Daily request limit reached
You've hit your usage limit. Try again in 3 days.
Usage limit reached. Your limit resets in 4 hours.
账户余额不足，请充值
今日调用次数已达上限

# permanent unauthorized
401 Session timed out, please log in again
Your session has timed out
Not logged in · Please run /login
unexpected status 401 Unauthorized: Missing bearer
429 您的账户当前处于非活动状态
Fehler 401: nicht angemeldet
401: connection error, try again
403 Your session timed out
No API key found for the provider
Incorrect API key provided
429 Your account has been suspended
Could not resolve credentials
OAuth token has expired. Log in and try again later.
令牌已过期
身份验证失败
Your account was terminated
401 Ungültiger API-Schlüssel
Fehler 403: Zugriff verweigert
Erreur 401 : clé API non valide
Ошибка 401: неверный ключ
403 권한이 없습니다
{"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}
{"type":"error","error":{"type":"permission_error","message":"Your key may not use this resource"}}
AccessDeniedException: You don't have access to the model with the specified model ID.
The security token included in the request is expired
Your API key was revoked
The API key you provided is invalid
Invalid authentication token
You do not have permission to use this model
The model `gpt-9` does not exist or you do not have access to it.
Request failed with status code 403

# permanent governance_block
The model cannot respond: blocked by policy
Blocked by the content filter. Change the prompt and try your request again.
Stream closed: blocked by governance
Provider finish_reason: content_filter
Provider stopped with: SAFETY
500 {"type": "api_error", "message": "input new_sensitive (1026)"}
500 sensitive_words_detected
500 {"error": {"code": "content_filter"}}
500 InternalError.Algo.DataInspectionFailed
The request violates our usage policy
Output data may contain inappropriate content.
输入或生成内容可能包含敏感内容
Not allowed by your organisation's policy
内容审核未通过
The response was filtered due to the prompt triggering the content management policy.
Your request was rejected as a result of our safety system.
Output blocked by content filtering policy
Response blocked: content_filter
Provider stopped with: PROHIBITED_CONTENT
This prompt was flagged as potentially violating our usage policy
403 Your account is temporarily suspended for a policy violation

# permanent context_overflow
429 Request too large for this model
413 Request too large on tokens per minute (TPM): Limit 6000, Requested 9000
This model's maximum context length is 8192 tokens
prompt is too long: 213462 tokens
输入内容过长
Your input exceeds the context window of this model
context_length_exceeded
Codex ran out of room in the model's context window.
invalid params, context window exceeds limit (2013)
the request exceeds the available context size, try increasing it
The number of tokens to keep is greater than the context length

# permanent provider_refused
400: timeout must be under 503
400 The request timeout must be a number
400 max_tokens exceeds the limit of 4096 for this model
400 Invalid value for rate_limit_tier
400 Could not reach the end of the schema
404 no such model
model not found: gpt-9
エラー 400: パラメータが不正です
400 Ungültige Anfrage: Das Feld "messages" fehlt
422 Le champ temperature est hors limites
404 Modell nicht gefunden
400 status code (no body)
400 messages.1: roles must alternate between "user" and "assistant"
400 Unsupported parameter: 'max_tokens' is not supported with this model.
400 Too many images in the request: the limit is 20
400 Invalid value for 'timeout': expected a number
{"type":"error","error":{"type":"invalid_request_error","message":"tools.0.name: String should match pattern"}}
{"error":{"code":400,"message":"User location is not supported for the API use.","status":"FAILED_PRECONDITION"}}
ValidationException: The provided model identifier is invalid.
请求参数错误：temperature 超出范围
Invalid request: messages must not be empty
The request is invalid
"""


def cases():
    for group in ERRORS.strip().split("\n\n"):
        heading, *messages = group.splitlines()
        for message in messages:
            yield message, heading.removeprefix("# ")


@pytest.mark.parametrize(("message", "expected"), list(cases()))
def test_an_error_is_classified_by_its_kind(message, expected):
    kind = classify(message)
    assert f"{'permanent' if kind.permanent else 'transient'} {kind.code}" == expected


@pytest.mark.parametrize(
    "form",
    [
        "500 {}",
        "API Error: 529 {}",
        "unexpected status 503 Service Unavailable: {}",
        "stream disconnected before completion: 502 Bad Gateway: {}",
        '{{"error": {{"message": "{}", "status": 503}}}}',
        "{} (HTTP 503)",
        "{} (503)",
        "{}, status_code=500",
    ],
)
def test_with_a_5xx_status_no_wording_is_permanent(form):
    wordings = [text for text, kind in cases() if "permanent" in kind and not re.search(r"\d{3}|_", text)]  # fmt: skip
    assert len(wordings) > 40
    assert [text for text in wordings if classify(form.format(text)).permanent] == []


@pytest.mark.parametrize("message", ["Ungültiger API-Schlüssel", "429 Tageslimit erreicht"])
def test_a_permanent_error_that_is_not_recognised_is_retried(message):
    assert not classify(message).permanent


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please retry in 41s.", 41),
        ("Please retry in 2.5s.", 2.5),
        ("Try again in 1m20.5s. Need more?", 80.5),
        ("try again in 250ms", 0.25),
        ("Please retry after 6 seconds.", 6),
        ("Please wait 2 minutes and try again", 120),
        ("Try again in 1 hour, 5 minutes", 3900),
        (r"{\"retryDelay\": \"26s\"}", 26),
        ('{"retry_after_seconds": 59}', 59),
        ("retry-after-ms: 1500", 1.5),
        ("Retry-After: 7", 7),
        ("Server requested 120s retry delay (max: 60s).", 120),
        ("请 30 秒后重试", 30),
        ("请等待1分钟", 60),
        ("Limit 30000 per 60s", None),
        ("Retry after 2026-09-08 14:21:26", None),
        ("Retry-After: " + "9" * 5000, None),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_wait_that_a_provider_names(message, seconds):
    assert named_wait(message) == seconds
