"""The one place where the profiles, the store and the views are put together."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from tempfile import TemporaryDirectory
from typing import Any

from flask import Flask, Request
from werkzeug.routing import MapAdapter

from receivers.contract.profile import Profile
from receivers.control.api import DEFAULT_URL
from receivers.standin.service.operations import Service
from receivers.standin.settings import Settings
from receivers.standin.spec import document
from receivers.standin.spec.exchange import Example
from receivers.standin.store import Store
from receivers.standin.web import (
    callbacks,
    control,
    errors,
    guard,
    inspector,
    pages,
    prefix,
    reference,
    run_page,
)


class _AnyHostFlask(Flask):
    """Routes by path alone. Werkzeug would refuse a Host that is not a valid domain name."""

    def create_url_adapter(self, request: Request | None) -> MapAdapter | None:
        if request is None:
            return None
        root = request.script_root or self.config["APPLICATION_ROOT"]
        return self.url_map.bind(
            "localhost", root, default_method=request.method, path_info=request.path
        )


def create_service(settings: Settings, profiles: Mapping[str, Profile]) -> Service:
    """Open the database and migrate it."""
    return Service(settings, profiles, Store(settings.database))


def create_app(service: Service, log: Callable[[str], None]) -> Flask:
    app = _AnyHostFlask(__name__, static_folder=None)
    app.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
    # A sender may not follow a redirect, so we never send one of our own.
    app.url_map.strict_slashes = False
    app.url_map.merge_slashes = False

    callbacks.register(app, service, log)
    app.register_blueprint(control.health_blueprint(service))
    app.register_blueprint(guard.protect(control.blueprint(service), service.settings))
    routes = pages.blueprint()
    inspector.add_views(routes, service)
    run_page.add_views(routes, service)
    reference.add_views(routes, service, cache(partial(_sender_examples, service.profiles)))
    app.register_blueprint(guard.protect(routes, service.settings))
    errors.register(app, service, log)
    prefix.mount(app, service.settings.public_url)
    return app


def spec_content(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """The spec of a server at the default URL, with the default limits."""
    playground = reference.playground(Settings(public_url=DEFAULT_URL), profiles)
    return document.content(playground, _sender_examples(profiles))


def _sender_examples(profiles: Mapping[str, Profile]) -> dict[str, Example]:
    """These are recorded on scratch receivers, so that no user's database is used."""
    from receivers.standin.spec import examples  # Imported here, to keep start-up quick.

    with TemporaryDirectory(prefix="receivers-") as folder:
        service = create_service(Settings(f"sqlite:///{folder}/spec.db"), profiles)
        try:
            return examples.record(create_app(service, log=lambda line: None), profiles)
        finally:
            service.store.close()
