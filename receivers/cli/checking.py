"""The options that check-sender and check-receiver share, and how both are run."""

import glob
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from receivers.cli import check_output, options
from receivers.conformance.plan import DEFAULT_SEED, Case, Plan
from receivers.conformance.reports import ReportFiles
from receivers.conformance.results import HarnessError
from receivers.conformance.suite import HARNESS_ERROR, Choices, Suite
from receivers.contract.profile import Profile
from receivers.profiles import Profiles
from receivers.support.errors import SetupError
from receivers.support.files import FileMistake
from receivers.support.processes import catch_ending_signals
from receivers.support.text import either, printable, quote, split_names

DEFAULT_TIMEOUT = 30

_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)

_OPTIONS = [
    click.option(
        "--profile",
        metavar="NAME",
        multiple=True,
        help="mai, mb, or a profile from --config. Repeat it to check several.",
    ),
    click.option(
        "--only",
        metavar="GLOB",
        multiple=True,
        help="Play only the cases that match NAME or PROFILE/NAME. It can be repeated.",
    ),
    click.option("--list", "list_only", is_flag=True, help="List the cases, and play none."),
    click.option(
        "--seed",
        metavar="N",
        type=click.IntRange(0),
        default=DEFAULT_SEED,
        show_default=True,
        help="Another number draws another busy day.",
    ),
    click.option(
        "--log",
        "logs",
        type=options.INPUT_FILE,
        multiple=True,
        help="The service's own log, which is searched for tokens afterwards. It can be repeated.",
    ),
    options.config,
    click.option("--strict", is_flag=True, help="Fail on warnings too."),
    click.option(
        "--fail-on-skip/--no-fail-on-skip",
        default=True,
        help="Whether a skipped case fails the run. By default it does.",
    ),
    click.option("--junit", type=options.OUTPUT_FILE, help="Write a JUnit XML report."),
    click.option("--json", type=options.OUTPUT_FILE, help="Write a JSON report."),
    click.option("--known-failing", type=_FILE, help="Accept the failures that this file lists."),
    click.option(
        "--record-failing", type=options.OUTPUT_FILE, help="Write today's failures to such a file."
    ),
    click.option(
        "--allow",
        metavar="RULE",
        multiple=True,
        help="Only warn when this rule is broken. It can be repeated.",
    ),
    click.option("--scenarios", type=_FOLDER, help="Play these files instead of the shipped ones."),
    click.option(
        "--timeout",
        type=options.Duration(positive=True, longest="1d"),
        default=DEFAULT_TIMEOUT,
        show_default=True,
        help="The time to allow for each start of COMMAND, and for each request to a receiver.",
    ),
]

_SECTIONS = {
    "Choosing cases": ["--only", "--list", "--seed", "--scenarios"],
    "Excusing failures": ["--allow", "--known-failing", "--record-failing", "--fail-on-skip"],
    "Reports": ["--junit", "--json"],
    "Time": ["--timeout"],
}


def shared_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclass(frozen=True)
class Shared:
    """The values of `shared_options`."""

    profile: tuple[str, ...]
    only: tuple[str, ...]
    list_only: bool
    seed: int
    logs: tuple[Path, ...]
    config: Profiles
    strict: bool
    fail_on_skip: bool
    junit: Path | None
    json: Path | None
    known_failing: Path | None
    record_failing: Path | None
    allow: tuple[str, ...]
    scenarios: Path | None
    timeout: float

    def rerun_flags(self, case: Case) -> list[str]:
        if case.mixes_profiles:
            words = [word for name in self.profile for word in ("--profile", name)]
            words += ["--only", glob.escape(case.id)]
        elif case.profile:
            words = ["--profile", case.profile, "--only", glob.escape(case.scenario)]
        else:  # It judges what the other cases left behind, so they must be played too.
            given = {"--profile": self.profile, "--only": self.only, "--log": self.logs}
            words = [word for flag in given for each in given[flag] for word in (flag, str(each))]
        if case.is_seeded or (not case.profile and self.seed != DEFAULT_SEED):
            words += ["--seed", str(self.seed)]
        words += ["--config", str(self.config.source)] if self.config.source else []
        words += ["--scenarios", str(self.scenarios)] if self.scenarios else []
        words += ["--timeout", f"{self.timeout:g}"] if self.timeout != DEFAULT_TIMEOUT else []
        words += [word for rule in self.allow for word in ("--allow", rule)]
        return words + (["--strict"] if self.strict else [])


