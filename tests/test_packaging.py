"""Builds both distributions from the working tree, with no network."""

import ast
import subprocess
import sys
import tomllib
import zipfile
from email import message_from_bytes
from importlib.util import resolve_name

import pytest

from receivers import __version__
from tests.helpers import ROOT, post, serving

PACKAGES = {"receivers": "receivers", "mai_profile": "mai_profile", "mb_profile": "mb_profile"}


def unpacked_wheel(project, folder):
    """Build an sdist, build a wheel from that, and unpack the wheel."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, project]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {
        path.as_posix()
        for path in paths
        if "__pycache__" not in path.parts and path.parent.suffix != ".dist-info"
    }


def test_a_wheel_built_from_the_sdist_holds_everything_and_runs_elsewhere(tmp_path):
    site = unpacked_wheel(ROOT, tmp_path)
    folders = PACKAGES | {"alembic": "receivers/migrations"}
    assert files(site) == {
        f"{inside}/{name}" for folder, inside in folders.items() for name in files(ROOT / folder)
    }
    assert "receivers/migrations/versions/0001_runs_and_journal.py" in files(site)

    with serving(cwd=site) as server:  # `python -m` imports from there first
        assert post(server.client.create_run("mb")).json()["effect"] == "closed"


@pytest.fixture(scope="module")
def contract(tmp_path_factory):
    return unpacked_wheel(ROOT / "packaging/contract", tmp_path_factory.mktemp("contract"))


def test_the_small_distribution_holds_the_contracts_own_files_and_no_tools(contract):
    for name in files(contract):
        assert (contract / name).read_bytes() == (ROOT / name).read_bytes()
    for package in ("receivers/contract", "mai_profile", "mb_profile"):
        assert files(contract / package) == files(ROOT / package)
    inside = {path.name for path in (contract / "receivers").iterdir()}
    assert inside == {"__init__.py", "contract", "py.typed", "support"}
    assert not list(contract.glob("*.dist-info/entry_points.txt"))


def test_the_small_distribution_has_the_main_ones_version_and_bounds(contract):
    [metadata] = contract.glob("*.dist-info/METADATA")
    assert message_from_bytes(metadata.read_bytes())["Version"] == __version__
    main, small = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "packaging/contract")
    )
    assert small["requires-python"] == main["requires-python"]
    assert small["dependencies"] == [
        each for each in main["dependencies"] if each.startswith(("msgspec", "transitions"))
    ]


def test_the_small_distribution_holds_every_module_that_it_imports(contract):
    """If this fails, add the module to packaging/contract/hatch_build.py, or stop importing it."""
    available = {*sys.stdlib_module_names, "msgspec", "transitions"}
    missing = [
        f"{path.relative_to(contract)} imports {module}"
        for path in contract.rglob("*.py")
        for module in imported_modules(path, contract)
        if module.partition(".")[0] not in available and not has_module(contract, module)
    ]
    assert missing == []


def imported_modules(path, site):
    """Read from the source, so that an import inside a function counts too."""
    package = ".".join(path.parent.relative_to(site).parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            names = (f"{module}.{alias.name}" for alias in node.names)
            yield from (name for name in names if has_module(ROOT, name))


def has_module(folder, module):
    path = folder.joinpath(*module.split("."))
    return path.with_suffix(".py").exists() or (path / "__init__.py").exists()
