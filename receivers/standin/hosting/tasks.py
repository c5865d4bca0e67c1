"""What a worker thread does with a request: pass it to the app, or refuse it."""

import socket
from contextlib import suppress
from typing import Any

from waitress.task import ErrorTask, WSGITask

from receivers.contract import jsontext
from receivers.contract.refusal import PROBLEM_JSON
from receivers.standin.errors import ErrorReply, Overloaded
from receivers.standin.hosting.parser import NoRoom
from receivers.standin.settings import CLIENT_SOCKET, DROP_CONNECTION


class AppTask(WSGITask):
    def get_environment(self) -> dict[str, Any]:
        environ = dict(super().get_environment())
        environ[DROP_CONNECTION] = self._drop
        environ[CLIENT_SOCKET] = self.channel.socket
        return environ

    def _drop(self) -> None:
        connection = self.channel.socket
        with suppress(OSError):  # The client may have left first.
            if connection:
                connection.shutdown(socket.SHUT_RDWR)


class RefusalTask(ErrorTask):
    """Answers a request that never reaches the app, with problem details like any other."""

    request: Any

    def execute(self) -> None:
        error = self.request.error
        reply: ErrorReply
        if isinstance(error, NoRoom):
            reply = Overloaded(f"The body could not be written to a temporary file: {error.body}")
        else:
            cause = error.body.partition('"')[0].strip()  # A quoted header may hold a token.
            detail = f"The request is not valid HTTP: {cause}. Correct the client."
            reply = ErrorReply("bad_request", detail, status=error.code)
        body = jsontext.dumps(reply.problem("")).encode()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [("Content-Type", PROBLEM_JSON), *reply.headers.items()]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)