class CheckCommand(click.Command):
    """`sections` gives the headings of --help, each with its flags: `{"Time": ["--outage"]}`.

    A heading that the shared options use is joined with theirs. The flags that are under no
    heading are the common ones, and come first.
    """

    def __init__(self, *args: Any, sections: Mapping[str, Sequence[str]] = {}, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._headings = {
            flag: heading
            for heading, flags in [*_SECTIONS.items(), *sections.items()]
            for flag in flags
        }

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in ["Options", *self._headings.values()]
        }
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                rows[self._headings.get(param.opts[0], "Options")].append(row)
        for heading in filter(rows.get, rows):
            with formatter.section(heading):
                formatter.write_dl(rows[heading])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A mistyped flag also exits 2, and must not leave an earlier pass in the report files."""
        words = list(args)
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            lenient = click.Context(self, resilient_parsing=True, ignore_unknown_options=True)
            # Without `--`, a later `--json` may belong to the user's command.
            lenient.allow_interspersed_args = ctx.allow_interspersed_args or "--" in words
            given = self.make_parser(lenient).parse_args(words)[0]
            paths = {
                name: Path(given[name])
                for name in ("json", "junit")
                if isinstance(given.get(name), str)
            }
            suite = Suite(str(self.name), stopped_by=printable(error.format_message()))
            with suppress(OSError):
                ReportFiles(**paths).write(suite)
            raise


def run(
    name: str,
    shared: Shared,
    plan_for: Callable[[Mapping[str, Profile]], AbstractContextManager[Plan]],
    own_flags: Sequence[str],
) -> None:
    """Play a check, print it, and exit. `own_flags` end the command that plays a case again."""

    def rerun(case: Case) -> str:
        return shlex.join(["receivers", name, *shared.rerun_flags(case), *own_flags])

    choices = Choices(
        profile=shared.profile,
        only=shared.only,
        known_failing=shared.known_failing,
        allow=split_names(*shared.allow),
        strict=shared.strict,
        fail_on_skip=shared.fail_on_skip,
        logs=shared.logs,
    )
    suite = Suite(name, choices)
    files = ReportFiles(shared.json, shared.junit, shared.record_failing)
    with (
        _exiting_2_on_error(),
        (ReportFiles() if shared.list_only else files).kept_true(suite),
        plan_for(_profiles(shared)) as plan,
    ):
        suite.adopt(plan)
        if shared.list_only:
            check_output.print_list(suite)
            return
        check_output.print_cases(suite, suite.run(rerun))
    raise SystemExit(check_output.print_summary(suite))


def _profiles(shared: Shared) -> Mapping[str, Profile]:
    profiles = shared.config
    for name in shared.profile:
        if name not in profiles:
            raise HarnessError(f"--profile is {quote(name)}. Name {either(profiles)}.")
    return profiles


@contextmanager
def _exiting_2_on_error() -> Iterator[None]:
    def interrupt(*_: Any) -> None:
        catch_ending_signals(lambda *_: None)  # A second Ctrl-C must not stop the clean-up.
        raise KeyboardInterrupt

    catch_ending_signals(interrupt)
    try:
        kinds = (HarnessError, FileMistake, SetupError, OSError)
        with options.reporting(*kinds, exit_code=HARNESS_ERROR):
            yield
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        raise SystemExit(HARNESS_ERROR) from None
