"""Find the events in a log as people get it, in constant memory.

A line may have a timestamp, a container's name, terminal escapes or another program's output
around its event. Only the lines that can change a verdict are parsed.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

MAX_LINE = 4 * 1024 * 1024
# The types of the events that we add to the agent's own.
OUTPUT = "some output"  # comes once, unless the log is blank
DAMAGED_MESSAGE = "damaged message_end"  # a message that cannot be parsed
DAMAGED_RUN = "damaged run"  # the same for the start or the end of a run

_BLOCK = 256 * 1024
_KEPT_OF_A_LONG_LINE = 64 * 1024  # at each end
_MAX_PARSE_ERRORS = 20  # in one line: each error costs a pass over the line

_WORTH_PARSING = re.compile(
    rb'"t(?:erminate"\s*:\s*true|ype\\?"\s*:\s*\\?"(?:'
    rb'message_end(?!", ?"message": ?\{"role": ?"(?:toolResult|user|system)")'
    rb'|turn_start|agent_|auto_retry_|compaction_|session"))'
)
# ECMA-48: a control string (such as a window title), a control sequence (such as a colour), or
# a short escape.
_ESCAPE = re.compile(
    rb"\x1b(?:[]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\[[0-?]*[ -/]*[@-~]|[ -/]*[0-z|~])"
)
_OBJECT = re.compile(r'\{\s*"')
_MESSAGE_END = re.compile(r'"type"\s*:\s*"message_end(?!.{0,30}"role"\s*:\s*"(?!assis))')
_AGENT_EVENT = re.compile(r'"type\\?"\s*:\s*\\?"agent_(start|end|settled)')
_AGENT_END = (b'{"type":"agent_end","messages":[', b'],"willRetry":false}')
_DECODER = json.JSONDecoder(parse_int=float, strict=False)  # int() refuses a very long number

# For an event that may be too long to hold: how it opens, and the field from which its end is kept.
_LONG_EVENTS = {
    re.compile(rb'\{\s*"type":\s*"message_end",\s*"message":\s*\{\s*"role":\s*"\w+",'): (
        b'"stopReason"'
    ),
    re.compile(rb'\{\s*"type":\s*"tool_execution_end",.*?"result":\s*\{'): b'"terminate"',
    re.compile(rb'\{\s*"type":\s*"agent_end",\s*"messages":\s*\['): b"]",
}

# A compressed file may hold some events as they are, so it would look like a log that was cut.
_COMPRESSED = {
    b"\x1f\x8b": "gzip -dc",
    b"\x28\xb5\x2f\xfd": "zstd -dc",
    b"\xfd7zXZ": "xz -dc",
    b"BZh": "bzip2 -dc",
    b"\x04\x22\x4d\x18": "lz4 -dc",
    b"PK\x03\x04": "unzip -p",
}
# These may also follow plain text, as after `cat agent.log agent.log.1.gz`.
_NOT_UTF8_PARTS = {
    re.compile(rb'"\0+t\0+y\0+p\0+e\0+"'): "text in UTF-16 or UTF-32. Convert it with `iconv`",
    re.compile(rb"(?m)^\x1f\x8b\x08"): "a part that is compressed with gzip. Unpack it",
}


class UnreadableLog(Exception):
    """The log is in a form that says nothing about the step. The message names the cause."""


class LoggedEvent(NamedTuple):
    line: int
    prefix: str  # the text in front of the event, without terminal escapes
    fields: dict[str, Any]


def events(log: BinaryIO) -> Iterator[LoggedEvent]:
    """Raises `UnreadableLog`, but only after the events that it can read."""
    number, trouble, is_blank = 1, None, True
    for block in _blocks(log):
        if is_blank and block.removeprefix(codecs.BOM_UTF8).strip():
            is_blank = False
            yield LoggedEvent(number, "", {"type": OUTPUT})
        if b"\0" in block and not trouble:  # plain text has none, so it needs no search
            trouble = next(
                (why for part, why in _NOT_UTF8_PARTS.items() if part.search(block)), None
            )
        position = counted = 0
        while found := _WORTH_PARSING.search(block, position):
            # Only LF ends a line: U+2028 appears unescaped inside strings.
            start = block.rfind(b"\n", 0, found.start()) + 1
            position = block.index(b"\n", found.end())
            number += block.count(b"\n", counted, start)
            counted = start
            line = block[start:position]
            if line.startswith(_AGENT_END[0]) and line.endswith(_AGENT_END[1]):
                line = b"".join(_AGENT_END)  # it repeats the whole run, which is slow to parse
            for prefix, fields in _objects(line.decode(errors="replace")):
                yield LoggedEvent(number, prefix, fields)
        number += block.count(b"\n", counted)
    if trouble:
        raise UnreadableLog(f"the log must be UTF-8 text, and has {trouble}")


def _blocks(log: BinaryIO) -> Iterator[bytes]:
    """Whole lines, many at a time, without terminal escapes. Each block ends with LF."""
    block = log.read(_BLOCK)
    for signature, command in _COMPRESSED.items():
        if block.startswith(signature):
            raise UnreadableLog(f"the log is compressed. Unpack it with `{command} FILE`")
    while block:
        rest = log.readline(MAX_LINE)
        block += rest
        if len(rest) == MAX_LINE and not rest.endswith(b"\n"):
            start = block.rfind(b"\n") + 1
            block = block[:start] + _shortened(block[start:], log)
        yield (_ESCAPE.sub(b"", block) if b"\x1b" in block else block).removesuffix(b"\n") + b"\n"
        block = log.read(_BLOCK)


def _shortened(start: bytes, log: BinaryIO) -> bytes:
    """Read the rest of a very long line, and return the line without the content in its middle."""
    head, tail = start[:_KEPT_OF_A_LONG_LINE], start[-_KEPT_OF_A_LONG_LINE:]
    while not tail.endswith(b"\n") and (more := log.readline(_BLOCK)):
        tail = (tail + more)[-_KEPT_OF_A_LONG_LINE:]
    for opening, field in _LONG_EVENTS.items():
        if (found := opening.search(head, 0, 4096)) and field in tail:
            return head[: found.end()] + tail[tail.rindex(field) :]
    # An event may follow a long run of other output, such as a progress bar.
    return head + tail


def _objects(line: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each outermost JSON object in the line, with the text that is in front of it."""
    unread = position = errors = 0
    while errors < _MAX_PARSE_ERRORS and (found := _OBJECT.search(line, position)):
        start = found.start()
        try:
            fields, position = _DECODER.raw_decode(line, start)
        except json.JSONDecodeError as error:
            # If a line was cut inside a string, the next event's `{"` ends that string.
            position, errors = max(start + 1, error.pos - 2), errors + 1
        except RecursionError:
            break
        else:
            if prefix := line[unread:start]:
                yield from _damaged(prefix)
            yield prefix, fields
            unread = position
            if "type" not in fields and _AGENT_EVENT.search(line, start, position):
                yield "", {"type": DAMAGED_RUN}  # an event inside another program's JSON
    if unread < len(line):
        yield from _damaged(line[unread:])


def _damaged(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if _AGENT_EVENT.search(text):
        yield "", {"type": DAMAGED_RUN}
    if _MESSAGE_END.search(text):
        yield "", {"type": DAMAGED_MESSAGE}
