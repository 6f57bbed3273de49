"""Rendezvous beside TCPStore, JAX and torchft, and how it grows."""

import contextlib
import functools
import os
import pathlib
import socket
import ssl
import subprocess
import sys
import tempfile
import time

from harness import (
    BARE,
    MUSTER,
    PEER,
    PID,
    SERVE,
    Figures,
    address_of,
    against,
    header,
    medians,
    parse,
    row,
    run,
    started,
)  # fmt: skip

RANKS = "bazel-bin/bench/ranks"
SWARM = "bazel-bin/bench/swarm"
WIDE = "bazel-bin/bench/wide"
PYTHON_RANKS = [sys.executable, "bench/python_ranks.py"]
BUILT = pathlib.Path(os.environ["BENCH_BUILT"])
WORKS = {
    "start": "start-up",
    "barrier": "barrier",
    "gather": "all-gather of 64 B",
    "broadcast": "broadcast of 1 MiB",
}
SIZES = [int(size) for size in os.environ.get("SIZES", "128 1024 8192").split()]


def on_tcpstore(*words: object) -> Figures:
    with started(sys.executable, PEER, "serve") as server:
        port = address_of(server).split(":")[1]
        return run(
            BUILT / "tcpstore_ranks",
            port,
            *(server.pid if w is PID else w for w in words),
        )


def plot(results: dict[int, list[Figures]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.2), layout="constrained")
    rows = {"cpu_us": "Coordinator CPU a rank, µs", "ms": "Wall time, ms"}
    for (unit, label), panels in zip(
        rows.items(), figure.subplots(2, 4, sharex=True), strict=True
    ):
        panels[0].set_ylabel(label)
        for (work, title), panel in zip(WORKS.items(), panels, strict=True):
            for side, name in enumerate(
                ("muster", "TCPStore", "muster, TLS and journal")
            ):
                costs = [sides[side][f"{work}_{unit}"] for sides in results.values()]
                panel.loglog(
                    list(results), costs, "o:" if side == 2 else "o-", label=name
                )
            panel.set(title=title) if unit == "cpu_us" else panel.set(xlabel="Ranks")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3
    )
    figure.savefig(BUILT / "cost.png", dpi=90)


