"""These tests run against an installed wheel: see tests/wheel.sh."""

import concurrent.futures
import contextlib
import os
import pathlib
import signal
import subprocess
import sys
import textwrap

import muster
import pytest

EXAMPLES = pathlib.Path(__file__).parents[2] / "examples"


class Child(subprocess.Popen):
    text = ""

    def wait_for(self, words):
        """Returns the next line that has `words`."""
        for line in self.stdout:
            self.text += line
            if words in line:
                return line.strip()
        pytest.fail(f"no line has {words!r}:\n{self.text}")

    def finish(self, status=0):
        self.text += self.stdout.read()
        assert self.wait() == status, self.text
        return self.text


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.chdir(tmp_path)
    children = []

    def start(*command):
        children.append(
            Child(
                [str(word) for word in command],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
        )
        return children[-1]

    yield start
    for child in children:
        if child.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        child.wait()
        print(child.text)


@pytest.fixture
def python(start):
    return lambda code, *words: start(
        sys.executable, "-c", textwrap.dedent(code), *words
    )


@pytest.fixture
def daemon(start, monkeypatch):
    server = start(
        "muster",
        "serve",
        "--listen=127.0.0.1:0",
        "--state=none",
        "--last-call=50s",
        "--heartbeat=200ms",
        "--silence-timeout=3s",
        "--reopen-timeout=500ms",
    )
    address = server.wait_for("listening on").split()[-1]
    monkeypatch.setenv("MUSTER_COORDINATOR", address)
    return address


@pytest.fixture
def ranks(daemon):
    """Runs a function of a worker on two threads, and returns its results."""

    def run(body, job="job"):
        def work(rank):
            with muster.join(job=job, size=2, rank=rank, call_timeout=60) as worker:
                return body(worker)

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            return list(pool.map(work, range(2)))

    return run
