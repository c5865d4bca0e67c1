"""The CPU time and memory that `receivers judge` takes for a 1 GB event log."""

import json
import os
import subprocess
import sys

# The baseline is the simplest reader: it parses every line.
PARSE_EVERY_LINE = "import json, sys\nfor line in open(sys.argv[1], 'rb'): json.loads(line)"


def write_log(path, size):
    """One long run. Each turn streams a message, calls a tool and repeats both, as pi does."""

    def lines(*events):
        return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in events).encode()

    usage = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite", "totalTokens"), 100)
    text = [{"type": "text", "text": 'A line with a "quotation" in it.\n' * 30}]
    said = {"role": "assistant", "content": text, "usage": usage, "stopReason": "toolUse"}
    result = {"role": "toolResult", "content": text * 4}
    delta = {"type": "text_delta", "contentIndex": 0, "delta": "a few words "}
    turn = lines(
        {"type": "turn_start"},
        *[{"type": "message_update", "usage": usage, "assistantMessageEvent": delta}] * 80,
        {"type": "message_end", "message": said},
        {"type": "tool_execution_end", "result": {"content": text * 4}, "isError": False},
        {"type": "message_end", "message": result},
        {"type": "turn_end", "message": said, "toolResults": [result]},
    )
    last = {"type": "message_end", "message": said | {"stopReason": "stop"}}
    with path.open("wb") as log:
        log.write(lines({"type": "agent_start"}))
        log.writelines(turn for _ in range(size // len(turn)))
        log.write(lines(last, {"type": "agent_settled"}))


def cost(*arguments):
    """The CPU seconds and the peak megabytes of a Python process, which must exit 0."""
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"Exit {process.returncode} from {arguments}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def rows(folder, rounds):
    small, large = folder / "small.jsonl", folder / "large.jsonl"
    write_log(small, 10**7)
    write_log(large, 10**9)
    judge = ["-m", "receivers", "judge", "--exit-code", "0", "--workspace", folder]
    judge += ["--deliverable", small, "--log"]
    seconds, ratios, growth = [], [], []
    for _ in range(rounds):
        cpu, megabytes = cost(*judge, large)
        seconds.append(cpu)
        ratios.append(cpu / cost("-c", PARSE_EVERY_LINE, large)[0])
        growth.append(megabytes / cost(*judge, small)[1])
    yield "judge a 1 GB log, CPU s", "", seconds
    yield "judge a 1 GB log, CPU time: ours / parsing every line", "<= 1", ratios
    yield "judge, peak memory: 1 GB log / 10 MB log", "<= 1.1", growth
