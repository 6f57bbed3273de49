"""`torchrun --rdzv-backend=muster`. Each agent is a member, so a rank is a host."""

import contextlib
import datetime
import math
import os
import re
import time

import torch.distributed as dist
from torch.distributed.elastic import rendezvous as api

import muster
from muster import _core

_DEFAULT_PORT = 29400
_SPARE_HOSTS = 1024
# A step costs the coordinator a frame each way for each host.
_HOSTS_STEPPING_IN_A_SECOND = 512
# How long the host that serves the store waits for the others' last calls.
_FAREWELL_SECONDS = 5.0


def _seconds(parameters: api.RendezvousParameters, name: str) -> float | None:
    value = parameters.get(name)
    return None if value is None else float(value)


class Handler(api.RendezvousHandler):  # type: ignore[misc]
    def __init__(self, parameters: api.RendezvousParameters) -> None:
        self._parameters = parameters
        self._coordinator = ""
        self._embedded: _core.Embedded | None = None
        self._worker: muster.Worker | None = None
        self._listener: _core.TcpStore | None = None
        self._rejoining = False
        self._closed = False
        self._step: muster.Future[muster.StepOutcome] | None = None
        self._steps = 0
        self._next_step = math.inf

    def get_backend(self) -> str:
        return "muster"

    def get_run_id(self) -> str:
        return str(self._parameters.run_id)

    @property
    def use_agent_store(self) -> bool:
        return True

    def _find_coordinator(self) -> None:
        parameters = self._parameters
        endpoint = parameters.endpoint.strip()
        self._coordinator = endpoint or os.environ.get("MUSTER_COORDINATOR", "")
        if "," in endpoint or (self._coordinator and not endpoint):
            return
        if not re.search(r":\d+/?$", endpoint):
            endpoint = f"{endpoint or 'localhost'}:{_DEFAULT_PORT}"
        is_host = parameters.get_as_bool("is_host")
        if is_host is not False:
            self._embedded = _core.embed(
                endpoint, bool(is_host), _seconds(parameters, "last_call_timeout")
            )
        if self._embedded is not None:
            endpoint = f"{endpoint.rpartition(':')[0]}:{self._embedded.port}"
        self._coordinator = endpoint

    def _join(self) -> muster.Worker:
        self._find_coordinator()
        parameters = self._parameters
        worker = muster.join(
            self._coordinator,
            f"torchrun-{parameters.run_id}/hosts",
            parameters.max_nodes,
            rank=0 if self._embedded else None,
            timeout=_seconds(parameters, "join_timeout"),
            min_size=parameters.min_nodes,
            spares=_SPARE_HOSTS,
            # An agent first gives its workers 30 seconds to end.
            rejoin_within=90,
        )
        watcher = worker.job_store.watch("closed")
        watcher.next_async(math.inf).add_done_callback(
            lambda closing: self._on_closed(worker, watcher, closing)
        )
        return worker

    def _on_closed(
        self,
        worker: muster.Worker,
        _: muster.Watcher,
        closing: "muster.Future[list[tuple[str, bytes | None]]]",
    ) -> None:
        with contextlib.suppress(muster.Error):
            closing.result()
            self._closed = True
            if self._rejoining:
                worker.leave()

    def _enter(self) -> muster.Worker:
        if self._worker is None:
            self._worker = self._join()
            return self._worker
        self._rejoining = True
        try:
            if self._closed:
                raise api.RendezvousClosedError("another agent has ended the job")
            self._worker.rejoin()
        finally:
            self._rejoining = False
        return self._worker

    def _plan_step(self, worker: muster.Worker) -> None:
        seconds = max(1, worker.world.size // _HOSTS_STEPPING_IN_A_SECOND)
        self._next_step = time.monotonic() + seconds

    def next_rendezvous(self) -> api.RendezvousInfo:
        self._listener = self._step = None
        try:
            while self._listener is None:
                worker = self._enter()
                with contextlib.suppress(muster.MemberLost):
                    self._listener = _core.serve_on_first_host(
                        worker, self._coordinator, self._parameters.local_addr or ""
                    )
        except muster.OutOfRange as error:
            raise api.RendezvousGracefulExitError(str(error)) from None
        except muster.DeadlineExceeded as error:
            raise api.RendezvousTimeoutError(str(error)) from None
        except muster.Error as error:
            if self._closed:
                raise api.RendezvousClosedError(
                    "another agent has ended the job"
                ) from None
            raise api.RendezvousConnectionError(str(error)) from None
        self._steps = 0
        self._plan_step(worker)
        host, port = self._listener.host, self._listener.port
        store = dist.TCPStore(host, port, timeout=datetime.timedelta(minutes=5))
        world = worker.world
        return api.RendezvousInfo(
            store, world.rank, world.size, api.RendezvousStoreInfo(host, port)
        )

    def num_nodes_waiting(self) -> int:
        """Returns 1 if the job must re-form. It never blocks."""
        if self._worker is None:
            return 0
        if self._worker.world.error is not None:
            return 1
        if self._step is not None and self._step.done():
            step, self._step = self._step, None
            # After an error another agent has finished, so the job cannot grow.
            with contextlib.suppress(muster.Error):
                if step.result().reform:
                    return 1
                self._plan_step(self._worker)
        if time.monotonic() >= self._next_step:
            self._next_step = math.inf
            self._steps += 1
            self._step = self._worker.step_async(self._steps, timeout=math.inf)
        return 0

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        self._closed = True
        if self._worker is not None:
            self._worker.job_store.with_timeout(_FAREWELL_SECONDS).set("closed", "")

    def shutdown(self) -> bool:
        if self._worker is not None:
            world = self._worker.world
            if self._step is not None:
                self._step.cancel()
            with contextlib.suppress(muster.Error):
                self.set_closed()
                store = world.store.with_timeout(_FAREWELL_SECONDS)
                if store.add("agents that have ended", 1) == world.size:
                    store.set("all agents have ended", "")
                if world.rank == 0:
                    store.wait(["all agents have ended"])
            self._listener = None
            with contextlib.suppress(muster.Error):
                self._worker.leave(timeout=1)
        # Other hosts, or other jobs, may still be using the coordinator.
        while self._embedded is not None and self._embedded.has_ranks:
            time.sleep(0.02)
        self._embedded = None
        return True
