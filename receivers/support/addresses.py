"""Questions about a host's name or address."""

import ipaddress
import re

from receivers.support.errors import SetupError
from receivers.support.text import quote


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_public_url(url: str) -> None:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", url):
        raise SetupError(f"The public URL {quote(url)} should look like http://host:8963.")
