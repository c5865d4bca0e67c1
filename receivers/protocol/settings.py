"""How the receivers are configured."""

import ipaddress
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from receivers.protocol.contract import MAX_BODY, SetupError
from receivers.support.text import quote

DEFAULT_DATABASE = "sqlite:///receivers.db"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8963
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
LARGEST_MAX_BODY = 256 * 1024 * 1024  # Both databases can keep this much in one value.
MAX_CONTROL_BODY = 64 * 1024
# Keys that our own server adds to the WSGI environ.
DROP_CONNECTION = "receivers.drop_connection"
CLIENT_SOCKET = "receivers.client_socket"


@dataclass(frozen=True)
class Settings:
    database: str = field(default=DEFAULT_DATABASE, repr=False)
    reason_kinds: Sequence[str] = ()
    max_body: int = MAX_BODY
    public_url: str | None = None
    admin_token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.reason_kinds, str):
            raise SetupError("The reason kinds must be a list of names, not one string.")
        if not 1 <= self.max_body <= LARGEST_MAX_BODY:
            raise SetupError(f"The body limit must be from 1 to {LARGEST_MAX_BODY} bytes.")
        if self.public_url and not re.fullmatch(
            r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", self.public_url
        ):
            raise SetupError(
                f"The public URL {quote(self.public_url)} should look like http://host:8963."
            )
        if self.admin_token and not re.fullmatch(r"[!-~]+", self.admin_token):
            raise SetupError("The admin token may hold only visible ASCII characters.")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def split_names(*lists: str) -> list[str]:
    """The names in variables or flags, which separate them with commas or spaces."""
    return [name for text in lists for name in text.replace(",", " ").split()]
