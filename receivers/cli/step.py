"""receivers judge, receivers run-step"""

from pathlib import Path
from typing import Any, BinaryIO

import click

from receivers.cli import options
from receivers.contract import jsontext
from receivers.step import eventlog, runner
from receivers.step import judge as rules
from receivers.step.deliverables import Deliverable
from receivers.step.loglines import UnreadableLog
from receivers.step.plan import Step
from receivers.step.records import DEFAULT_FOLDER, describe
from receivers.step.report import REPORT_SECONDS, ReportTo
from receivers.step.runfile import read_run
from receivers.step.supervisor import supervise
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


def _fields(_context: click.Context, _option: click.Parameter, given: list[str]) -> dict[str, str]:
    for field in given:
        if field.find("=") < 1:
            raise click.BadParameter(f"{quote(field)} is not NAME=TEXT.")
    return dict(field.split("=", 1) for field in given)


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
@click.option("--log", type=click.File("rb"), help="The agent's event log; - for standard input.")
@click.option("--exit-code", type=int, required=True, help="The step's exit code; -N for signal N.")
@_workspace
@_deliverable
@options.as_json
def judge(
    log: BinaryIO | None, exit_code: int, workspace: Path, paths: tuple[str, ...], as_json: bool
) -> None:
    """Judge a finished step, and say why.

    Exits 0 for success, 75 for a transient failure and 1 for a permanent one. Exits 2 for wrong
    usage, or for a log that cannot be read.
    """
    with options.reporting(OSError, UnreadableLog, exit_code=WRONG_USAGE):
        facts = eventlog.read(log) if log else None
    found = [Deliverable(workspace, path).inspect() for path in paths]
    evidence = rules.Evidence(exit_code, found, facts)
    judgement = rules.judge(evidence)
    _print(judgement, evidence, as_json)
    raise SystemExit(rules.EXIT_CODES[judgement.verdict])


@click.command("run-step", cls=_TakesManyPaths, context_settings={"allow_interspersed_args": False})
@_workspace
@_deliverable
@click.option("--events", type=click.Choice(["pi"]), help="Read standard output as an event log.")
@click.option(
    "--require",
    metavar="FILE...",
    multiple=True,
    help="Inputs in the workspace that must exist and not be empty.",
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
    metavar="S",
    type=options.Number(0, min_open=True),
    help="End an attempt after this many seconds.",
)
@click.option(
    "--report-to",
    metavar="RUN.json",
    type=click.Path(path_type=Path),
    help="The output of `receivers runs create --json`. The outcome closes that run.",
)
@click.option(
    "--field",
    "fields",
    metavar="NAME=TEXT",
    multiple=True,
    callback=_fields,
    help="Add a field that your receiver requires to the report. Repeatable.",
)
@click.option(
    "--report-timeout",
    metavar="S",
    type=options.Number(0, min_open=True),
    default=REPORT_SECONDS,
    show_default=True,
    help="The time for the report, including its retries.",
)
@click.option(
    "--max-pause",
    metavar="S",
    type=options.Number(0),
    default=runner.MAX_PAUSE_SECONDS,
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
    events: str | None,
    require: tuple[str, ...],
    stdin: bool,
    retries: int,
    timeout: float | None,
    report_to: Path | None,
    fields: dict[str, str],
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
    with options.reporting(FileMistake, exit_code=WRONG_USAGE):
        to = ReportTo(read_run(report_to), fields, report_timeout) if report_to else None
    step = Step(
        command=command,
        workspace=workspace,
        deliverables=[Deliverable(workspace, path) for path in paths],
        required=[workspace / path for path in require],
        reads_events=events is not None,
        retries=retries,
        timeout=timeout,
        reads_stdin=stdin,
        max_pause=max_pause,
    )
    outcome, trace, reported, exit_code = supervise(
        step, records_folder or workspace / DEFAULT_FOLDER, to
    )
    extra = {"attempts": outcome.attempts, "trace": str(trace), "reported": reported}
    _print(outcome.judgement, outcome.evidence, as_json, **extra)
    if not as_json:
        click.echo(printable(f"  {counted(outcome.attempts, 'attempt')}; the trace is {trace}"))
    raise SystemExit(exit_code)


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
        ending = "settled" if log.settled else "ended" if log.finished else "not settled"
        last = f"{log.stop_reason} (line {log.line})" if log.line else "none"
        lines.append(f"log: {ending}; last stopReason: {last}")
    for found in evidence.deliverables:
        facts = found.problem or f"{found.size:,} bytes, SHA-256 {found.sha256}"
        lines.append(f"{found.path}: {facts}")
    click.echo("\n".join(f"  {printable(line)}" for line in lines))
