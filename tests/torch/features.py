"""An ordinary PyTorch program, which knows nothing of muster."""

import datetime
import os
import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType


def train(rank, device):
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 4, device=device)).square().mean().backward()
        optimizer.step()
    weights = [None] * dist.get_world_size()
    dist.all_gather_object(weights, model.module.weight.tolist())
    assert all(each == weights[0] for each in weights), weights
    return model.module


def use_groups(rank, size):
    ends = dist.new_group([0, size - 1])
    if rank in (0, size - 1):
        total = torch.tensor([rank + 1])
        dist.all_reduce(total, group=ends)
        assert total.item() == size + 1
    names = [{"from": rank}]
    dist.broadcast_object_list(names, src=size - 1)
    assert names == [{"from": size - 1}]
    dist.monitored_barrier(timeout=datetime.timedelta(seconds=60))


def save_and_load(model, folder):
    dcp.async_save(
        model.state_dict(),
        checkpoint_id=folder,
        async_checkpointer_type=AsyncCheckpointerType.PROCESS,
    ).result()
    dist.barrier()
    loaded = torch.nn.Linear(4, 1).state_dict()
    dcp.load(loaded, checkpoint_id=folder)
    assert torch.equal(loaded["weight"], model.weight)


def use_own_store(rank, size):
    port = int(os.environ["MASTER_PORT"]) + 1
    store = dist.TCPStore(os.environ["MASTER_ADDR"], port, size, rank == 0)
    store.set(str(rank), "here")
    assert store.get(str((rank + 1) % size)) == b"here"
    dist.barrier()


def main(mode, folder):
    dist.init_process_group("nccl" if mode == "nccl" else "gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    model = train(rank, "cuda" if mode == "nccl" else "cpu")
    if mode != "nccl":
        use_groups(rank, size)
    # These two hand MASTER_ADDR to other hosts.
    if mode == "all":
        save_and_load(model, folder)
        use_own_store(rank, size)
    dist.destroy_process_group()
    print(f"rank {rank} of {size} is done")


if __name__ == "__main__":
    if sys.argv[1] == "nccl":
        os.environ["NCCL_HOSTID"] = os.environ["RANK"]
    main(*sys.argv[1:])
