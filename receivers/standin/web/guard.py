"""Who may use the control API and the pages."""

import re
from urllib.parse import urlsplit

from flask import Blueprint, Response, request

from receivers.standin.errors import ControlError
from receivers.standin.settings import Settings
from receivers.support import tokens
from receivers.support.addresses import is_loopback
from receivers.support.text import quote

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# These hold no run's data. Every error links to the spec, and the sign-in page needs its style.
_OPEN_TO_ALL = ("pages.spec", "pages.static")


def protect(routes: Blueprint, settings: Settings) -> Blueprint:
    @routes.before_request
    def admit() -> None:
        if request.endpoint in _OPEN_TO_ALL:
            return
        if settings.admin_token:
            _check_admin_token(settings.admin_token)
        else:
            _check_host()

    routes.after_request(harden)
    return routes


def harden(reply: Response) -> Response:
    for name, value in _HEADERS.items():
        reply.headers.setdefault(name, value)
    return reply


def check_same_origin(settings: Settings) -> None:
    """Refuse a form from another site. A page cannot change these headers of its browser."""
    origin = request.headers.get("Origin")
    ours = (request.host, urlsplit(settings.public_url or "").netloc or request.host)
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin" or (
        origin is not None and origin.partition("://")[2] not in ours
    ):
        raise ControlError(
            "cross_site_form", "This form came from another site. Use the inspector's own form."
        )


def _check_admin_token(admin_token: str) -> None:
    sent = tokens.bearer(request.headers.get("Authorization"))
    if sent is None and request.authorization:
        sent = request.authorization.password  # A browser sends it as a Basic password.
    if sent is None or not tokens.matches(sent, tokens.digest(admin_token)):
        raise ControlError(
            "admin_token_required",
            "The admin token is missing or wrong. Send `Authorization: Bearer <admin token>`, "
            "pass --admin-token, or give it to a browser as the password, with any user name.",
        )


def _check_host() -> None:
    """Stop DNS rebinding: a site whose name resolves to 127.0.0.1 still sends that name as Host."""
    host = request.headers.get("Host", "")
    if not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        raise ControlError(
            "forbidden_host",
            f"Host is {quote(host)}. Use 127.0.0.1 or localhost, or start the receivers with "
            "--admin-token to serve other hosts.",
        )
