"""`receivers.wsgi:app`, for granian or gunicorn. It is configured by the RECEIVERS_* variables."""

import atexit
import os
import sys

from flask import Flask

from receivers import profiles
from receivers.config import ConfigError
from receivers.contract.rules import MAX_BODY
from receivers.standin.app import create_app, create_service
from receivers.standin.hosting import tuning
from receivers.standin.hosting.logs import CallbackLog
from receivers.standin.settings import DEFAULT_DATABASE, Settings
from receivers.support.errors import SetupError
from receivers.support.text import split_names


def _from_environment() -> Flask:
    def variable(name: str, default: str = "") -> str:
        return os.environ.get(f"RECEIVERS_{name}") or default

    if not variable("ADMIN_TOKEN"):
        raise SetupError(
            "Set RECEIVERS_ADMIN_TOKEN. Under a WSGI server, the receivers cannot tell who can "
            "reach them."
        )
    if not (max_body := variable("MAX_BODY", str(MAX_BODY))).isdecimal():
        raise SetupError("RECEIVERS_MAX_BODY must be a number of bytes.")
    settings = Settings(
        database=variable("DATABASE", DEFAULT_DATABASE),
        reason_kinds=split_names(variable("REASON_KIND")),
        max_body=int(max_body),
        public_url=variable("PUBLIC_URL") or None,
        admin_token=variable("ADMIN_TOKEN"),
    )
    log = CallbackLog()
    atexit.register(log.flush)
    return create_app(create_service(settings, profiles.load(variable("CONFIG"))), log)


try:
    app = _from_environment()
except SetupError as error:
    print(f"Error: {error}", file=sys.stderr)
    raise SystemExit(2 if isinstance(error, ConfigError) else 1) from None
tuning.for_serving()
