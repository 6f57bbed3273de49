"""weight_sync.py as Ray actors. With `muster serve` running:

python examples/weight_sync_ray.py localhost:29450
"""

import pathlib
import sys

import muster
import ray
import weight_sync


class Actor:
    def __init__(self, coordinator: str, job: str, size: int) -> None:
        self._coordinator = coordinator
        self._worker = muster.join(coordinator, job, size)

    def train(self) -> None:
        with self._worker:
            weight_sync.train(self._worker.world, self._coordinator)

    def serve(self) -> list[str]:
        with self._worker:
            return weight_sync.serve(self._worker.world, self._coordinator)


if __name__ == "__main__":
    ray.init(runtime_env={"working_dir": str(pathlib.Path(__file__).parent)})
    actor = ray.remote(num_cpus=0)(Actor)
    size = weight_sync.RECEIVERS
    trainers = [actor.remote(sys.argv[1], "train", 2) for _ in range(2)]
    servers = [actor.remote(sys.argv[1], "serve", size) for _ in range(size)]
    training = [each.train.remote() for each in trainers]
    print(*ray.get([each.serve.remote() for each in servers]), sep="\n")
    ray.get(training)
