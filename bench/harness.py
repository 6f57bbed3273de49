"""Starts the programs that are timed, and prints their figures as Markdown."""

import contextlib
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator

MUSTER = "bazel-bin/cli/muster"
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
REPEATS = int(os.environ.get("REPEATS", "3"))

Figures = dict[str, float]


def parse(output: str) -> Figures:
    found = re.findall(r"^(\w+):? ([-+.e\d]+)\b", output, re.MULTILINE)
    return {name: float(value) for name, value in found}


def run(*command: object, **variables: str) -> Figures:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return parse(done.stdout)


@contextlib.contextmanager
def started(*command: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [str(word) for word in command],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def address_of(server: subprocess.Popen[str]) -> str:
    assert server.stdout is not None
    return str(server.stdout.readline().split()[-1])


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
