"""The `mai` and `mb` fixtures. Every test run loads this module, so it imports very little."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from receivers.assertions import Receiver
    from receivers.client import Client


@pytest.fixture(scope="session")
def receivers_client() -> "Iterator[Client]":
    """A client of this process's own receivers. Override it to use others."""
    from receivers.client import Client
    from receivers.server import Server

    with Server() as server:
        yield Client(server.url)


@pytest.fixture
def mai(receivers_client: "Client", monkeypatch: pytest.MonkeyPatch) -> "Receiver":
    """Mai's receiver: `run = mai.create_run()`."""
    return _receiver("mai", receivers_client, monkeypatch)


@pytest.fixture
def mb(receivers_client: "Client", monkeypatch: pytest.MonkeyPatch) -> "Receiver":
    """MB's receiver: `run = mb.create_run()`."""
    return _receiver("mb", receivers_client, monkeypatch)


def _receiver(profile: str, client: "Client", monkeypatch: pytest.MonkeyPatch) -> "Receiver":
    from receivers.assertions import Receiver
    from receivers.support.processes import loopback_unproxied

    for name, value in loopback_unproxied(os.environ).items():
        monkeypatch.setenv(name, value)
    return Receiver(client, profile)
