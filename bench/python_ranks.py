"""Python clients with a thread for each rank. Each mode prints "NAME VALUE" lines."""

import datetime
import importlib.util
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

from harness import print_medians

ROUNDS = 10
MINUTES = datetime.timedelta(minutes=2)


def time_ranks(
    size: int, start: Callable[[int], Callable[[int], object] | None]
) -> None:
    """Times `start` on all ranks, and then rounds of the function that it returns."""
    marks: list[float] = []
    phase = threading.Barrier(size, lambda: marks.append(time.monotonic()))

    def rank(number: int) -> None:
        phase.wait()
        barrier = start(number)
        phase.wait()
        for turn in range(ROUNDS if barrier else 0):
            assert barrier is not None
            barrier(turn)
        phase.wait()

    with ThreadPoolExecutor(size) as pool:
        list(pool.map(rank, range(size)))
    print("start_ms", (marks[1] - marks[0]) * 1e3)
    print("barrier_ms", (marks[2] - marks[1]) * 1e3 / ROUNDS, flush=True)


def muster_ranks(size: str) -> None:
    import muster

    def start(_: int) -> Callable[[int], object]:
        world = muster.join(job="ranks", size=int(size)).world
        return lambda _: world.barrier()

    time_ranks(int(size), start)


def muster_calls() -> None:
    import muster

    store = muster.join().store
    store.set("key", "v" * 64)
    print_medians(get=lambda: store.get("key"), add=lambda: store.add("n", 1))


def muster_wide(count: str) -> None:
    """The time for each of `count` keys, objects and array elements."""
    import muster
    import numpy as np

    worker = muster.join(job="wide", size=1)
    keys = [f"key/{i}" for i in range(int(count))]
    array = np.ones(100 * len(keys))
    comm = muster.Communicator(worker.world)
    works: dict[str, Callable[[], object]] = {
        "set_async": lambda: [
            each.result() for each in [worker.store.set_async(k, "v") for k in keys]
        ],
        "multi_get": lambda: worker.store.multi_get(worker.store.keys()),
        "broadcast_object": lambda: worker.world.broadcast_object(keys),
        "all_gather": lambda: comm.all_gather(array, np.empty_like(array)),
    }
    for name, work in works.items():
        start = time.monotonic()
        work()
        print(name, (time.monotonic() - start) * 1e6 / len(keys))


def jax_serve(size: str, address: str) -> None:
    from jaxlib import _jax

    _service = _jax.get_distributed_runtime_service(address, int(size))
    print("listening on", address, flush=True)
    signal.pause()


def jax_ranks(size: str, address: str) -> None:
    from jaxlib import _jax

    def start(rank: int) -> Callable[[int], object]:
        client = _jax.get_distributed_runtime_client(
            address, rank, shutdown_on_destruction=False
        )
        client.connect()
        return lambda turn: client.wait_at_barrier(f"barrier {turn}", 120_000)

    time_ranks(int(size), start)


def lighthouse() -> ModuleType:
    """Loads torchft's Rust module alone, as the rest fails on a new OpenTelemetry."""
    spec = importlib.util.find_spec("torchft")
    assert spec is not None
    sys.modules["torchft"] = importlib.util.module_from_spec(spec)
    return importlib.import_module("torchft._torchft")


def torchft_serve(size: str, address: str) -> None:
    _server = lighthouse().LighthouseServer(address, int(size))
    print("listening on", address, flush=True)
    signal.pause()


def torchft_ranks(size: str, address: str) -> None:
    client = lighthouse().LighthouseClient

    def start(rank: int) -> None:
        quorum = client(f"http://{address}", MINUTES).quorum(str(rank), MINUTES)
        assert len(quorum.participants) == int(size)

    time_ranks(int(size), start)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
