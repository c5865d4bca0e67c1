"""What every page shares: templates, static files, and errors that a person can read."""

from flask import Blueprint, Response, render_template, request

from receivers import __version__
from receivers.protocol.contract import DIAGNOSES, Rejection
from receivers.protocol.settings import Settings
from receivers.support.text import counted
from receivers.web import diagram, display
from receivers.web.replies import problem_reply


def blueprint(settings: Settings) -> Blueprint:
    pages = Blueprint("pages", __name__, template_folder="templates", static_folder="static")
    for function in (display.text, display.body, display.age, display.clock, counted):
        pages.add_app_template_filter(function)
    pages.add_app_template_global(diagram.lay_out)
    pages.context_processor(lambda: {"diagnoses": DIAGNOSES, "version": __version__})

    @pages.errorhandler(Rejection)
    def refuse(rejection: Rejection) -> Response:
        reply = problem_reply(rejection, settings)
        if "text/html" in request.headers.get("Accept", ""):
            reply.set_data(render_template("error.html", rejection=rejection))
            reply.content_type = "text/html; charset=utf-8"
        return reply

    return pages
