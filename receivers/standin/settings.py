"""How the receivers are configured."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from receivers.contract.rules import MAX_BODY
from receivers.support.addresses import check_public_url
from receivers.support.errors import SetupError

DEFAULT_DATABASE = "sqlite:///receivers.db"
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
        if self.public_url:
            check_public_url(self.public_url)
        if self.admin_token and not re.fullmatch(r"[!-~]+", self.admin_token):
            raise SetupError("The admin token may hold only visible ASCII characters.")
