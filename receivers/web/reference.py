"""The pages that describe the contract: /spec and /openapi.json."""

import threading
from collections.abc import Callable
from typing import Any

from flask import Blueprint, Response, render_template, request

from receivers.protocol.errors import ControlError
from receivers.service.operations import Service
from receivers.spec import playground
from receivers.support.text import either
from receivers.web import openapi
from receivers.web.replies import json_reply


def add_views(pages: Blueprint, service: Service, content: Callable[[], dict[str, Any]]) -> None:
    recording = threading.Lock()  # the first reader records the examples, and the others wait

    @pages.get("/spec")
    def spec() -> str:
        steps = request.args.getlist("step")
        if len(steps) > playground.MAX_STEPS or not set(steps) <= set(playground.CHOICES):
            raise ControlError(
                "invalid_request",
                f"The playground takes up to {playground.MAX_STEPS} steps, each "
                f"{either(playground.CHOICES)}.",
            )
        choices = [playground.CHOICES[step] for step in steps]
        with recording:
            spec = content()
        return render_template(
            "spec.html",
            **spec,
            steps=steps,
            choices=playground.CHOICES,
            full=len(steps) == playground.MAX_STEPS,
            played={name: playground.play(p, choices) for name, p in service.profiles.items()},
        )

    @pages.get("/openapi.json")
    def openapi_json() -> Response:
        return json_reply(openapi.document(service.profiles, service.reason_kinds))
