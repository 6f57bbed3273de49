"""PyTorch process groups on a muster job, which can outlive a member.

worker = muster.join()
muster.torch.init_process_group(worker)
while True:
    try:
        train()
        break
    except RuntimeError as error:
        muster.torch.reform(worker, error)
"""

import atexit
import contextlib
import datetime
import gc
import os
import threading
import traceback
import urllib.parse
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

import muster
from muster import _core, _gloo

# Longer than a coordinator takes, by default, over a closed connection.
_VERDICT_SECONDS = 5.0


class _Bridge:
    """A stock TCPStore client onto a group's store."""

    def __init__(self, group: muster.Group, timeout: datetime.timedelta) -> None:
        self.group = group
        self._listener = _core.serve_here(group)
        self.store = dist.TCPStore(
            self._listener.host, self._listener.port, timeout=timeout
        )

    def flush(self) -> None:
        """Waits for the client's writes, which are not acknowledged."""
        if self.group.error is None:
            with contextlib.suppress(dist.DistError):
                self.store.check(["flush"])


# PyTorch holds only the client. By URL, or by "" for `init_process_group` below.
_bridges: dict[str, _Bridge] = {}
_workers: dict[str, muster.Worker] = {}
_arguments: dict[str, Any] = {}
# Held while the default group of a failed generation is broken or replaced.
_breaking = threading.Lock()
_pid = os.getpid()


@atexit.register
def _flush_all() -> None:
    if os.getpid() == _pid:
        for bridge in _bridges.values():
            bridge.flush()


def _parse(url: str) -> dict[str, Any]:
    parts = urllib.parse.urlsplit(url)
    options: dict[str, Any] = {
        "coordinator": parts.netloc,
        "job": urllib.parse.unquote(parts.path.strip("/")),
    }
    for key, text in urllib.parse.parse_qsl(parts.query):
        if (
            key not in ("size", "world_size", "rank")
            or not text.removeprefix("-").isdecimal()
        ):
            raise muster.InvalidArgument(
                f"{url!r} has {key}={text}; it takes only size=N and rank=N"
            )
        name, number = key.removeprefix("world_"), int(text)
        if number != -1 and options.setdefault(name, number) != number:
            raise muster.InvalidArgument(
                f"the URL gives size {options[name]}, but world_size is {number}"
            )
    return options


def rendezvous(
    url: str, timeout: datetime.timedelta = datetime.timedelta(minutes=30)
) -> Iterator[tuple[dist.Store, int, int]]:
    """What PyTorch calls for `init_method="muster://HOST:PORT/JOB?size=N"`."""
    if worker := _workers.get(url):
        # A second process group starts with an empty store.
        _bridges[url].flush()
        try:
            group = worker.world.split(0) or worker.world
        except muster.MemberLost:
            group = worker.rejoin()
    else:
        worker = _workers[url] = muster.join(**_parse(url), timeout=timeout)
        group = worker.world
    _bridges[url] = _Bridge(group, timeout)
    yield _bridges[url].store, group.rank, group.size


def _break(generation: int) -> None:
    """Ends the collectives that wait on a generation which has failed."""
    with _breaking:
        if "" not in _bridges or _bridges[""].group.generation != generation:
            return
        _gloo.disconnect()
        if dist.is_initialized() and "nccl" in str(dist.get_backend()):
            dist.distributed_c10d._abort_process_group()


def _replace_group(worker: muster.Worker, rejoin: bool) -> muster.Group:
    while True:
        if old := _bridges.get(""):
            old.flush()
            if old.group.error is not None:
                _break(old.group.generation)
        with _breaking:
            _bridges.pop("", None)
            if dist.is_initialized():
                dist.destroy_process_group()
        # An old DistributedDataParallel keeps hooks on the parameters while it lives.
        gc.collect()
        world = worker.rejoin() if rejoin else worker.world
        rejoin = True
        try:
            _start_group(world)
        except RuntimeError:
            if not _has_failed(world):
                raise
        else:
            return world


def _start_group(world: muster.Group) -> None:
    timeout = _arguments.get("timeout") or datetime.timedelta(minutes=30)
    bridge = _bridges[""] = _Bridge(world.split(0) or world, timeout)
    world.on_failure(lambda _: _break(world.generation))
    # PyTorch counts a group whose creation failed, and ranks must count alike.
    dist.distributed_c10d._world.group_count = 0
    dist.init_process_group(
        store=bridge.store, rank=world.rank, world_size=world.size, **_arguments
    )


def _has_failed(world: muster.Group) -> bool:
    failed = threading.Event()
    world.on_failure(lambda _: failed.set())
    return failed.wait(_VERDICT_SECONDS) and isinstance(world.error, muster.MemberLost)


def init_process_group(
    worker: muster.Worker, backend: str | None = None, **arguments: Any
) -> muster.Group:
    """Collective. Makes the worker's world PyTorch's default process group.

    From then on, a member's death ends the collectives of every Gloo or NCCL
    process group in this process with a RuntimeError.

    Args:
        worker: From `muster.join`.
        backend: As for `torch.distributed.init_process_group`.
        **arguments: Its other arguments, such as `timeout` and `device_id`.

    Returns:
        The world, which is a later one if a member died meanwhile.
    """
    if dist.is_initialized():
        raise muster.FailedPrecondition("PyTorch already has a default process group")
    _arguments.clear()
    _arguments.update(arguments, backend=backend)
    return _replace_group(worker, rejoin=False)


def reform(worker: muster.Worker, error: BaseException | None = None) -> muster.Group:
    """Collective. Rejoins, and replaces all process groups by a new default one.

    Whatever used the old groups, such as a DistributedDataParallel, must be made
    again. Survivors may differ by one step, so have one send its state to all.

    Args:
        worker: The one given to `init_process_group`.
        error: What a collective raised. None, if a step has asked to re-form.

    Returns:
        The new world.

    Raises:
        BaseException: `error` itself, if no member is lost within five seconds.
    """
    if error is not None:
        if not _has_failed(worker.world):
            raise error
        traceback.clear_frames(error.__traceback__)
    return _replace_group(worker, rejoin=True)
