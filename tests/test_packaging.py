import subprocess
import sys
import zipfile

from tests.helpers import ROOT, post, serving

PACKAGES = {"receivers": "receivers", "mai_profile": "mai_profile", "mb_profile": "mb_profile"}


def test_a_wheel_built_from_the_sdist_holds_everything_and_runs_elsewhere(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if ".dist-info/" not in name]
        archive.extractall(tmp_path / "site")

    expected = {
        f"{inside}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, inside in (PACKAGES | {"alembic": "receivers/migrations"}).items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert sorted(names) == sorted(expected)
    assert "receivers/migrations/versions/0001_runs_and_journal.py" in names

    with serving(cwd=tmp_path / "site") as server:  # `python -m` imports from there first
        assert post(server.client.create_run("mb")).json()["effect"] == "closed"
