"""The server's peak memory for the bodies that cost the most, and for many downloads at once."""

from concurrent.futures import ThreadPoolExecutor

from benchmarks import contenders as them
from benchmarks.contenders import ADMIN_TOKEN
from benchmarks.measure import HTTP, started
from receivers.contract.rules import MAX_BODY, MAX_VALUES, REASON_KIND

ROOM = MAX_BODY - 1000
NESTED = '{"a":' * 99 + "{}" + "}" * 99  # 100 values of the most expensive kind


def array(item, count):
    return f"[{','.join([item] * count)}]"


MOST_NESTED = array(NESTED, MAX_VALUES // 100 - 1)
# What a notice's terminal_summary is, and the status that it gets.
SUMMARIES = {
    "15 MB of [{},{},...]": (array("{}", 5_000_000), 413),
    "the most nested objects allowed": (MOST_NESTED, 200),
    "16 MiB of ASCII text": (f'"{"x" * ROOM}"', 200),
    "16 MiB of Chinese text": (f'"{"中" * (ROOM // 3)}"', 200),
    "16 MiB of ASCII text with one emoji": (f'"{"x" * ROOM}😀"', 200),
    "both the nested objects and the emoji": (
        f'[{MOST_NESTED},"{"x" * (ROOM - len(MOST_NESTED))}😀"]',
        200,
    ),
    "16 MiB of U+007F, which is stored in 6 bytes": (f'"{chr(0x7F) * ROOM}"', 200),
}


def rows(folder, rounds):
    def notify(server, summary):
        body = (
            f'{{"task_id": "t1", "state": "failed", "terminal_reason_kind": "{REASON_KIND}", '
            f'"terminal_summary": {summary}}}'
        )
        url, headers = f"{server.url}/mai/runs/r1/platform_terminal", bearer("token-1")
        return HTTP.request("POST", url, body=body.encode(), headers=headers).status

    def read(server, path):
        url = f"{server.url}/_control/runs/r1{path}"
        assert HTTP.request("GET", url, headers=bearer(ADMIN_TOKEN)).status == 200

    for name, (summary, status) in SUMMARIES.items():
        with started(them.ours(folder, loaded=1)) as server:
            assert notify(server, summary) == status
            read(server, "")
            yield f"peak memory, MB: take and show {name}", "< 300", [server.peak_megabytes()]

    with started(them.ours(folder, loaded=1)) as server, ThreadPoolExecutor(64) as pool:
        assert notify(server, f'"{"x" * ROOM}"') == 200  # Events 1 and 2 are from starting up.
        list(pool.map(lambda _: read(server, "/events/3/body"), range(64)))
        yield "peak memory, MB: 64 downloads of 16 MiB at once", "< 300", [server.peak_megabytes()]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}
