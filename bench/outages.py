"""What a restart, a failover, TLS and each journal cost."""

import contextlib
import functools
import itertools
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator

from harness import (
    BARE,
    MUSTER,
    Figures,
    address_of,
    against,
    header,
    medians,
    row,
    run,
    started,
)

OUTAGE = "bazel-bin/bench/outage"
PORTS = itertools.count(22_000)
# Workers in a process. After an outage, two processes dial at a time, as a few
# cores cannot do the work of thousands of hosts at once.
WAVE = 256


@contextlib.contextmanager
def etcd() -> Iterator[list[str]]:
    """Runs three members, and gives their addresses with the leader's first."""
    clients = [f"127.0.0.1:{next(PORTS)}" for _ in range(3)]
    peers = [f"http://127.0.0.1:{next(PORTS)}" for _ in range(3)]
    cluster = ",".join(f"{i}={peer}" for i, peer in enumerate(peers))
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for i, (client, peer) in enumerate(zip(clients, peers, strict=True)):
            stack.enter_context(started(
                "etcd", f"--name={i}", f"--data-dir={folder}/{i}",
                f"--initial-cluster={cluster}",
                f"--listen-client-urls=http://{client}",
                f"--advertise-client-urls=http://{client}",
                f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}",
            ))  # fmt: skip
        survey = ["etcdctl", "--endpoints", ",".join(clients), "endpoint", "status"]
        while "true" not in (
            lines := subprocess.run(survey, capture_output=True, text=True).stdout
        ):
            time.sleep(0.1)
        leader = next(line for line in lines.splitlines() if "true" in line).split(",")[
            0
        ]
        yield sorted(clients, key=lambda client: client != leader)


def prompt(loads: list[subprocess.Popen[str]]) -> None:
    for load in loads:
        print(file=load.stdin, flush=True)


def interrupt(links: int, failover: bool) -> Figures:
    addresses = [f"127.0.0.1:{next(PORTS)}" for _ in range(1 + failover)]
    with contextlib.ExitStack() as stack:
        if failover:
            storage = ["--etcd", ",".join(stack.enter_context(etcd()))]
        else:
            storage = ["--state", stack.enter_context(tempfile.TemporaryDirectory())]

        def serve(address: str) -> subprocess.Popen[str]:
            daemon = stack.enter_context(
                started(MUSTER, "serve", "--listen", address, *storage)
            )
            address_of(daemon)
            return daemon

        leader, *_ = map(serve, addresses)
        count = min(links, WAVE)
        loads = [
            stack.enter_context(started(
                OUTAGE, "pause", links, first, count,
                MUSTER_COORDINATOR=",".join(addresses),
            ))
            for first in range(0, links, count)
        ]  # fmt: skip
        assert all(address_of(load) == "ready" for load in loads)
        for load in loads[2:]:
            load.send_signal(signal.SIGSTOP)
        killed_at = time.monotonic()
        leader.kill()
        leader.wait()
        if not failover:
            serve(addresses[0])
        prompt(loads)
        for i, load in enumerate(loads):
            assert address_of(load) == "written"
            for waiting in loads[i + 2 : i + 3]:
                waiting.send_signal(signal.SIGCONT)
        took = time.monotonic() - killed_at
        time.sleep(12)  # By then the coordinator has begun to judge again.
        prompt(loads)
        assert not any(load.wait(300) for load in loads), "a worker saw an error"
        return {"pause": took}


def pause() -> None:
    header("Links", "Pause after a restart, s", "after a failover, s")
    for links in (64, 4096):
        times = medians(
            *(functools.partial(interrupt, links, way) for way in (False, True))
        )
        row(f"{links:,}", *(each["pause"] for each in times))


def writes() -> None:
    def on_etcd(*flags: str) -> Figures:
        with etcd() as members:
            return against([*flags, "--etcd", ",".join(members)], OUTAGE, "write", 64)

    def directly() -> Figures:
        with etcd() as members:
            return run(OUTAGE, "put", 64, members[0])

    ways = {
        "directly to etcd, no TLS": directly,
        "no journal, no TLS": lambda: against(BARE, OUTAGE, "write", 64),
        "no journal, TLS": lambda: against(["--state=none"], OUTAGE, "write", 64),
        "SQLite, no TLS": lambda: against(["--insecure"], OUTAGE, "write", 64),
        "SQLite, TLS": lambda: against([], OUTAGE, "write", 64),
        "etcd, no TLS": lambda: on_etcd("--insecure"),
        "etcd, TLS": on_etcd,
    }
    rates = [figures["writes"] for figures in medians(*ways.values())]
    header("64 clients", "Writes a second", "Against etcd")
    for name, rate in zip(ways, rates, strict=True):
        row(name, rate, rate / rates[0])
