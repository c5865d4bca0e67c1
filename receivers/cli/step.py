"""receivers judge, receivers run-step"""

import os
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import click

from receivers.cli import guard, options
from receivers.contract import jsontext
from receivers.step import eventlog, runner
from receivers.step import judge as rules
from receivers.step.deliverables import Deliverable, identities
from receivers.step.records import DEFAULT_FOLDER, Records, describe
from receivers.step.report import REPORT_SECONDS, FileField, Report
from receivers.support.errors import SetupError
from receivers.support.files import FileMistake
from receivers.support.text import counted, printable, quote

WRONG_USAGE = 2

_workspace = click.option(
    "--workspace",
    required=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="The folder in which the step works.",
)
_deliverable = click.option(
    "--deliverable",
    "paths",
    metavar="PATH...",
    required=True,
    multiple=True,
    help="Files that the step must leave in the workspace.",
)


class _Assigned(NamedTuple):
    text: str
    is_json: bool


def _assignments(
    _: click.Context, option: click.Parameter, given: list[str]
) -> dict[str, _Assigned]:
    """Read each `NAME=...` or `NAME:=...`."""
    assigned = {}
    for each in given:
        left, equals, text = each.partition("=")
        name = left.removesuffix(":")
        if not (name and equals):
            raise click.BadParameter(f"{quote(each)} is not {option.metavar}.")
        if name in assigned:
            raise click.BadParameter(f"{quote(name)} is given twice.")
        assigned[name] = _Assigned(text, is_json=left != name)
    return assigned


