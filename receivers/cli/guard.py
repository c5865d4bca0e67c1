"""Mistakes that every command refuses with exit 2, before it reads or writes anything.

- An option lacks its value, and would take the next option for it, as in `--junit --strict`.
- An option takes one value and is given twice.
- An output file is also an input, or another output, under any name: a relative path, a link, or
  an environment variable.

A command declares its files by the types of its parameters:

- An output has `type=options.OUTPUT_FILE`, or is any `click.Path(writable=True)` or
  `click.File("w")`.
- An input is any other `click.Path` or `click.File`. A folder stands for the TOML files in it.
- These are inputs with no declaration: the file of any `sqlite:` URL, and a file that an argument
  names, such as the script in `-- node adapter.mjs`.

A command that works out a path by itself calls `refuse_overwriting` before it writes.
"""

import copy
import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import click

from receivers.support.text import printable

NamedFile = tuple[str, Path]  # how the user gave it, such as "--junit", and the path


class WouldOverwrite(click.ClickException):
    """Not a UsageError, because a check writes those into its report files."""

    exit_code = 2


class _Word(str):
    """A whole word of the command line. The value in `--option=value` is only a part of one."""


def install(command: click.Command) -> None:
    """Guard a command of any class, and its subcommands."""
    command.make_parser = partial(_guarded_parser, command)  # type: ignore[method-assign]
    if isinstance(command, click.Group):
        for subcommand in command.commands.values():
            install(subcommand)


def refuse_overwriting(inputs: Iterable[NamedFile], outputs: Iterable[NamedFile]) -> None:
    taken = {_identity(path): name for name, path in inputs}
    for name, path in outputs:
        identity = _identity(path)
        if identity and identity in taken:
            raise WouldOverwrite(
                f"{name} would overwrite {printable(str(path))}, which is also the file of "
                f"{taken[identity]}. Give {name} a file of its own."
            )
        taken[identity] = name


def _guarded_parser(command: click.Command, ctx: click.Context) -> Any:
    """The parser sees the words after a command's own class has rearranged them."""
    parser = type(command).make_parser(command, ctx)
    parse = parser.parse_args

    def check_and_parse(args: list[str]) -> Any:
        given = _every_value(ctx, args)
        _check_files(ctx, given)
        lacking = [param for param, values in given.items() if _lacks_value(param, values)]
        if not ctx.resilient_parsing:
            _check_repeats(ctx, given)
            for name in map(_name, lacking):  # The word is not shown, as it may be a token.
                ctx.fail(
                    f"{name} needs a value, but the next word starts with --. "
                    f"If that word is the value, write {name}=VALUE."
                )
        parsed = parse(args)
        # After a usage error, a check parses again to find the report files that it should write.
        for param in lacking:
            parsed[0].pop(param.name, None)
        return parsed

    parser.parse_args = check_and_parse  # type: ignore[method-assign]
    return parser


def _every_value(ctx: click.Context, args: list[str]) -> dict[click.Parameter, list[str]]:
    """Parse as if each option could be repeated, since click would keep only the last value."""
    params = ctx.command.get_params(ctx)
    repeatable = [copy.copy(param) for param in params]
    for param in repeatable:
        param.multiple = True
    twin = click.Command(None, params=repeatable, add_help_option=False)
    values = twin.make_parser(ctx).parse_args([_Word(word) for word in args])[0]
    return {param: _texts(values.get(str(param.name))) for param in params}


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, list | tuple) else [value]
    return [os.fspath(each) for each in values if isinstance(each, str | Path)]


def _lacks_value(param: click.Parameter, values: list[str]) -> bool:
    took_an_option = any(isinstance(text, _Word) and text.startswith("--") for text in values)
    return took_an_option and isinstance(param, click.Option)


def _check_repeats(ctx: click.Context, given: dict[click.Parameter, list[str]]) -> None:
    for param, values in given.items():
        takes_one = isinstance(param, click.Option) and not (param.multiple or param.is_flag)
        if takes_one and len(values) > 1:
            # The values are not shown, as one may be a token.
            ctx.fail(f"{_name(param)} takes one value, but was given {len(values)} times.")


def _check_files(ctx: click.Context, given: dict[click.Parameter, list[str]]) -> None:
    values = [
        (param, text)
        for param, texts in given.items()
        for text in texts or _texts(param.value_from_envvar(ctx) or param.default)
    ]
    outputs = [
        (_name(param), Path(text))
        for param, text in values
        if _is_output(param) and not _is_standard_stream(param, text)
    ]
    if outputs:
        inputs = [
            (_name(param), path)
            for param, text in values
            if not _is_output(param)
            for path in _files_read(param, text)
        ]
        refuse_overwriting(inputs, outputs)


def _is_output(param: click.Parameter) -> bool:
    if isinstance(param.type, click.File):
        return "r" not in param.type.mode
    return isinstance(param.type, click.Path) and param.type.writable


def _is_standard_stream(param: click.Parameter, text: str) -> bool:
    return text == "-" and getattr(param.type, "allow_dash", isinstance(param.type, click.File))


def _files_read(param: click.Parameter, text: str) -> Iterator[Path]:
    if text.startswith(("sqlite:", "sqlite+")):
        name = text.partition(":///")[2].partition("?")[0].removeprefix("file:")
        for file in {os.path.realpath(name), os.path.realpath(unquote(name))}:
            yield from (Path(file + ending) for ending in ("", "-wal", "-shm", "-journal"))
    elif _is_standard_stream(param, text):
        yield Path("/dev/stdin")
    elif isinstance(param.type, click.Path | click.File):
        yield Path(text)
        if os.path.isdir(text):  # noqa: PTH112 (a Path raises an error for a long name)
            yield from Path(text).glob("*.toml")
    elif isinstance(param, click.Argument) and os.path.lexists(text):
        yield Path(text)


def _identity(path: Path) -> object:
    """Equal for two names of one file. None for a device or a pipe, which keeps nothing."""
    # Folders that are still missing may be made later, so `new/../a` must count as `a`.
    resolved = os.path.realpath(path)
    for name in (path, resolved):
        try:
            found = Path(name).stat()
        except OSError:
            continue
        return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None
    return resolved


def _name(param: click.Parameter) -> str:
    return max(param.opts, key=len) if isinstance(param, click.Option) else param.opts[0].upper()
