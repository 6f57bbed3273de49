"""What installing muster plugs in. Nothing here loads muster until it is used."""

import importlib.util
import os
import pathlib
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn


def _execute(name: str) -> NoReturn:
    spec = importlib.util.find_spec("muster")
    assert spec is not None and spec.origin is not None
    # As under torchrun, scripts run on the launcher's own interpreter.
    os.environ.setdefault("PYTHON_EXEC", sys.executable)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    path = pathlib.Path(spec.origin).with_name("bin") / name
    os.execv(path, [str(path), *sys.argv[1:]])


def muster() -> NoReturn:
    _execute("muster")


def muster_check() -> NoReturn:
    _execute("muster-check")


def _rendezvous(url: str, **arguments: Any) -> Any:
    from muster.torch import rendezvous

    return rendezvous(url, **arguments)


def register_url() -> None:
    """PyTorch calls this as it is imported."""
    import torch.distributed as dist

    if dist.is_available():
        dist.register_rendezvous_handler("muster", _rendezvous)


def _new_handler(parameters: Any) -> Any:
    from muster._torchrun import Handler

    return Handler(parameters)


def torchrun_handler() -> Callable[[Any], Any]:
    return _new_handler
