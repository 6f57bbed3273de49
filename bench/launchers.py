"""Gives torchrun and `muster run` the same flags, and workers that are shells."""

import contextlib
import functools
import itertools
import os
import re
import select
import signal
import socket
import subprocess
import sys
import time

import psutil
from harness import MUSTER, TORCHRUN, Figures, header, medians, row, started

LAUNCHERS = ([MUSTER, "run"], TORCHRUN)
WORKER = ["--no-python", "bash", "-c", "echo up $WORLD_SIZE $BASHPID; exec sleep 300"]
SHORT = "last_call_timeout=1,keep_alive_interval=1,keep_alive_max_attempt=2"
PORTS = itertools.count(24_000)


class Watch:
    """Follows the workers of some launchers, and kills all that it has seen."""

    def __init__(self) -> None:
        self.workers: list[psutil.Process] = []

    def await_up(self, launchers: list[subprocess.Popen[str]], size: int) -> None:
        """Returns once `size` workers of a job of that size have started."""
        outputs = [each.stdout.fileno() for each in launchers if each.stdout]
        missing = size
        while missing > 0:
            for output in select.select(outputs, [], [], 120)[0] or sys.exit("no end"):
                text = os.read(output, 4096).decode() or sys.exit("a launcher ended")
                for stated, pid in re.findall(r"up (\d+) (\d+)", text):
                    missing -= int(stated) == size
                    with contextlib.suppress(psutil.NoSuchProcess):
                        self.workers.append(psutil.Process(int(pid)))

    def close(self) -> None:
        while self.workers:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.workers.pop().kill()

    def memory_beside(self, pid: int) -> float:
        """MiB of proportional set size, in a launcher and its helpers."""
        launcher = psutil.Process(pid)
        own = {launcher, *launcher.children(recursive=True)} - set(self.workers)
        return float(sum(each.memory_full_info().pss for each in own)) / 2**20


def start_eight(launcher: list[str]) -> Figures:
    began = time.monotonic()
    with (
        contextlib.closing(Watch()) as watch,
        started(*launcher, "--standalone", "--nproc-per-node=8", *WORKER) as process,
    ):
        watch.await_up([process], 8)
        return {
            "ms": (time.monotonic() - began) * 1e3,
            "MiB": watch.memory_beside(process.pid),
        }


def start() -> None:
    ours, peer = medians(*(functools.partial(start_eight, each) for each in LAUNCHERS))
    header("Starting 8 processes", "`muster run`", "torchrun", "Ratio")
    for name, unit in (("until all run, ms", "ms"), ("memory, MiB", "MiB")):
        row(name, ours[unit], peer[unit], peer[unit] / ours[unit])


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def lose_a_host(
    launcher: list[str], fault: signal.Signals, conf: str, backend: str = "c10d"
) -> Figures:
    port = next(PORTS)
    command = [
        *launcher,
        "--nnodes=3:4",
        "--max-restarts=3",
        f"--rdzv-backend={backend}",
    ]
    command += [f"--rdzv-endpoint=localhost:{port}", f"--rdzv-conf={conf}", *WORKER]
    with contextlib.ExitStack() as stack:
        watch = stack.enter_context(contextlib.closing(Watch()))
        hosts = [stack.enter_context(started(*command))]
        while not is_listening(port):
            time.sleep(0.05)
        hosts += [stack.enter_context(started(*command)) for _ in range(3)]
        watch.await_up(hosts, 4)
        began = time.monotonic()
        hosts.pop().send_signal(fault)
        watch.close()  # The other workers fail, as they would in a collective.
        watch.await_up(hosts, 3)
        return {"s": time.monotonic() - began}


def hosts() -> None:
    header(
        "One of four hosts; seconds until the rest run again",
        "`muster run`",
        "torchrun",
        "Ratio",
    )
    for name, fault, conf in (
        ("killed", signal.SIGKILL, ""),
        ("silent", signal.SIGSTOP, ""),
        ("killed, short timeouts", signal.SIGKILL, SHORT),
        ("silent, short timeouts", signal.SIGSTOP, SHORT),
    ):
        ours, peer = medians(
            *(functools.partial(lose_a_host, each, fault, conf) for each in LAUNCHERS)
        )
        row(name, ours["s"], peer["s"], peer["s"] / ours["s"])


def plug_in() -> None:
    ours, peer = medians(
        *(
            functools.partial(lose_a_host, TORCHRUN, signal.SIGKILL, "", backend)
            for backend in ("muster", "c10d")
        )
    )
    header("torchrun, one of four hosts killed", "`muster`", "`c10d`", "Ratio")
    row("seconds until the rest run again", ours["s"], peer["s"], peer["s"] / ours["s"])