def _fields(context: click.Context, option: click.Parameter, given: list[str]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for name, (text, is_json) in _assignments(context, option, given).items():
        try:
            fields[name] = jsontext.parse(os.fsencode(text), exact=False) if is_json else text
        except jsontext.MalformedJson as problem:
            hint = "For text, write = in place of :=."
            raise click.BadParameter(f"The value of {quote(name)} {problem}. {hint}") from None
    return fields


class _TakesManyPaths(click.Command):
    """Reads `--deliverable a b` as `--deliverable a --deliverable b`, which click cannot."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Without `--`, a command's first word could not be told from one more path.
        end = args.index("--") if "--" in args else 0 if self.name == "run-step" else len(args)
        spread: list[str] = []
        for word in args[:end]:
            if spread[-2:-1] in (["--deliverable"], ["--require"]) and not word.startswith("-"):
                spread.append(spread[-2])
            spread.append(word)
        return super().parse_args(ctx, spread + args[end:])


@click.command(cls=_TakesManyPaths)
@click.option(
    "--log",
    type=click.File("rb"),
    help="The event log of pi, Claude Code or Codex; - for standard input.",
)
@click.option("--exit-code", type=int, required=True, help="The step's exit code; -N for signal N.")
@_workspace
@_deliverable
@click.option(
    "--require",
    metavar="FILE...",
    multiple=True,
    help="The step's inputs. A deliverable that is a link to one of them does not count.",
)
@options.as_json
def judge(
    log: BinaryIO | None,
    exit_code: int,
    workspace: Path,
    paths: tuple[str, ...],
    require: tuple[str, ...],
    as_json: bool,
) -> None:
    """Judge a finished step, and say why.

    Exits 0 for success, 75 for a transient failure and 1 for a permanent one. Exits 2 for wrong
    usage, or for a log that cannot be read.
    """
    with options.reporting(OSError, SetupError, exit_code=WRONG_USAGE):
        facts = eventlog.read(log) if log else None
        if facts and facts.unreadable:
            raise SetupError(f"{facts.unreadable}.")
    inputs = identities(workspace / path for path in require)
    found = [Deliverable(workspace, path).inspect(inputs) for path in paths]
    evidence = rules.Evidence(exit_code, found, facts)
    judgement = rules.judge(evidence)
    _print(judgement, evidence, as_json)
    raise SystemExit(rules.EXIT_CODES[judgement.verdict])


@click.command("run-step", cls=_TakesManyPaths, context_settings={"allow_interspersed_args": False})
@_workspace
@_deliverable
@click.option(
    "--require",
    metavar="FILE...",
    multiple=True,
    help="Inputs in the workspace that must exist and not be empty.",
)
@click.option(
    "--events",
    type=click.Choice(runner.EVENTS),
    default="auto",
    show_default=True,
    help="Whose event log the command prints. With auto, any agent's log is judged if there is "
    "one. With an agent's name, the step fails without that agent's log.",
)
@click.option(
    "--stdin", is_flag=True, help="Read standard input once, and give it to each attempt."
)
@click.option(
    "--retries",
    type=click.IntRange(0, 100),
    default=1,
    show_default=True,
    help="How many times to start again after a transient failure.",
)
@click.option(
    "--timeout",
    type=options.Duration(positive=True),
    help="End an attempt after this long, such as 90s or 30m.",
)
@click.option(
    "--report-to",
    metavar="RUN.json",
    type=options.INPUT_FILE,
    help="The output of `receivers runs create --json`. The outcome closes that run.",
)
@click.option(
    "--field",
    "fields",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_fields,
    help="Add a field to the report. NAME:=JSON gives a number, a boolean or an object. "
    "Repeatable.",
)
@click.option(
    "--field-file",
    "file_fields",
    metavar="NAME=DELIVERABLE",
    multiple=True,
    callback=_assignments,
    help="Fill a field of the result with a deliverable's text, or with its JSON if you write "
    "NAME:=DELIVERABLE. Repeatable.",
)
@click.option(
    "--report-timeout",
    type=options.Duration(positive=True),
    default=f"{REPORT_SECONDS}s",
    show_default=True,
    help="Keep trying to deliver the report for this long. After a 3xx or 4xx reply, such as "
    "that to a wrong token, it gives up sooner.",
)
@click.option(
    "--max-pause",
    type=options.Duration(),
    default=f"{runner.MAX_PAUSE_SECONDS}s",
    show_default=True,
    help="The longest pause before a retry, as after a rate limit.",
)
@click.option(
    "--records",
    "records_folder",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="The folder for logs, files set aside and the trace.  "
    f"[default: WORKSPACE/{DEFAULT_FOLDER}]",
)
@options.as_json
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run_step(
    workspace: Path,
    paths: tuple[str, ...],
    events: str,
    require: tuple[str, ...],
    stdin: bool,
    retries: int,
    timeout: float | None,
    report_to: Path | None,
    fields: dict[str, object],
    file_fields: dict[str, _Assigned],
    report_timeout: float,
    max_pause: float,
    records_folder: Path | None,
    as_json: bool,
    command: tuple[str, ...],
) -> None:
    """Run COMMAND as a step: judge it, retry what is transient, and report.

    Exits 0 for success, 75 for a transient failure, 1 for a permanent one and 2 for wrong usage.
    Exits 69 if the report was not delivered, and 128 + N if signal N cancelled the step.
    """
    step = runner.Step(
        command=command,
        workspace=workspace,
        deliverables=[Deliverable(workspace, path) for path in paths],
        required=[workspace / path for path in require],
        events=events,
        retries=retries,
        timeout=timeout,
        reads_stdin=stdin,
        max_pause=max_pause,
    )
    records = Records(records_folder or workspace / DEFAULT_FOLDER, workspace)
    trace = records.trace_file
    _refuse_overwriting(step, report_to, trace)
    with options.reporting(FileMistake, SetupError, exit_code=WRONG_USAGE):
        files = {name: _file_field(step, *given) for name, given in file_fields.items()}
        report = Report(report_to, fields, files, report_timeout) if report_to else None
    outcome, reported, exit_code = runner.run(step, records, report)
    extra = {"attempts": outcome.attempts, "trace": str(trace), "reported": reported}
    _print(outcome.judgement, outcome.evidence, as_json, **extra)
    if not as_json:
        click.echo(printable(f"  {counted(outcome.attempts, 'attempt')}; the trace is {trace}"))
    raise SystemExit(exit_code)


def _refuse_overwriting(step: runner.Step, run_file: Path | None, trace: Path) -> None:
    run = [("--report-to", run_file)] if run_file else []
    deliverables = [("--deliverable", place) for place in step.places]
    for deliverable in deliverables:  # one at a time, as two may be links to one file
        guard.refuse_overwriting(run, [deliverable])
    required = [("--require", path) for path in step.required]
    guard.refuse_overwriting(run + required + deliverables, [("--records", trace)])


def _file_field(step: runner.Step, path: str, is_json: bool) -> FileField:
    """Only a deliverable is known to be this attempt's work, and to lie in the workspace."""
    for deliverable in step.deliverables:
        if deliverable.places[0] == Deliverable(step.workspace, path).places[0]:
            return FileField(deliverable, is_json)
    raise SetupError(f"--field-file needs a deliverable. Add --deliverable {quote(path)}.")


def _print(
    judgement: rules.Judgement, evidence: rules.Evidence | None, as_json: bool, **extra: Any
) -> None:
    if as_json:
        click.echo(jsontext.dumps(describe(judgement, evidence) | extra, indent=2))
        return
    click.echo(judgement.sentence)
    if evidence is None:
        return
    lines = [f"exit code: {evidence.exit_code}"]
    if (log := evidence.log) and log.started:
        ending = "finished" if log.finished else "not finished"
        last = f"{log.stop_reason} (line {log.line})" if log.stop_reason else "none"
        lines.append(f"log of {log.agent}: {ending}; last stop reason: {last}")
    for found in evidence.deliverables:
        facts = found.problem or f"{found.size:,} bytes, SHA-256 {found.sha256}"
        lines.append(f"{found.path}: {facts}")
    click.echo("\n".join(f"  {printable(line)}" for line in lines))
