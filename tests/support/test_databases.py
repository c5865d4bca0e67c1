import pytest

from receivers.support import databases
from receivers.support.errors import SetupError
from tests.helpers import invoke

AMBIGUOUS = [
    "postgresql://me:open@sesame@127.0.0.1/x",
    "postgresql://me:open@sesame/x@127.0.0.1/x",
    "postgresql://me:open@sesame?x@127.0.0.1/x",
    "postgresql://me:open@sesame:x@127.0.0.1/x",
    "postgresql://127.0.0.1:1/x?password=open@sesame",
    "postgresql://127.0.0.1?password=open@sesame",
    "postgresql://127.0.0.1:1/x?user=me@there&password=sesame",
]


@pytest.mark.parametrize("address", AMBIGUOUS)
def test_an_at_sign_that_could_expose_the_password_is_refused(address):
    with pytest.raises(SetupError, match="%40") as raised:
        databases.parse(address)
    assert "sesame" not in str(raised.value)


@pytest.mark.parametrize("words", [["prune", "--older-than", "1"], ["outbox", "status"]], ids=str)
def test_no_command_shows_such_a_password(words):
    done = invoke(*words, "--database", AMBIGUOUS[0])
    assert done.returncode and "%40" in done.stderr and "sesame" not in done.stderr


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("postgres://me:open%40sesame@db/x?sslpassword=sesame", "postgresql://me:***@db/x"),
        ("postgresql://me@azure:open?sesame@db/x", "postgresql://me%40azure:***@db/x"),
        ("postgresql+pg8000:///x?host=db&password=open@sesame", "postgresql:///x?host=db"),
        ("sqlite+aiosqlite:///a.db", "sqlite:///a.db"),
    ],
)
def test_a_name_has_no_secret(address, shown):
    assert databases.name(databases.parse(address)) == shown


def test_a_label_tells_folders_and_search_paths_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert databases.label(databases.parse("sqlite:///a.db")) == f"sqlite:///{tmp_path}/a.db"
    url = databases.parse("postgresql://db/x?options=-csearch_path%3Dtenant")
    assert databases.label(url) == "postgresql://db/x search_path=tenant"


@pytest.mark.parametrize(
    ("ssl", "mode"), [("require", "require"), ("True", "require"), ("false", "disable")]
)
def test_a_url_for_asyncpg_is_translated(ssl, mode):
    url = databases.parse(f"postgresql+asyncpg://db/x?ssl={ssl}")
    assert (url.drivername, dict(url.query)) == ("postgresql+psycopg", {"sslmode": mode})


def test_an_unknown_option_is_refused_before_any_connection():
    pytest.importorskip("psycopg")
    with pytest.raises(SetupError, match="statement_cache_size"):
        databases.engine(databases.parse("postgresql:///x?statement_cache_size=0"), answer_within=1)
