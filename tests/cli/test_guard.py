"""Options that lack a value or are given twice, and outputs that would overwrite an input."""

import itertools
import os
from pathlib import Path

import click
import pytest

from receivers.cli import guard, main, options


def commands(group=main, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command


def refusal(command, *words):
    with pytest.raises(click.ClickException) as caught:
        command.main(list(words), standalone_mode=False)
    assert caught.value.exit_code == 2
    return caught.value.format_message()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("receivers.cli.streams.protect", lambda: None)
    Path("in.toml").write_text("# mine\n")
    Path("soft").symlink_to("in.toml")
    os.link("in.toml", "hard")
    yield
    assert Path("in.toml").read_text() == "# mine\n"


@click.command()
@click.option("--read", type=options.INPUT_FILE, multiple=True)
@click.option("--folder", type=click.Path(file_okay=False))
@click.option("--write", type=options.OUTPUT_FILE)
@click.option("--also", type=click.File("w"))
@click.option("--quiet", is_flag=True)
@options.database
@click.argument("command", nargs=-1)
def tool(**_):
    return "ran"


guard.install(tool)


def test_no_command_keeps_only_the_last_of_two_values():
    tried = set()
    for words, command in commands():
        for option in command.params:
            if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
                flag = max(option.opts, key=len)
                message = refusal(main, *words, flag, "secret-1", f"{flag}=secret-2")
                assert message == f"{flag} takes one value, but was given 2 times."
                tried.add((*words, flag))
    assert {("runs", "list", "--profile"), ("serve", "--port")} <= tried


def test_no_option_takes_the_next_option_for_its_value():
    before = sorted(Path().iterdir())
    for words, command in commands():
        for option in command.params:
            if isinstance(option, click.Option) and not option.is_flag:
                for flag, following in itertools.product(option.opts, ("--secret", "--")):
                    message = refusal(main, *words, flag, following, "true")
                    assert "needs a value" in message and "secret" not in message
    assert sorted(Path().iterdir()) == before


def test_a_missing_value_leaves_no_earlier_pass_in_a_report():
    Path("report.xml").write_text("an earlier pass")
    refusal(main, "check-sender", "--junit", "report.xml", "--json", "--strict", "--", "true")
    assert "--json needs a value" in Path("report.xml").read_text()
    assert not Path("--strict").exists()


def test_a_repeat_is_found_after_a_list_of_paths():
    words = ["--deliverable", "a", "b", "--timeout", "1", "--timeout", "2", "--", "true"]
    assert "--timeout takes one value" in refusal(main, "run-step", *words)


@pytest.mark.parametrize(
    "words",
    [
        "--read in.toml --write soft",
        "--read soft --write hard",
        "--read in.toml --also ./in.toml",
        "--read in.toml --read other --write missing/../in.toml",
        "--folder . --write in.toml",
        "--write new --also ./new",
        "--write receivers.db",
        "--database sqlite:///soft?timeout=1 --write in.toml-wal",
        "--write in.toml -- node hard",
    ],
)
def test_an_output_may_not_be_an_input_or_another_output(words):
    assert "would overwrite" in refusal(tool, *words.split())


@pytest.mark.parametrize(
    "words",
    [
        "--read in.toml --read soft --write new --quiet --quiet",
        "--write /dev/null --also /dev/null",
        "--folder . --write report.xml",
        "--write=--new --read -x --also - -- --quiet",
        "--write new -- node --write a --write new",
    ],
)
def test_what_loses_nothing_is_allowed(words):
    assert tool.main(words.split(), standalone_mode=False) == "ran"


def test_the_config_from_the_environment_is_an_input(monkeypatch):
    monkeypatch.setenv("RECEIVERS_CONFIG", "soft")
    assert refusal(main, "spec", "--output", "hard") == (
        "--output would overwrite hard, which is also the file of --config. "
        "Give --output a file of its own."
    )
