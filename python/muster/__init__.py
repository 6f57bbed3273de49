"""Rendezvous, coordination and collectives for distributed jobs.

The examples in this package run on two ranks, each of which has begun with::

    worker = muster.join()
    world, store, rank = worker.world, worker.store, worker.world.rank
    comm = muster.Communicator(world)
"""

from muster import _core
from muster._core import (
    Communicator,
    Future,
    Group,
    MemberInfo,
    Placement,
    StepOutcome,
    Store,
    Watcher,
    Work,
    Worker,
    join,
)
from muster._errors import (
    AlreadyExists,
    Cancelled,
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    MemberLost,
    NotFound,
    OutOfRange,
    PermissionDenied,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
)

__version__ = _core.version

__all__ = [
    "AlreadyExists",
    "Cancelled",
    "Communicator",
    "DataLoss",
    "DeadlineExceeded",
    "Error",
    "FailedPrecondition",
    "Future",
    "Group",
    "InvalidArgument",
    "MemberInfo",
    "MemberLost",
    "NotFound",
    "OutOfRange",
    "PermissionDenied",
    "Placement",
    "ResourceExhausted",
    "StepOutcome",
    "Store",
    "Unauthenticated",
    "Unavailable",
    "Watcher",
    "Work",
    "Worker",
    "join",
]
