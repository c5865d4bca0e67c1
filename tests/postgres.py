"""A private PostgreSQL on loopback. `python -m tests.postgres COMMAND...` tests against one."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers import free_port


class Cluster:
    def __init__(self, settings=""):
        self._settings = settings
        on_path = [Path(found) for found in [shutil.which("pg_ctl")] if found]
        found = on_path or sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
        assert found, "PostgreSQL's server is not installed."
        self._pg_ctl = found[-1]
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="receivers-pg-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        self._control("init", "-o", "--auth=trust --username=postgres --encoding=UTF8 --no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        if (self.folder / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        where = f"-p {self._port} -h 127.0.0.1 -k '' -c timezone=Asia/Shanghai {self._settings}"
        self._control("start", "--log", self.folder / "log", "-o", where)

    def crash(self):
        self._control("stop", "--mode=immediate")

    def pids(self):
        postmaster = (self.folder / "postmaster.pid").read_text().split()[0]
        children = subprocess.check_output(["pgrep", "-P", postmaster], text=True).split()
        return [int(pid) for pid in (postmaster, *children)]

    def _control(self, *arguments):
        command = [self._pg_ctl, "--pgdata", self.folder, "--silent", *arguments]
        subprocess.run(command, user=self._user, cwd="/", check=True, timeout=120)


if __name__ == "__main__":
    # No test cuts the power, and dropping each test's database would wait for the disk.
    with Cluster("-c fsync=off -c max_connections=300") as cluster:
        environment = os.environ | {"RECEIVERS_TEST_POSTGRES": cluster.url}
        sys.exit(subprocess.call(sys.argv[1:], env=environment))
