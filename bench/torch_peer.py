"""PyTorch's side of the benchmarks. Each mode prints "NAME VALUE" lines."""

import os
import pathlib
import signal
import statistics
import sys
import time

import torch
import torch.distributed as dist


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