def ranks() -> None:
    def on_muster(flags: list[str], size: int) -> Figures:
        # With more threads than this on a few cores, a host can wait for its turn
        # so long that it dials again, or is taken for dead.
        slower = max(1, size // 1024)
        timeouts = [
            f"--heartbeat={slower}s",
            f"--reopen-timeout={2 * slower}s",
            f"--silence-timeout={10 * slower}s",
        ]
        return against(flags + timeouts, RANKS, PID, size, 8)

    results = {
        size: medians(
            functools.partial(on_muster, BARE, size),
            functools.partial(on_tcpstore, PID, size),
            functools.partial(on_muster, [], size),
        )
        for size in SIZES
    }
    header(
        "Ranks", "Work", "CPU a rank, µs", "TCPStore", "Ratio", "On defaults",
        "Wall, ms", "TCPStore", "Ratio", "On defaults",
    )  # fmt: skip
    for size, sides in results.items():
        for work, title in WORKS.items():
            cells = []
            for unit in ("cpu_us", "ms"):
                ours, peer, defaults = (side[f"{work}_{unit}"] for side in sides)
                cells += [ours, peer, ours / peer, defaults]
            row(f"{size:,}", title, *cells)
    header("Ranks", "Telling all of a death, ms", "One barrier", "All-gather as a list")
    for size, (bare, *_) in results.items():
        row(f"{size:,}", bare["death_ms"], bare["lone_barrier_ms"], bare["list_ms"])
    plot(results)


def direct() -> None:
    def peer(name: str, size: int) -> Figures:
        with started(*PYTHON_RANKS, f"{name}_serve", size, "127.0.0.1:21000") as server:
            return run(*PYTHON_RANKS, f"{name}_ranks", size, address_of(server))

    header(
        "Python clients with no relay",
        "muster, ms",
        "Peer",
        "Times faster",
        "On defaults",
    )
    for title, name, size, figure in (
        ("barrier of 1,024, against JAX", "jax", 1024, "barrier_ms"),
        ("quorum of 256, against torchft", "torchft", 256, "start_ms"),
    ):
        command = [*PYTHON_RANKS, "muster_ranks", size]
        ours, theirs, defaults = medians(
            functools.partial(against, BARE, *command),
            functools.partial(peer, name, size),
            functools.partial(against, [], *command),
        )
        row(
            title,
            ours[figure],
            theirs[figure],
            theirs[figure] / ours[figure],
            defaults[figure],
        )


def calls() -> None:
    def stock_server() -> Figures:
        with started(sys.executable, PEER, "serve") as server:
            return run(sys.executable, PEER, "calls", address_of(server))

    ours, peer, python, python_peer, listener = medians(
        lambda: run(MUSTER, "run", RANKS),
        on_tcpstore,
        lambda: run(MUSTER, "run", "--no-python", *PYTHON_RANKS, "muster_calls"),
        stock_server,
        lambda: run(MUSTER, "run", "--no-python", sys.executable, PEER, "calls"),
    )
    header("One call on one host", "muster, µs", "TCPStore", "Times faster")
    for way, own, theirs in (
        ("from C++", ours, peer),
        ("from Python", python, python_peer),
        ("by a stock client", listener, python_peer),
    ):
        for name, took in own.items():
            row(f"`{name}` {way}", took, theirs[name], theirs[name] / took)


def make_groups(ours: bool) -> Figures:
    with contextlib.ExitStack() as stack:
        go = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory()), "go")
        server = stack.enter_context(
            started(*([*SERVE, *BARE] if ours else [sys.executable, PEER, "serve"]))
        )
        address = address_of(server)
        work = [sys.executable, PEER, "groups", server.pid]
        launch = [
            MUSTER,
            "run",
            "--insecure",
            "--coordinator",
            address,
            "--job=groups",
            "--store=local",
        ]
        hosts = [
            stack.enter_context(
                started(
                    *launch, "--nnodes=2", "-n", 8, "--no-python", *work, GO=str(go)
                )
            )
            for _ in range(2 if ours else 0)
        ]
        workers = [
            stack.enter_context(started(
                *work, GO=str(go), RANK=str(rank), WORLD_SIZE="16",
                MASTER_ADDR="127.0.0.1", MASTER_PORT=address.split(":")[1],
                TORCHELASTIC_USE_AGENT_STORE="True",
            ))
            for rank in range(0 if ours else 16)
        ]  # fmt: skip
        for each in hosts * 8 + workers:
            assert address_of(each) == "ready"
        go.touch()
        return parse(
            "".join(each.communicate(timeout=600)[0] for each in hosts + workers)
        )


def stock() -> None:
    ours, peer = medians(lambda: make_groups(True), lambda: make_groups(False))
    header("16 stock ranks, 101 groups", "`--store=local`", "PyTorch's server", "Ratio")
    row(
        "coordinator's CPU, ms",
        ours["cpu_ms"],
        peer["cpu_ms"],
        ours["cpu_ms"] / peer["cpu_ms"],
    )


def growth(title: str, small: Figures, large: Figures, sizes: tuple[int, int]) -> None:
    header(title, *(f"{size:,}" for size in sizes), "Ratio")
    for phase in ("join", "barrier", "death", "reform", "status"):
        first, second = small[f"{phase}_cpu_us"], large[f"{phase}_cpu_us"]
        row(f"{phase}, CPU a rank, µs", first, second, second / first)
    each = [
        side["peak_mib"] * 1024 / size
        for side, size in zip((small, large), sizes, strict=True)
    ]
    row("peak memory, MiB", small["peak_mib"], large["peak_mib"], "")
    row("the same a rank, KiB", *each, each[1] / each[0])


