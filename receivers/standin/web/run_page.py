"""The page of one run, and the forms that create a run, renew its token or delete it."""

from typing import Annotated, Literal, NamedTuple

from flask import Blueprint, redirect, render_template, request, url_for
from msgspec import Meta, Struct
from werkzeug import Response

from receivers.contract.rules import INITIAL_STATUS
from receivers.control.api import Event, NewRun, PageQuery, Unmatched
from receivers.control.curl import curl_line
from receivers.standin.records import RunRecord
from receivers.standin.service.operations import Service, masked
from receivers.standin.service.reception import MAX_UNAUTHENTICATED_EVENTS
from receivers.standin.store import Store
from receivers.standin.web import control
from receivers.standin.web.pages import PAGE_SIZE, filled_in, posted_form
from receivers.support import tokens

BODY_PREVIEW = 4096

_Seq = Annotated[int, Meta(ge=0, le=2**53)]


class TimelineQuery(Struct):
    """Which events to show: those after `cursor`, those before `before`, or else the latest."""

    cursor: _Seq | None = None
    before: _Seq | None = None
    refused: bool | None = None


class RunAction(Struct):
    action: Literal["new_token", "delete"]


class Timeline(NamedTuple):
    events: list[Event]
    has_earlier: bool
    has_later: bool


def add_views(pages: Blueprint, service: Service) -> None:
    store = service.store

    @pages.post("/")
    def create() -> Response:
        created = control.create(service, posted_form(NewRun, service.settings))
        # The token is shown in this reply, because a redirect would have to store it somewhere.
        return Response(
            render(service.run(created.id), TimelineQuery(), created.token),
            201,
            mimetype="text/html",
        )

    @pages.post("/runs/<run_id>")
    def change(run_id: str) -> Response | str:
        if posted_form(RunAction, service.settings).action == "delete":
            service.delete_run(run_id)
            return redirect(url_for("pages.runs"), 303)
        token = service.renew_token(run_id)
        return render(service.run(run_id, brief=True), TimelineQuery(), token)

    @pages.get("/runs/<run_id>")
    def run(run_id: str) -> Response | str:
        record = service.run(run_id, brief=True)
        if request.if_none_match.contains(version(record)):  # This makes polling cheap.
            return Response(status=304)
        return render(record, filled_in(request.args, TimelineQuery))

    def unmatched_for(run: RunRecord) -> list[Unmatched]:
        return store.unmatched(PageQuery(limit=3), run)[0]

    def version(run: RunRecord) -> str:
        shown = (run.number, run.last_seq, run.refused, run.task_id, run.faults)
        return tokens.digest(repr((shown, unmatched_for(run))))[:16]

    def render(run: RunRecord, query: TimelineQuery, token: str | None = None) -> str:
        etag = version(run)  # Taken first, so that it is never newer than the page.
        profile = service.profiles.get(run.profile)
        described = control.describe(service, run)
        timeline = _timeline(store, run, query)
        path = store.path(run) | {(event.rule, event.status_before) for event in timeline.events}
        # The profile may have other callbacks by now, if its `like` was changed in the config file.
        if profile and (closing := profile.moves.get((INITIAL_STATUS, run.closed_by or ""))):
            path.add((closing.rule.id, INITIAL_STATUS))
        return render_template(
            "run.html",
            run=described,
            record=run,
            profile=profile,
            path=path,
            query=query,
            timeline=timeline,
            previews=_previews(store, run, timeline.events),
            unlisted=max(run.unauthenticated - MAX_UNAUTHENTICATED_EVENTS, 0),
            listed_at_most=MAX_UNAUTHENTICATED_EVENTS,
            unmatched=unmatched_for(run),
            etag=etag,
            token=token,
            curl=token and profile and curl_line(control.with_token(service, run, token)),
        )


def _previews(store: Store, run: RunRecord, events: list[Event]) -> dict[int, tuple[bytes, bool]]:
    """The start of each event's body, and whether that is all of it."""
    # More is read than is shown, so that a token at the cut is still recognised.
    starts = store.body_starts(run, [event.seq for event in events], 3 * BODY_PREVIEW)
    previews = {}
    for event in events:
        if start := starts.get(event.seq):
            shown = masked(start, run)
            is_whole = len(start) == event.body_size and len(shown) <= BODY_PREVIEW
            previews[event.seq] = shown[:BODY_PREVIEW], is_whole
    return previews


def _timeline(store: Store, run: RunRecord, query: TimelineQuery) -> Timeline:
    def beside(seq: int, count: int, *, later: bool) -> list[Event]:
        return store.events_beside(run, seq, count, later=later, refused_only=bool(query.refused))

    if query.cursor is not None:
        events = beside(query.cursor, PAGE_SIZE, later=True)
    else:
        events = beside(query.before or run.last_seq + 1, PAGE_SIZE, later=False)
    return Timeline(
        events,
        has_earlier=bool(events and beside(events[0].seq, 1, later=False)),
        has_later=bool(events and beside(events[-1].seq, 1, later=True)),
    )
