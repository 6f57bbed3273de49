"""Counts steps from a checkpoint. It ends only once it has been restarted."""

import itertools
import os
import pathlib
import sys

import torch
import torch.distributed as dist

checkpoint = pathlib.Path(sys.argv[1], "step")
dist.init_process_group("gloo")
first = torch.load(checkpoint) if checkpoint.exists() else 0
size = dist.get_world_size()
for step in itertools.count(first):
    total = torch.ones(1)
    dist.all_reduce(total)
    assert total.item() == size
    if step == 5:
        if dist.get_rank() == 0:
            torch.save(step + 1, checkpoint)
        dist.barrier()
        print("saved")
    if first > 0 and step == 10:
        break
dist.destroy_process_group()
restarts = os.environ["TORCHELASTIC_RESTART_COUNT"]
print(f"resumed at step {first} with {size} ranks after {restarts} restart")
