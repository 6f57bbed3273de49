"""Starts the programs that are timed, and prints their figures as Markdown."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

MUSTER = "bazel-bin/cli/muster"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
SERVE = [MUSTER, "serve", "--listen", "127.0.0.1:0"]
# No TLS and no journal, as the peers have.
BARE = ["--insecure", "--state=none"]
PEER = "bench/torch_peer.py"
# Stands for the server's process id in a command.
PID = object()
REPEATS = int(os.environ.get("REPEATS", "3"))

Figures = dict[str, float]


def parse(output: str) -> Figures:
    found = re.findall(r"^(\w+):? ([-+.e\d]+)\b", output, re.MULTILINE)
    return {name: float(value) for name, value in found}


def run(*command: object, **variables: str) -> Figures:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, timeout=900
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return parse(done.stdout)


@contextlib.contextmanager
def started(*command: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if os.environ.get("VERBOSE") else subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def address_of(server: subprocess.Popen[str]) -> str:
    assert server.stdout is not None
    return str(server.stdout.readline().split()[-1])


def against(flags: list[str], *command: object) -> Figures:
    """Runs a command against a new daemon with those flags."""
    with (
        tempfile.TemporaryDirectory() as state,
        started(*SERVE, *flags, XDG_STATE_HOME=state) as server,
    ):
        return run(
            *(server.pid if word is PID else word for word in command),
            MUSTER_COORDINATOR=address_of(server),
            MUSTER_INSECURE=str(int("--insecure" in flags)),
        )


def medians(*measures: Callable[[], Figures]) -> list[Figures]:
    turns = [[measure() for measure in measures] for _ in range(REPEATS)]
    return [
        {name: statistics.median(each[name] for each in runs) for name in runs[0]}
        for runs in zip(*turns, strict=True)
    ]


def row(*cells: object) -> None:
    def show(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"

    print("|", " | ".join(map(show, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def print_medians(**calls: Callable[[], object]) -> None:
    """Prints the median time of each, in microseconds."""
    for name, call in calls.items():
        times = []
        for _ in range(30_000):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(name, statistics.median(times) * 1e6)
