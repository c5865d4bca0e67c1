import os

import pytest

from receivers.sender import open_outbox
from receivers.sender.queue import Queue
from tests.sender.hosts import Host, Receiver


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def host(database):
    host = Host(database)
    host.metadata.create_all(host.engine)
    yield host
    host.engine.dispose()


@pytest.fixture
def store(host):
    with open_outbox(host.url) as store:
        yield store


@pytest.fixture
def queue(store):
    """A worker's side of the database, with no worker."""
    return Queue(store.database)


@pytest.fixture
def receiver():
    """Starts a `Receiver` with the given replies."""
    started = []

    def start(*replies, **options):
        started.append(Receiver(*replies, **options))
        return started[-1]

    yield start
    for each in started:
        each.shutdown()
        each.server_close()
