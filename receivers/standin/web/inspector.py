"""The inspector's lists: the runs at /, and the unmatched requests at /unmatched."""

import shlex
from typing import Any, get_args

from flask import Blueprint, redirect, render_template, request, url_for
from markupsafe import Markup
from werkzeug import Response

from receivers.contract.rules import Status
from receivers.control.api import PageQuery, RunId, RunQuery
from receivers.standin.service.operations import Service
from receivers.standin.settings import Settings
from receivers.standin.store.queries import MAX_UNMATCHED
from receivers.standin.web import display
from receivers.standin.web.pages import PAGE_SIZE, filled_in
from receivers.standin.web.replies import own_url

COUNT_AT_MOST = 1000
_FILTERS = ("q", "profile", "status", "task_id", "open", "older_than")


class UnmatchedQuery(PageQuery):
    run: RunId | None = None


def add_views(pages: Blueprint, service: Service) -> None:
    store = service.store

    @pages.app_template_filter()
    def with_run_links(words: str) -> Markup:
        return display.message(words, lambda run_id: bool(store.run(run_id, brief=True)))

    @pages.get("/")
    def runs() -> str:
        query = filled_in(request.args, RunQuery, [*_FILTERS, "cursor"])
        query.limit = PAGE_SIZE
        found, cursor = service.runs(query)
        return render_template(
            "runs.html",
            runs=found,
            query=query,
            filters=_filters(),
            cursor=cursor,
            open_count=store.count_open(COUNT_AT_MOST + 1),
            count_at_most=COUNT_AT_MOST,
            unmatched=store.unmatched(PageQuery(limit=3))[0],
            unmatched_counts=store.count_unmatched(),
            profiles=service.profiles,
            profile_options=[(name, each.title) for name, each in service.profiles.items()],
            create_command=_create_command(service.settings),
            status_options=[(status, status) for status in get_args(Status)],
        )

    @pages.get("/runs")
    def to_the_list() -> Response:
        return redirect(url_for("pages.runs", **_filters()))

    @pages.get("/unmatched")
    def unmatched() -> str:
        query = filled_in(request.args, UnmatchedQuery, ["cursor", "run"])
        query.limit = PAGE_SIZE
        found, cursor = store.unmatched(
            query, service.run(query.run, brief=True) if query.run else None
        )
        return render_template(
            "unmatched.html", unmatched=found, query=query, cursor=cursor, kept=MAX_UNMATCHED
        )


def _create_command(settings: Settings) -> str:
    command = shlex.join(["receivers", "runs", "create", "mai", "--url", own_url(settings)])
    return command + (" --admin-token YOUR_ADMIN_TOKEN" if settings.admin_token else "")


def _filters() -> dict[str, Any]:
    return {name: request.args[name] for name in _FILTERS if request.args.get(name)}
