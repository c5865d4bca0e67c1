"""Which URLs and tokens may be sent, and how a URL is shown. They come from callers."""

import ipaddress
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from receivers.support.errors import SetupError
from receivers.support.text import cut, printable, quote
from receivers.support.tokens import redact, redact_everywhere

MAX_LENGTH = 16 * 1024  # Of a URL, and of a token. Web servers refuse longer ones.
_DEFAULT_PORTS = {"http": 80, "https": 443}
_ORIGIN = re.compile(r"https?://[^/?#]*", re.IGNORECASE)
_NAME_OR_IPV6 = re.compile(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f]*:[\w:.%]*", re.ASCII)


def why_unsendable(url: str, token: str, allowed_hosts: Collection[str] = ()) -> str | None:
    """The reason that no request may be made, if there is one."""
    for name, text in (("URL", url), ("token", token)):
        if not text:
            return f"the {name} is empty"
        if len(text) > MAX_LENGTH:
            return f"the {name} is longer than {MAX_LENGTH:,} characters"
        if " " in text or not (text.isascii() and text.isprintable()):
            return f"the {name} has a space, a control character or a character outside ASCII"
    if not (start := origin(url)):
        return "the URL does not start with http:// or https://"
    if not (address := _host_and_port(start)):
        return "the URL has no valid host and port"
    if "@" in start:
        return "the URL has a user name or a password, which would replace the run's token"
    if is_link_local(address[0]):
        return f"{address[0]} is a link-local address"
    if allowed_hosts and not any(names(host, destination(url)) for host in allowed_hosts):
        return f"{destination(url)} is not an allowed host"
    return None


@lru_cache(maxsize=1024)
def is_link_local(host: str) -> bool:
    """A cloud's metadata service has such an address, and it hands out credentials."""
    with suppress(OSError):  # The system also reads forms such as 0xA9FEA9FE.
        host = socket.inet_ntoa(socket.inet_aton(host.rstrip(".")))
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_link_local


def destination(url: str) -> str:
    """The URL's `host:port`, which is what we mean by one receiver. Empty if it has none."""
    if not (address := _host_and_port(origin(url))):
        return ""
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def names(pattern: str, destination: str) -> bool:
    """Whether `mai.example`, `mai.example:8443` or `*.example` names this destination."""
    pattern, host = pattern.lower(), destination.rpartition(":")[0]
    if pattern.startswith("*."):
        return host.endswith(pattern[1:]) or destination.endswith(pattern[1:])
    return pattern in (destination, host)


def check_pattern(pattern: str) -> None:
    """A pattern that can name nothing would make every notice dead."""
    host = pattern.removeprefix("*.")
    if re.search(r"[/@?#]", host) or not destination(f"http://{host}"):
        raise SetupError(
            f"{quote(shown(pattern, ''))} is not a host. Write one like mai.example, "
            "mai.example:8443 or *.example."
        )


def shown(url: str, token: str) -> str:
    """The URL without its query, its password or the token."""
    if "@" in url and not (url.startswith("/") or destination(url)):
        # A password with a / or a ? in it looks like a path or a query.
        return "(a URL that may hold a password)"
    kept = url.partition("?")[0].partition("#")[0]
    if "@" in kept:
        kept = re.sub(r"\A([^/]*//)?[^/]*@", r"\1", kept)
    return printable(cut(redact_everywhere(kept, token), 300))


def without_query(text: str, url: str) -> str:
    query = _query(url)
    return redact_everywhere(text.replace(f"?{query}", ""), query) if query else text


def without_secrets(text: str, url: str, token: str) -> str:
    """A reply or an error may quote the request, and a query may hold a signature."""
    if query := _query(url):
        text = without_query(text, url)
        values = [pair.partition("=")[2] or pair for pair in query.split("&")]
        text = redact(text, *values, *map(unquote, values))
    return redact_everywhere(text, token)


def _query(url: str) -> str:
    return url.partition("?")[2].partition("#")[0]


def origin(url: str) -> str:
    """The URL up to its path. Many notices share it, so what we learn from it is cached."""
    found = _ORIGIN.match(url, 0, MAX_LENGTH)
    return found[0] if found else ""


@lru_cache(maxsize=1024)
def _host_and_port(origin: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(origin)
        port = _DEFAULT_PORTS.get(parts.scheme) if parts.port is None else parts.port
    except ValueError:
        return None
    host = parts.hostname or ""
    return (host, port) if port and len(host) < 255 and _NAME_OR_IPV6.fullmatch(host) else None
