"""Both receivers on a real socket, inside this process."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike
from tempfile import TemporaryDirectory

from receivers import profiles
from receivers.contract.rules import MAX_BODY
from receivers.control.api import DEFAULT_HOST
from receivers.standin.app import create_app, create_service
from receivers.standin.hosting.listener import Listener
from receivers.standin.service.waiting import MAX_HELD
from receivers.standin.settings import MAX_CONTROL_BODY, Settings
from receivers.standin.web.replies import MAX_LARGE_WAITING
from receivers.support.addresses import is_loopback
from receivers.support.errors import SetupError
from receivers.support.text import printable

__all__ = ["Server", "SetupError"]

# Waits, delays and large replies each hold a thread, and must leave some for callbacks.
THREADS = MAX_HELD + MAX_LARGE_WAITING + 64


class Server:
    """Accepts connections from construction until `stop()` or the end of a `with` block.

    Port 0 picks a free port. Without a `database` URL, a temporary SQLite file is used.
    `config` is the path of a config file. `log` gets one line for each callback.
    """

    url: str

    def __init__(
        self,
        *,
        host: str = DEFAULT_HOST,
        port: int = 0,
        database: str | None = None,
        reason_kinds: Sequence[str] = (),
        max_body: int = MAX_BODY,
        public_url: str | None = None,
        admin_token: str | None = None,
        config: str | PathLike[str] | profiles.Profiles | None = None,
        log: Callable[[str], None] = lambda line: None,
    ) -> None:
        in_use = profiles.load(config)
        if not is_loopback(host) and not admin_token:
            raise SetupError(
                f"The host {printable(host)} is not loopback, so others could drive the control "
                "API. Set --admin-token or RECEIVERS_ADMIN_TOKEN."
            )
        with ExitStack() as stack:
            if database is None:
                folder = stack.enter_context(TemporaryDirectory(prefix="receivers-"))
                database = f"sqlite:///{folder}/receivers.db"
            settings = Settings(database, reason_kinds, max_body, public_url, admin_token)
            listener = Listener(host, port)
            stack.callback(listener.stop)  # This frees the port if the next line fails.
            service = create_service(settings, in_use)
            stack.callback(service.store.close)
            stack.callback(listener.stop)
            stack.callback(service.waits.close)
            app = create_app(service, log)
            listener.serve(app, threads=THREADS, max_body=max(max_body, MAX_CONTROL_BODY))
            self.url = listener.url
            self._cleanup = stack.pop_all()

    def stop(self) -> None:
        """Answer pending waits, finish the requests in flight, and close the database."""
        self._cleanup.close()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
