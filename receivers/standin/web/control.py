"""The control API under /_control, and /healthz."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from urllib.parse import urlencode

from flask import Blueprint, Response, request
from msgspec.structs import asdict

from receivers import __version__
from receivers.contract import samples
from receivers.control.api import (
    CreatedRun,
    EventPage,
    Health,
    NewRun,
    PageQuery,
    Run,
    RunDetail,
    RunPage,
    RunPatch,
    RunQuery,
    UnmatchedPage,
    WaitQuery,
    WaitResult,
)
from receivers.standin.errors import ControlError
from receivers.standin.records import RunRecord
from receivers.standin.service.one_at_a_time import OneAtATime
from receivers.standin.service.operations import Service
from receivers.standin.settings import DROP_CONNECTION
from receivers.standin.web import intake, replies
from receivers.standin.web.replies import json_reply, own_url, public_url


def describe(service: Service, run: RunRecord) -> Run:
    """A run of a profile that is no longer configured has no callbacks."""
    profile = service.profiles.get(run.profile)
    url = public_url(service.settings)
    urls = {name: url + profile.path(name, run.id) for name in profile.callbacks} if profile else {}
    kinds = [*service.reason_kinds, *(profile.reason_kinds if profile else ()), *run.reason_kinds]
    return Run(
        id=run.id,
        profile=run.profile,
        status=run.status,
        task_id=run.task_id,
        callbacks=urls,
        roles=profile.roles if profile else {},
        closed_by=run.closed_by,
        turn=("closed" if run.closed_by else "open") if profile and profile.has_turn else None,
        diagnostics=run.diagnostics,
        created_at=run.created_at,
        closed_at=run.closed_at,
        diagnosis=run.diagnosis,
        refusals=run.refused,
        reason_kinds=list(dict.fromkeys(kinds)),
        faults=run.faults,
    )


def create(service: Service, new: NewRun) -> CreatedRun:
    run, token = service.create_run(new, can_drop=DROP_CONNECTION in request.environ)
    return with_token(service, run, token)


def with_token(service: Service, run: RunRecord, token: str) -> CreatedRun:
    return CreatedRun(**asdict(_in_detail(service, run)), token=token)


def _in_detail(service: Service, run: RunRecord) -> RunDetail:
    closings, result = service.outcome(run)
    profile = service.profiles.get(run.profile)
    callbacks = profile.callbacks if profile else {}
    return RunDetail(
        **asdict(describe(service, run)),
        samples={
            name: samples.body(service.profiles[run.profile], name, run.task_id, run.id)
            for name in callbacks
        },
        requires={name: list(each.requires) for name, each in callbacks.items()},
        match={name: dict(each.match) for name, each in callbacks.items()},
        result=result,
        closings=closings,
        events=run.last_seq,
    )


def health_blueprint(service: Service) -> Blueprint:
    routes = Blueprint("health", __name__)

    @routes.get("/healthz")
    def healthz() -> Response:
        service.store.probe()
        return json_reply(Health("ok", __version__))

    return routes


def blueprint(service: Service) -> Blueprint:
    routes = Blueprint("control", __name__, url_prefix="/_control")
    large = OneAtATime(
        replies.MAX_LARGE_WAITING, replies.LARGE_WAIT_SECONDS, "large replies are due"
    )
    in_detail = partial(_in_detail, service)

    def run_reply(brief: RunRecord, view: Callable[[RunRecord], object]) -> Response:
        """A run's whole diagnostics can be as large as a body."""
        if not brief.has_cut_diagnostics:
            return json_reply(view(brief))
        with large.admitted():
            return json_reply(view(service.run(brief.id)))

    def next_url(cursor: int | None) -> str | None:
        if cursor is None:
            return None
        query = urlencode({**request.args, "cursor": cursor})
        return f"{own_url(service.settings)}{request.path}?{query}"

    @routes.post("/runs")
    def create_run() -> Response:
        intake.no_query()
        run = create(service, intake.control_body(NewRun))
        reply = json_reply(run, 201)
        reply.location = f"{own_url(service.settings)}/_control/runs/{run.id}"
        return reply

    @routes.get("/runs")
    def list_runs() -> Response:
        runs, cursor = service.runs(intake.query(RunQuery))
        return json_reply(RunPage([describe(service, run) for run in runs], next_url(cursor)))

    @routes.get("/runs/<run_id>")
    def get_run(run_id: str) -> Response:
        intake.no_query()
        return run_reply(service.run(run_id, brief=True), in_detail)

    @routes.patch("/runs/<run_id>")
    def patch_run(run_id: str) -> Response:
        intake.no_query()
        patch = intake.control_body(RunPatch)
        run = service.patch_run(run_id, patch, can_drop=DROP_CONNECTION in request.environ)
        return run_reply(run, partial(describe, service))

    @routes.delete("/runs/<run_id>")
    def delete_run(run_id: str) -> Response:
        intake.no_query()
        service.delete_run(run_id)
        return Response(status=204)

    @routes.get("/runs/<run_id>/events")
    def list_events(run_id: str) -> Response:
        query = intake.query(PageQuery)
        events, cursor = service.store.events(service.run(run_id, brief=True), query)
        return json_reply(EventPage(events, next_url(cursor)))

    @routes.get("/runs/<run_id>/events/<int:seq>/body")
    def get_body(run_id: str, seq: int) -> Response:
        intake.no_query()
        run = service.run(run_id, brief=True)
        size = service.store.body_size(run, seq) if seq <= run.last_seq else None
        if size is None:
            raise ControlError(
                "unknown_event",
                f"There is no body for event {seq} of {run.last_seq}. None is kept for an attempt "
                "that lacked the run's token or was over the size limit.",
            )
        with large.admitted() if size > replies.SMALL_REPLY else nullcontext():
            reply = replies.bytes_reply(service.body(run, seq), "application/octet-stream")
        reply.headers["Content-Disposition"] = f'attachment; filename="{run.id}-{seq}.json"'
        return reply

    @routes.get("/runs/<run_id>/wait")
    def wait(run_id: str) -> Response:
        def result(run: RunRecord) -> WaitResult:
            return WaitResult(bool(run.closed_by), run.diagnosis, describe(service, run))

        seconds = intake.query(WaitQuery).timeout
        return run_reply(service.wait(run_id, seconds, intake.client_has_left), result)

    @routes.get("/unmatched")
    def list_unmatched() -> Response:
        requests, cursor = service.store.unmatched(intake.query(PageQuery))
        return json_reply(UnmatchedPage(requests, next_url(cursor)))

    return routes
