"""An exception for each of muster's status codes."""

from collections.abc import Sequence


class Error(RuntimeError):
    """The base of all that muster raises.

    Attributes:
        missing_ranks: Every rank that the failed wait lacked.
    """

    missing_ranks: Sequence[int] = ()


class MemberLost(Error):
    """A member died or left. `Worker.rejoin` carries on."""


class DeadlineExceeded(Error, TimeoutError):
    """The call timed out, and had no effect."""


class Cancelled(Error):
    """This or another member cancelled the call."""


class InvalidArgument(Error, ValueError):
    """Bad input, or ranks that disagree."""


class ResourceExhausted(Error):
    """Over a limit, or one member too many."""


class AlreadyExists(Error):
    """Another member has stated that rank."""


class FailedPrecondition(Error):
    """This worker is out of the job or is a forked copy, or the set-up cannot work."""


class OutOfRange(Error):
    """The job finished without this spare, or it was drained."""


class Unauthenticated(Error):
    """The credential is not one that the coordinator takes."""


class PermissionDenied(Error):
    """The job is another user's, or the credential is not private."""


class Unavailable(Error):
    """The coordinator, or a backend's peer, could not be reached."""


class DataLoss(Error):
    """The coordinator no longer knows the job."""


class NotFound(Error):
    """No such backend or credential file."""


_BY_CODE: dict[int, type[Error]] = {
    1: Cancelled,
    3: InvalidArgument,
    4: DeadlineExceeded,
    5: NotFound,
    6: AlreadyExists,
    7: PermissionDenied,
    8: ResourceExhausted,
    9: FailedPrecondition,
    10: MemberLost,
    11: OutOfRange,
    14: Unavailable,
    15: DataLoss,
    16: Unauthenticated,
}

for _kind in (Error, *_BY_CODE.values()):
    _kind.__module__ = "muster"


def make(code: int, message: str, missing_ranks: Sequence[int]) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.missing_ranks = missing_ranks
    return error


def describe(error: object) -> str | None:
    """Returns what to tell the other members, or None for a clean end."""
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        return None
    text = (
        f"{type(error).__name__}: {error}"
        if isinstance(error, BaseException)
        else str(error)
    )
    return text.removesuffix(": ").encode(errors="backslashreplace").decode()
