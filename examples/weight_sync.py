"""A trainer sends its weights to the inference workers of another job.

Each process stays in its own job, and the senders and receivers also join a third.
With `muster serve` running and MUSTER_COORDINATOR=localhost:

    muster run --job train -n 2 examples/weight_sync.py train &
    muster run --job serve -n 2 examples/weight_sync.py serve
"""

import sys

import muster
import numpy as np

RECEIVERS = 2
VERSIONS = 3


def train(world: muster.Group, coordinator: str | None = None) -> None:
    weights = np.zeros(1_000_000, np.float32)
    comm = muster.Communicator(world)
    if world.rank == 0:
        side = muster.join(coordinator, "weights", size=1 + RECEIVERS, rank=0)
        link = muster.Communicator(side.world)
    for version in range(1, VERSIONS + 1):
        gradients = np.ones_like(weights)
        comm.all_reduce(gradients, "average")
        weights += gradients
        if world.rank == 0:
            link.broadcast_object_list([{"version": version}])
            link.broadcast(weights)
    if world.rank == 0:
        link.close()
        side.leave()


def serve(world: muster.Group, coordinator: str | None = None) -> list[str]:
    weights = np.zeros(1_000_000, np.float32)
    lines: list[str] = []
    with muster.join(coordinator, "weights", rank=1 + world.rank) as side:
        link = muster.Communicator(side.world)
        while len(lines) < VERSIONS:
            try:
                (header,) = link.broadcast_object_list(None)
                link.broadcast(weights)
            except muster.MemberLost:
                # Only the side job has failed. It forms again with the next trainer.
                link = muster.Communicator(side.rejoin())
                continue
            lines.append(f"version {header['version']} has mean {weights.mean()}")
        link.close()
    return lines


if __name__ == "__main__":
    with muster.join() as worker:
        if sys.argv[1] == "train":
            train(worker.world)
        else:
            print(*serve(worker.world), sep="\n")
