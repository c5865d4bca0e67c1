"""Where the check listens, and the URL at which the sender reaches it."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from receivers.conformance.results import HarnessError
from receivers.control.api import DEFAULT_HOST
from receivers.support.addresses import check_public_url
from receivers.support.text import quote


@dataclass(frozen=True)
class Address:
    host: str = DEFAULT_HOST
    port: int = 0
    public_url: str | None = None

    def check(self) -> None:
        if not self.public_url:
            return
        check_public_url(self.public_url)
        try:
            urlsplit(self.public_url).port  # noqa: B018
        except ValueError:
            raise HarnessError(
                f"--public-url {quote(self.public_url)} has no valid port."
            ) from None
        if not self.port:
            raise HarnessError("--public-url needs --port, or it could not lead to this check.")

    @property
    def is_fixed(self) -> bool:
        """Whether the sender may be unable to reach any other port."""
        return bool(self.port)

    @property
    def is_proxied(self) -> bool:
        public = urlsplit(self.public_url or "")
        return bool(self.public_url) and (public.scheme, public.port or 80) != ("http", self.port)

    def url(self, port: int) -> str:
        host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(self.host, self.host)
        host = f"[{host}]" if ":" in host else host
        return (self.public_url or f"http://{host}:{port}").rstrip("/")
