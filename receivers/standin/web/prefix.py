"""Serve the app under the path of the public URL, such as /mocks in https://host/mocks."""

from collections.abc import Iterable
from urllib.parse import unquote, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask
from werkzeug.exceptions import HTTPException, NotFound


def mount(app: Flask, public_url: str | None) -> None:
    """Start every link with the prefix, and accept each path with or without it.

    Some proxies remove the prefix and some do not. A browser that reaches the server without
    the proxy sends it too, because it follows the same links.
    """
    path = urlsplit(public_url or "").path.rstrip("/")
    prefix = unquote(path, "latin-1")  # WSGI holds the bytes of a path as Latin-1.
    if not prefix:
        return
    app.config["APPLICATION_ROOT"] = path
    unmounted = app.wsgi_app

    def is_route(path: str) -> bool:
        try:
            app.url_map.bind("localhost").match(path)
        except HTTPException as error:
            return not isinstance(error, NotFound)
        return True

    def mounted(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        sent = environ["PATH_INFO"]
        rest = sent.removeprefix(prefix) or "/"
        # With a prefix such as /mai, a path that the proxy has shortened can still start with it.
        if rest != sent and rest.startswith("/") and is_route(rest):
            environ["PATH_INFO"] = rest
        return unmounted(environ, start_response)

    app.wsgi_app = mounted  # type: ignore[method-assign]
