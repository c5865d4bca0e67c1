"""Find the events in a log as people get it, in constant memory.

A line may have a timestamp, a container's name, terminal escapes or another program's output
around its event. Events may also be pretty-printed, or be the elements of one JSON array. Only
the lines that can change a verdict are parsed.
"""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

MAX_LINE = 4 * 1024 * 1024
_BLOCK = 256 * 1024
_KEPT_OF_A_LONG_LINE = 512 * 1024  # at each end
_MAX_PARSE_ERRORS = 20  # in one line: each error costs a pass over the line

# Every branch starts with `"t`, which makes the search quick.
_WORTH_PARSING = re.compile(
    rb'"t(?:erminate"\s*:\s*true|otal_cost_usd"|ype\\?"\s*:\s*\\?"(?:'
    rb'message_end(?!", ?"message": ?\{"role": ?"(?:toolResult|user|system)")'  # pi
    rb'|turn_start|agent_|auto_retry_|compaction_|session"'
    rb'|(?:system|assistant|result)\\?"'  # Claude Code
    rb"|thread\.|turn\.|item\.completed))"  # Codex
)
# An object as `jq` prints it: `{` alone, deeper lines, and `}`, which may be in the next block.
_PRETTY = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?([ \t]*+)(\{\r?\n(?:\1[ \t].*\n)*+)(?:\1(\})|\s*\Z)")
_ARRAY = re.compile(rb'\[\{\s*"type":\s*"system"')
# ECMA-48: a control string (such as a window title), a control sequence (such as a colour), or
# a short escape.
_ESCAPE = re.compile(
    rb"\x1b(?:[]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|\[[0-?]*[ -/]*[@-~]|[ -/]*[0-z|~])"
)
_OBJECT = re.compile(r'\{\s*"')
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


class Fragment(NamedTuple):
    """Text that is no event, though it may hold a part of one."""

    line: int
    text: str
    is_wrapped: bool = False  # it is another program's JSON, such as Docker's {"log": "..."}


def events(log: BinaryIO) -> Iterator[LoggedEvent | Fragment]:
    """Yields nothing only for a blank log. Raises `UnreadableLog` after what it can read."""
    number, trouble, is_blank = 1, None, True
    for block in _unfolded(_blocks(log)):
        if is_blank and block.removeprefix(codecs.BOM_UTF8).strip():
            is_blank = False
            yield Fragment(number, "")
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
            yield from _objects(line.decode("utf-8-sig", "replace"), number)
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


def _unfolded(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Put each pretty-printed object on one line. Blank lines follow it, to keep line numbers."""
    unclosed = b""

    def on_one_line(found: re.Match[bytes]) -> bytes:
        nonlocal unclosed
        if not found[3] and len(found[0]) < MAX_LINE:
            unclosed = found[0]
            return b""
        return _one_line(found[2] + (found[3] or b""))

    for block in blocks:
        if unclosed or b"{\n" in block or b"{\r" in block:
            block, unclosed = unclosed + block, b""
            block = _PRETTY.sub(on_one_line, block)
        yield block
    yield _one_line(unclosed.lstrip())


def _one_line(text: bytes) -> bytes:
    return text.replace(b"\n", b"") + b"\n" * text.count(b"\n")


def _shortened(start: bytes, log: BinaryIO) -> bytes:
    """Read the rest of a very long line, and return the line without the content in its middle."""
    head, tail = start[:_KEPT_OF_A_LONG_LINE], start[-_KEPT_OF_A_LONG_LINE:]
    while not tail.endswith(b"\n") and (more := log.readline(_BLOCK)):
        tail = (tail + more)[-_KEPT_OF_A_LONG_LINE:]
    for opening, field in _LONG_EVENTS.items():
        if (found := opening.search(head, 0, 4096)) and field in tail:
            return head[: found.end()] + tail[tail.rindex(field) :]
    if found := _ARRAY.search(head, 0, 4096):
        return head[: found.end()] + b', "subtype": "init"}' + _last_element(tail)
    # An event may follow a long run of other output, such as a progress bar.
    return head + tail


def _last_element(tail: bytes) -> bytes:
    """From the end of an array of events, the last one with its comma. Empty if it was cut."""
    text = tail.decode("latin-1")  # one character for each byte
    for found in reversed(list(re.finditer(r', ?(?=\{")', text))[-1000:]):
        with suppress(ValueError, RecursionError):
            if text[_DECODER.raw_decode(text, found.end())[1] :].strip() == "]":
                return tail[found.start() :]
    return b""


def _objects(line: str, number: int) -> Iterator[LoggedEvent | Fragment]:
    """Each outermost JSON object in the line, and the text between them."""
    unread = position = errors = 0
    prefix = ""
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
            if between := line[unread:start]:
                yield Fragment(number, between)
            if between.strip() != ",":  # the elements of an array share its prefix
                prefix = between.removesuffix("[")
            unread = position
            if "type" in fields:
                yield LoggedEvent(number, prefix, fields)
            elif '"type' in (text := line[start:position]):
                yield Fragment(number, text, is_wrapped=True)
    if unread < len(line):
        yield Fragment(number, line[unread:])
