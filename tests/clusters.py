"""A real `dask scheduler` and its `dask worker` processes, on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.databases import free_port
from tests.running import wait_for


class DaskCluster:
    """Each process works in a folder of its own, so a relative path would not reach the client's files."""

    def __init__(self, folder, workers=2):
        self.folder, self.port = Path(folder), free_port()
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.workers, self._started = [], 0
        self.scheduler, log = self._start("scheduler", "--port", self.port, "--no-dashboard")
        wait_for(lambda: "Scheduler at" in log.read_text())
        self.add_workers(workers)

    def __enter__(self):
        return self

    def __exit__(self, *args):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()

    def add_workers(self, count=1, *options, **environment):
        options = [self.address, "--nthreads", 1, "--no-nanny", "--no-dashboard", *options]
        started = [self._start("worker", *options, **environment) for _ in range(count)]
        self.workers += [process for process, _ in started]
        wait_for(lambda: all("Registered to" in log.read_text() for _, log in started))

    def kill_worker(self, index=0):
        (process := self.workers.pop(index)).kill()
        process.wait()

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*/log"))

    def _start(self, kind, *options, **environment):
        self._started += 1
        (home := self.folder / f"{kind}-{self._started}").mkdir()
        command = [Path(sys.executable).with_name("dask"), kind, *options, "--host", "127.0.0.1"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {"TMPDIR": str(home)} | environment
        with open(home / "log", "wb") as log:
            process = subprocess.Popen(
                list(map(str, command)), cwd=home, env=environment, stdout=log, stderr=log
            )
        return process, home / "log"


def read_parts(folder):
    """Each table's lines, after checking the manifest against all that is in the folder."""
    folder, tables = Path(folder), {}
    parts = json.loads((folder / "manifest.json").read_text())["parts"]
    found = {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}
    assert found == {"manifest.json", *(part["path"] for part in parts)}
    for part in parts:
        data = (folder / part["path"]).read_bytes()
        assert (len(data), len(data.splitlines())) == (part["bytes"], part["records"])
        tables.setdefault(part["table"], []).extend(data.splitlines())
    return tables
