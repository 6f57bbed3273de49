"""PyTorch's side of the benchmarks. Each mode prints "NAME VALUE" lines."""

import ctypes
import itertools
import os
import pathlib
import signal
import statistics
import sys
import time

import torch
import torch.distributed as dist
from harness import print_medians


def serve() -> None:
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    print(f"listening on 127.0.0.1:{store.port}", flush=True)
    signal.pause()


def add(address: str) -> None:
    store = dist.TCPStore("127.0.0.1", int(address.split(":")[1]))
    count = 50_000
    start = time.monotonic()
    for _ in range(count):
        store.add("n", 1)
    print("tcpstore", count / (time.monotonic() - start))


def calls(address: str = "") -> None:
    """Times stock calls, on that server or on the launcher's."""
    port = int(address.split(":")[1] if address else os.environ["MASTER_PORT"])
    store = dist.TCPStore("127.0.0.1", port)
    store.set("key", "v" * 64)
    names = (f"barrier {i}" for i in itertools.count())
    print_medians(
        get=lambda: store.get("key"),
        add=lambda: store.add("n", 1),
        set_and_check=lambda: (store.set("other", "v"), store.check(["other"])),
        compare_set=lambda: store.compare_set("other", "v", "v"),
        wait=lambda: store.wait(["key"]),
        multi_get=lambda: store.multi_get(["key", "other"]),
        barrier=lambda: store.barrier(next(names), 1),
    )


def groups(server_pid: str) -> None:
    """Prints the server's CPU time, once all ranks have said that they are ready."""
    print("ready", flush=True)
    while not pathlib.Path(os.environ["GO"]).exists():
        time.sleep(0.05)
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(int(server_pid), ctypes.byref(clock))
    start = time.clock_gettime(clock.value)
    dist.init_process_group("gloo")
    for _ in range(100):
        group = dist.new_group()
        dist.barrier(group)
        dist.destroy_process_group(group)
    dist.barrier()
    if dist.get_rank() == 0:
        print("cpu_ms", (time.clock_gettime(clock.value) - start) * 1e3, flush=True)
    dist.destroy_process_group()


def all_reduce() -> None:
    dist.init_process_group("gloo")
    data = torch.zeros(2)
    times = []
    for _ in range(1000):
        start = time.monotonic()
        dist.all_reduce(data)
        times.append(time.monotonic() - start)
    if dist.get_rank() == 0:
        print("pytorch", statistics.median(times) * 1e6)
    dist.destroy_process_group()


def recover(folder: str) -> None:
    """Like examples/train.cc: rank 2 is killed once, amid small all-reduces."""
    killed = pathlib.Path(folder, "killed")
    restarted = killed.exists()
    dist.init_process_group("gloo")
    data = torch.zeros(65, dtype=torch.float64)
    for step in range(20):
        if dist.get_rank() == 2 and step == 10 and not restarted:
            killed.write_text(str(time.monotonic()))
            os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(data)
        if dist.get_rank() == 0 and step == 0 and restarted:
            elapsed = time.monotonic() - float(killed.read_text())
            print("recovered:", elapsed * 1e3, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
