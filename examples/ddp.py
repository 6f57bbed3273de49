"""A DistributedDataParallel job that survives a death, with no survivor restarted.

muster run --nproc-per-node 4 --on-failure=replace --max-restarts 1 \\
    examples/ddp.py --kill-rank 2
"""

import argparse
import os
import signal

import muster
import muster.torch
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS = 60


def train(worker: muster.Worker, model: torch.nn.Module, kill_rank: int | None) -> None:
    world, place = worker.world, worker.placement
    # Survivors have the weights of the last committed step, and a newcomer needs them.
    source = next((r for r in range(world.size) if r not in place.newcomers), 0)
    for parameter in model.parameters():
        dist.broadcast(parameter.data, source)
    wrapped = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range((place.committed_step or 0) + 1, STEPS + 1):
        if step == STEPS // 2 and world.rank == kill_rank and world.generation == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        data = torch.Generator().manual_seed(step * world.size + world.rank)
        inputs = torch.randn(32, 8, generator=data)
        loss = torch.nn.functional.mse_loss(wrapped(inputs), inputs.sum(1, True))
        optimizer.zero_grad()
        loss.backward()
        # Either all apply the step or none does, whoever dies meanwhile.
        worker.step(step)
        optimizer.step()
    if world.rank == 0:
        total = sum(parameter.sum().item() for parameter in model.parameters())
        print(f"done in generation {world.generation}; the weights sum to {total:.6f}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kill-rank", type=int)
    kill_rank = parser.parse_args().kill_rank
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1)
    with muster.join() as worker:
        muster.torch.init_process_group(worker, "gloo")
        while True:
            try:
                train(worker, model, kill_rank)
                break
            except RuntimeError as error:
                muster.torch.reform(worker, error)
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
