"""Running the real command in processes of its own."""

import os
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
ANNOSHOT = str(BIN / "annoshot")


class Job:
    """A command and everything that it starts, which a variable marks even once orphaned."""

    def __init__(self, command, env=None, **options):
        self._mark = uuid.uuid4().hex
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {"TEST_JOB": self._mark} | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            process.kill()
        self.process.wait()

    @property
    def output(self):
        return os.pread(self._log.fileno(), 10**7, 0).decode()

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [found for found in everyone if (found.info["environ"] or {}).get("TEST_JOB") == self._mark]

    def rank(self, number):
        if number == 0:
            return psutil.Process(self.process.pid)
        return next(found for found in self.processes() if found.info["environ"].get("LOCAL_RANK") == str(number))

    def wait_for(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.poll() is None and time.monotonic() < deadline, self.output
            time.sleep(0.002)

    def finish(self, seconds=240):
        """Returns the exit status, having checked that no process stays behind."""
        status = self.process.wait(seconds)
        _, alive = psutil.wait_procs(self.processes(), timeout=0)
        deadline = time.monotonic() + 20
        while alive and time.monotonic() < deadline:
            time.sleep(0.1)
            alive = self.processes()
        assert not alive, ([process.cmdline() for process in alive], self.output)
        return status


def run(command, env=None, status=0, **options):
    """Runs a command to its end and returns its output."""
    with Job(command, env, **options) as job:
        assert job.finish() == status, job.output
        return job.output


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