def huge() -> None:
    (small,) = medians(lambda: against(BARE, SWARM, 8192, PID, 0))
    large = against(BARE, SWARM, 131_072, PID, os.environ.get("IDLE", "300"))
    growth("Ranks, on a stream for each 8", small, large, (8192, 131_072))
    idle = large["idle_cpu_us"]
    row("heartbeats alone, share of a core", "", idle * 131_072 / 1e6, "")
    for phase in ("join", "barrier", "death", "reform"):
        first, second = (
            side[f"{phase}_cpu_us"] - idle * side[f"{phase}_ms"] / 1e3
            for side in (small, large)
        )
        row(f"{phase} less heartbeats, µs", first, second, second / first)
        row(f"{phase}, wall, ms", small[f"{phase}_ms"], large[f"{phase}_ms"], "")


def core() -> None:
    small, large = medians(lambda: run(SWARM, 8192), lambda: run(SWARM, 1 << 20))
    growth("Ranks, in the core alone", small, large, (8192, 1 << 20))


def greet(cores: str) -> Figures:
    """Times the daemon's first answer to 4,000 copies of one TLS greeting.

    Real clients would take as much CPU as the daemon, and hide its second core.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    hello = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(
            ssl.MemoryBIO(), hello, server_hostname="muster"
        ).do_handshake()
    greeting = hello.read()
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(
            started("taskset", "-c", cores, *SERVE, "--state=none")
        )
        host, port = address_of(server).split(":")
        began = time.monotonic()
        links = []
        for _ in range(4000):
            links.append(
                stack.enter_context(socket.create_connection((host, int(port))))
            )
            links[-1].sendall(greeting)
        assert all(link.recv(1) == b"\x16" for link in links), "a handshake was refused"
        return {"rate": len(links) / (time.monotonic() - began)}


def cores() -> None:
    one, two = medians(lambda: greet("0"), lambda: greet("0,1"))
    header("TLS greetings answered", "Daemon on one core", "on two", "Times faster")
    row("a second", one["rate"], two["rate"], two["rate"] / one["rate"])


def replay(keys: int) -> Figures:
    with tempfile.TemporaryDirectory() as state:
        with started(*SERVE, "--state", state) as server:
            run(WIDE, "fill", keys, MUSTER_COORDINATOR=address_of(server))
        began = time.monotonic()
        with started(*SERVE, "--state", state) as server:
            status = [MUSTER, "status", "wide", "--coordinator", address_of(server)]
            subprocess.run(status, check=True, capture_output=True)
            return {"us": (time.monotonic() - began) * 1e6 / keys}


def wide() -> None:
    def compare(title: str, count: int, small: float, large: float) -> None:
        row(title, f"{count:,}", small, large, large / small)

    header("On defaults", "N", "µs each at N", "at 10 N", "Ratio")
    counts = {
        "keys": 100_000,
        "queue": 50_000,
        "watch": 50_000,
        "timeouts": 10_000,
        "groups": 3000,
        "jobs": 100,
        "mebibytes": 6,
    }
    for name, count in counts.items():
        sides = medians(
            *(
                functools.partial(against, [], WIDE, name, n)
                for n in (count, 10 * count)
            )
        )
        compare(name, count, *(side["us"] for side in sides))
    sides = medians(lambda: replay(100_000), lambda: replay(1_000_000))
    compare("keys read back after a restart", 100_000, *(side["us"] for side in sides))
    sides = medians(
        *(functools.partial(against, [], RANKS, PID, n, 7) for n in (101, 1010))
    )
    compare(
        "a rank's barrier, 7 to a host",
        101,
        sides[0]["barrier_ms"] / 0.101,
        sides[1]["barrier_ms"] / 1.01,
    )
    sides = medians(
        *(
            functools.partial(against, [], *PYTHON_RANKS, "muster_wide", n)
            for n in (10_000, 100_000)
        )
    )
    for name in sides[0]:
        compare(f"`{name}` from Python", 10_000, *(side[name] for side in sides))
