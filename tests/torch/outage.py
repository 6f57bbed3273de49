"""Uses the store, new groups and collectives until the file argv[1] exists."""

import itertools
import pathlib
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
rank, size = dist.get_rank(), dist.get_world_size()
for turn in itertools.count(1):
    store.append(f"log {rank}", "x")
    assert (turn - 1) * size < store.add("count", 1) <= turn * size
    assert len(store.get(f"log {rank}")) == turn
    group = dist.new_group()
    stop = torch.tensor([float(pathlib.Path(sys.argv[1]).exists())])
    dist.all_reduce(stop, group=group)
    dist.barrier()
    dist.destroy_process_group(group)
    if stop.item():
        break
    if rank == 0:
        print(f"turn {turn}", flush=True)
dist.destroy_process_group()
