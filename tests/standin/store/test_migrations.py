import os
import subprocess
import sys
from contextlib import ExitStack

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from receivers.server import Server
from receivers.standin.store.database import open_database
from receivers.standin.store.schema import REVISIONS
from receivers.standin.store.tables import metadata
from tests.helpers import ROOT, at_once, serving


def differences(database):
    with open_database(database).engine.connect() as connection:
        return compare_metadata(MigrationContext.configure(connection), metadata)


def test_the_migrations_match_the_tables(database):
    assert differences(database) != []
    Server(database=database).stop()
    assert differences(database) == []


def test_the_listed_revisions_are_the_migrations():
    scripts = ScriptDirectory(str(ROOT / "alembic")).walk_revisions()
    assert tuple(reversed([script.revision for script in scripts])) == REVISIONS


def test_the_alembic_command_works_from_the_checkout(database):
    env = os.environ | {"RECEIVERS_DATABASE": database}
    for step in ("upgrade head", "downgrade base", "upgrade head"):
        subprocess.run(
            [sys.executable, "-m", "alembic", *step.split()], cwd=ROOT, env=env, check=True
        )
    assert differences(database) == []


def test_processes_start_and_migrate_at_once(database):
    with ExitStack() as stack:
        servers = at_once(lambda _: stack.enter_context(serving("--database", database)), range(4))
        run = servers[0].client.create_run("mb")
        assert [server.client.get_run(run.id).status for server in servers] == ["running"] * 4
