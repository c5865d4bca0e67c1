"""The pages that describe the contract: /spec and /openapi.json."""

import re
import threading
from collections.abc import Callable, Mapping

from flask import Blueprint, Response, current_app, render_template, request

from receivers.contract.profile import Profile
from receivers.contract.rules import REASON_KIND
from receivers.control.api import DEFAULT_URL
from receivers.standin.records import Decision
from receivers.standin.service.operations import Service
from receivers.standin.settings import Settings
from receivers.standin.spec import document
from receivers.standin.spec.exchange import Example
from receivers.standin.spec.playground import CHOICES, MAX_STEPS, Playground
from receivers.standin.web import openapi
from receivers.standin.web.callbacks import accepted_reply
from receivers.standin.web.replies import json_reply, problem_reply, public_url


def playground(settings: Settings, profiles: Mapping[str, Profile]) -> Playground:
    """A playground that answers as a server with these settings does."""

    def answer(profile: Profile, decision: Decision) -> Response:
        if decision.error:
            return problem_reply(decision.error, settings)
        return accepted_reply(profile, decision.reply)

    return Playground(profiles, (REASON_KIND, *settings.reason_kinds), settings.max_body, answer)


def add_views(pages: Blueprint, service: Service, record: Callable[[], dict[str, Example]]) -> None:
    recording = threading.Lock()  # The first reader records the examples, and the others wait.
    ours = playground(service.settings, service.profiles)

    @pages.get("/spec")
    def spec() -> str:
        # A shared link may have been cut short or edited. Play as much of it as makes sense.
        asked = request.args.getlist("step")
        steps = [step for step in asked if step in CHOICES][:MAX_STEPS]
        choices = [CHOICES[step] for step in steps]
        url = public_url(service.settings)
        with recording:
            recorded = {
                rule: each.replacing(re.escape(DEFAULT_URL), url) for rule, each in record().items()
            }
        return render_template(
            "spec.html",
            **document.content(ours, recorded),
            steps=steps,
            left_out=len(asked) - len(steps),
            max_steps=MAX_STEPS,
            choices=CHOICES,
            is_wrong=ours.is_wrong,
            played={name: ours.play(each, choices) for name, each in service.profiles.items()},
        )

    @pages.get("/openapi.json")
    def openapi_json() -> Response:
        root = request.script_root or current_app.config["APPLICATION_ROOT"]
        return json_reply(openapi.document(service.profiles, service.reason_kinds, root))
