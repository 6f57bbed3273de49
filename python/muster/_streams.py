"""The stream on which a framework would work on an array next."""

import sys

from muster._errors import InvalidArgument


def current(array: object, device: int) -> int:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch is not None and isinstance(array, torch.Tensor):
        return int(torch.cuda.current_stream(device).cuda_stream)
    if cupy is not None and isinstance(array, cupy.ndarray):
        return int(cupy.cuda.get_current_stream(device).ptr)
    raise InvalidArgument(f"give stream= for a {type(array).__name__} on a GPU")
