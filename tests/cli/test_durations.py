import re

import click
import pytest

from receivers.cli.options import Duration
from tests.cli.test_guard import commands

TIME_IN_NAME = re.compile(r"timeout|older|grace|wait|pause|delay|interval|-(age|after|for|within)$")
TIME_IN_HELP = re.compile(r"(?i)\b(how long|this long|(milli)?seconds|minutes|hours|days)\b")


def is_length_of_time(option):
    """Every fraction that a command takes today is one, and so is any number that reads like one."""
    if option.is_flag or isinstance(option.type, click.Choice | click.Path):
        return False
    described = f"{option.metavar} {option.help}"
    return bool(
        isinstance(option.type, click.types.FloatParamType)
        or any(map(TIME_IN_NAME.search, option.opts))
        or (isinstance(option.type, click.types.IntParamType) and TIME_IN_HELP.search(described))
    )


def test_every_length_of_time_takes_a_unit():
    found = {
        " ".join((*words, option.opts[0])): option
        for words, command in commands()
        for option in command.params
        if isinstance(option, click.Option) and is_length_of_time(option)
    }
    assert {"runs list --older-than", "prune --older-than", "audit --grace"} <= found.keys()
    assert [name for name, option in found.items() if not isinstance(option.type, Duration)] == []
    # A bare number keeps the meaning that scripts rely on.
    assert found["runs list --older-than"].type.convert("2", None, None) == 2
    assert found["prune --older-than"].type.convert("2", None, None) == 2 * 86_400


@pytest.mark.parametrize(
    ("bare", "text", "seconds"),
    [
        ("s", "90", 90),
        ("d", "2", 172_800),
        ("h", ".5", 1800),
        ("d", "90s", 90),
        ("s", "250ms", 0.25),
        ("s", "1h30m", 5400),
        (None, "1h 30m", 5400),
        (None, "0", 0),
    ],
)
def test_a_unit_decides_and_a_bare_number_has_the_options_own(bare, text, seconds):
    assert Duration(bare).convert(text, None, None) == seconds


@pytest.mark.parametrize(
    ("kind", "text", "said"),
    [
        (Duration(None), "10", "not a duration"),
        (Duration(), "nan", "not a duration"),
        (Duration(), "-1", "not a duration"),
        (Duration(), "3 weeks", "not a duration"),
        (Duration(), "", "not a duration"),
        (Duration(positive=True), "0s", "longer than 0"),
        (Duration(longest="1d"), "25h", "at most 1d"),
    ],
)
def test_what_is_refused(kind, text, said):
    with pytest.raises(click.BadParameter, match=said):
        kind.convert(text, None, None)
