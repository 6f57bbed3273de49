"""Times muster beside its peers, turn about, and prints Markdown tables."""

import contextlib
import os
import pathlib
import select
import sys
import tempfile
import time
from collections.abc import Callable

import launchers
import outages
import scale
from harness import (
    MUSTER,
    PEER,
    SERVE,
    TORCHRUN,
    Figures,
    address_of,
    against,
    header,
    medians,
    parse,
    row,
    run,
    started,
)

CLIENTS = "bazel-bin/bench/clients"
TRAIN = "bazel-bin/examples/train"

STANDALONE = [*TORCHRUN, "--standalone"]


def add() -> None:
    with started(sys.executable, PEER, "serve") as server:
        address = address_of(server)
        ours, peer = medians(
            lambda: against(["--state=none"], CLIENTS, "add", 500_000),
            lambda: run(sys.executable, PEER, "add", address),
        )
    header("One client's `add`", "Calls a second", "Against TCPStore")
    for name, rate in (ours | peer).items():
        row(name, rate, rate / peer["tcpstore"])


def memory() -> None:
    header("Short jobs so far", "Daemon's resident memory, MiB")
    with started(*SERVE) as server:
        address = address_of(server)
        for total, count in ((1000, 1000), (10_000, 9000)):
            run(CLIENTS, "jobs", count, MUSTER_COORDINATOR=address)
            time.sleep(6)  # The daemon returns free memory every five seconds.
            pages = pathlib.Path(f"/proc/{server.pid}/statm").read_text().split()[1]
            row(total, int(pages) * os.sysconf("SC_PAGE_SIZE") / 2**20)


def collectives() -> None:
    program = "bazel-bin/bench/collectives"
    with started(*SERVE) as server:
        address = address_of(server)
        gloo, mpi, peer = medians(
            lambda: run(MUSTER, "run", "-n", 2, program, "gloo", tempfile.mkdtemp()),
            lambda: run(
                "mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 2,
                "--mca", "pml", "ob1", "--mca", "btl", "self,vader", program, "mpi",
                MUSTER_COORDINATOR=address,
            ),
            lambda: run(*STANDALONE, "--nproc-per-node", 2, PEER, "all_reduce"),
        )  # fmt: skip
    header("Bytes", "Gloo, µs", "direct", "Ratio", "MPI, µs", "direct", "Ratio")
    for size in [name[7:] for name in gloo if name.startswith("muster_")]:
        cells = []
        for side in (gloo, mpi):
            ours, direct = side[f"muster_{size}"], side[f"direct_{size}"]
            cells += [ours, direct, ours / direct]
        row(f"{int(size):,}", *cells)
    header("8 bytes on Gloo, µs", "PyTorch", "Ratio")
    row(gloo["muster_8"], peer["pytorch"], gloo["muster_8"] / peer["pytorch"])


def table() -> None:
    (times,) = medians(lambda: run("bazel-bin/bench/table"))
    header("Look-up, ns", "Backend table", "`std::shared_mutex`")
    row("no writer", times["muster"], times["mutex"])
    row("a writer that never rests", times["muster_writer"], times["mutex_writer"])


def recover_directly(*flags: str) -> Figures:
    with contextlib.ExitStack() as stack:
        address = address_of(stack.enter_context(started(*SERVE)))
        command = [TRAIN, "--spares=1", "--kill-rank=2", *flags]
        workers = [
            stack.enter_context(
                started(*command, MUSTER_COORDINATOR=address, WORLD_SIZE="8")
            )
            for _ in range(9)
        ]
        outputs = [worker.stdout for worker in workers if worker.stdout]
        while True:
            for output in select.select(outputs, [], [], 60)[0] or sys.exit("no end"):
                figures = parse(os.read(output.fileno(), 4096).decode())
                if "recovered" in figures:
                    return figures


def recovery() -> None:
    launch = [MUSTER, "run", "--on-failure=replace"]
    train = [TRAIN, "--kill-rank=2"]
    ways: dict[str, Callable[[], Figures]] = {
        "torchrun, restarting all": lambda: run(
            *STANDALONE, "--nproc-per-node=8", "--max-restarts=1",
            "--monitor-interval=0.01", PEER, "recover", tempfile.mkdtemp(),
            TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        ),
        "`muster run`, restarting one": lambda: run(*launch, "-n", 8, *train),
        "`muster run`, a spare": lambda: run(*launch, "-n", 9, "--spares=1", *train),
        "directly connected, a spare": recover_directly,
        "the same, silent instead of killed": lambda: recover_directly("--freeze"),
    }  # fmt: skip
    times = [figures["recovered"] for figures in medians(*ways.values())]
    header("8 Gloo ranks", "From the fault to a good all-reduce, ms", "Times faster")
    for name, took in zip(ways, times, strict=True):
        row(name, took, times[0] / took)


def main() -> None:
    every: tuple[Callable[[], None], ...] = (
        add,
        memory,
        collectives,
        table,
        recovery,
    )
    every += (
        launchers.start,
        launchers.hosts,
        launchers.plug_in,
        outages.pause,
        outages.writes,
    )
    every += (
        scale.ranks,
        scale.direct,
        scale.calls,
        scale.stock,
        scale.huge,
        scale.core,
        scale.cores,
        scale.wide,
    )
    benchmarks = {benchmark.__name__: benchmark for benchmark in every}
    if unknown := set(sys.argv[1:]) - set(benchmarks):
        sys.exit(f"no benchmark {', '.join(unknown)}; use: {' '.join(benchmarks)}")
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch
        os.environ["MUSTER_CREDENTIAL"] = f"{scratch}/credential.pem"
        os.environ["XDG_STATE_HOME"] = scratch
        os.environ["OMP_NUM_THREADS"] = "1"
        run(MUSTER, "credential", "new")
        for name in sys.argv[1:] or benchmarks:
            benchmarks[name]()


if __name__ == "__main__":
    main()
