"""The pages that show runs: / and /runs/{id}."""

from typing import TypeVar, get_args

from flask import Blueprint, Response, render_template, request
from msgspec import Struct
from werkzeug.datastructures import MultiDict

from receivers.core.records import RunRecord
from receivers.protocol import samples
from receivers.protocol.api import CreatedRun, NewRun, PageQuery, RunQuery
from receivers.protocol.contract import INITIAL_STATUS, Status
from receivers.protocol.settings import MAX_CONTROL_BODY
from receivers.service.operations import Service
from receivers.support import tokens
from receivers.web import control, guard, intake

PAGE_SIZE = 25
BODY_PREVIEW = 4096
COUNT_AT_MOST = 1000

Shape = TypeVar("Shape", bound=Struct)


def add_views(pages: Blueprint, service: Service) -> None:
    store = service.store

    @pages.get("/")
    def runs() -> str:
        query = _filled_in(request.args, RunQuery)
        query.limit = PAGE_SIZE
        found, cursor = service.runs(query)
        return render_template(
            "runs.html",
            runs=found,
            query=query,
            filters={k: v for k, v in request.args.items() if v and k != "cursor"},
            cursor=cursor,
            open_count=store.count_open(COUNT_AT_MOST + 1),
            count_at_most=COUNT_AT_MOST,
            unmatched=store.unmatched(PageQuery(limit=10))[0],
            profiles=service.profiles,
            profile_options=[(name, each.title) for name, each in service.profiles.items()],
            status_options=[(status, status) for status in get_args(Status)],
        )

    @pages.post("/")
    def create() -> Response:
        guard.check_same_origin(service.settings)
        request.max_content_length = MAX_CONTROL_BODY
        created = control.create(service, _filled_in(request.form, NewRun))
        # Shown in the reply itself: a redirect would have to keep the token somewhere.
        return Response(render(service.run(created.id), None, created), 201)

    @pages.get("/runs/<run_id>")
    def run(run_id: str) -> Response:
        record = service.run(run_id, brief=True)
        if request.if_none_match.contains(_version(record)):  # spares a live page's polls
            return Response(status=304)
        return Response(render(record, _filled_in(request.args, PageQuery).cursor))

    def render(run: RunRecord, cursor: int | None, created: CreatedRun | None = None) -> str:
        profile = service.profiles[run.profile]
        after = max(run.last_seq - PAGE_SIZE, 0) if cursor is None else cursor
        events, later = store.events(run, PageQuery(PAGE_SIZE, after))
        path = store.path(run) | {(event.rule, event.status_before) for event in events}
        if run.closed_by:
            path.add((profile.moves[INITIAL_STATUS, run.closed_by].rule.id, INITIAL_STATUS))
        return render_template(
            "run.html",
            run=control.describe(service, run),
            profile=profile,
            path=path,
            events=events,
            bodies=store.body_starts(run, [event.seq for event in events], BODY_PREVIEW),
            preview=BODY_PREVIEW,
            earlier=max(after - PAGE_SIZE, 0) if after else None,
            later=later,
            cursor=cursor,
            etag=_version(run),
            created=created,
            curl=created and samples.curl_line(created),
        )


def _filled_in(form: MultiDict[str, str], shape: type[Shape]) -> Shape:
    """A browser sends an empty field for each one that was left alone."""
    fields = {name: value.strip() for name, value in form.items() if value.strip()}
    return intake.convert(fields, shape, strict=False)


def _version(run: RunRecord) -> str:
    return tokens.digest(repr((run.number, run.last_seq, run.refused, run.task_id, run.faults)))[
        :16
    ]
