import click
import pytest

from receivers.cli.options import Duration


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
