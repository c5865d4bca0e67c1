"""Tests use SQLite, or the PostgreSQL server at RECEIVERS_TEST_POSTGRES if that is set."""

import os
import secrets
import sys
from contextlib import contextmanager

import pytest
from hypothesis import settings

from receivers.client import Client
from receivers.server import Server
from tests.helpers import RunFactory

POSTGRES = os.environ.get("RECEIVERS_TEST_POSTGRES")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Container images often forbid bytecode files. Each of the hundreds of processes that the tests
# start would then compile all of its imports again, which takes most of its time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A developer's own settings must not point a test at their server or database.
for name in list(os.environ):
    if name.startswith("RECEIVERS_") and not name.startswith("RECEIVERS_TEST_"):
        del os.environ[name]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark what depends on the database, so that `-m database` repeats only that on PostgreSQL."""
    for item in items:
        # Elsewhere, the shared server is only a peer of the tool under test.
        tests_the_server = item.nodeid.startswith(("tests/standin/", "tests/contract/"))
        fixtures = {"database", "server"} if tests_the_server else {"database"}
        names = {"POSTGRES", "fresh_database"}
        if fixtures & set(item.fixturenames) or names & set(vars(item.module)):
            item.add_marker("database")


@contextmanager
def fresh_database(folder):
    if not POSTGRES:
        yield f"sqlite:///{folder}/receivers.db"
        return
    import psycopg

    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(f"{POSTGRES}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield f"{POSTGRES}/{name}"
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def database(tmp_path):
    with fresh_database(tmp_path) as url:
        yield url


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with fresh_database(tmp_path_factory.mktemp("shared")) as url, Server(database=url) as shared:
        yield shared


@pytest.fixture
def own_server(database):
    """For a test that must see only its own runs."""
    with Server(database=database) as own:
        yield own


@pytest.fixture(scope="session")
def client(server):
    return Client(server.url)


@pytest.fixture(scope="session")
def new_run(client):
    return lambda profile="mb", **fields: client.create_run(**RunFactory(profile=profile, **fields))


@pytest.fixture(params=["mai", "mb"])
def run(request, new_run):
    return new_run(request.param)
