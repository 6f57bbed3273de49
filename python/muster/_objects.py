"""Values as JSON. One that JSON cannot hold travels as an error, for all to raise."""

import json

from muster._errors import InvalidArgument

_REFUSED = "!"


def _check_keys(value: object) -> None:
    """Raises where json would turn a key into a str without a word."""
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"a key is of type {type(key).__name__}, not str")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, dict | list | tuple):
                _check_keys(item)


def encode(value: object) -> str:
    try:
        text = json.dumps(value, separators=(",", ":"))
        _check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        return _REFUSED + str(error)
    return text


def decode(data: bytes) -> object:
    text = data.decode(errors="replace")
    if text.startswith(_REFUSED):
        raise InvalidArgument(f"a rank gave a value that is not JSON-like: {text[1:]}")
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InvalidArgument(
            "a rank gave bytes where an object was expected"
        ) from None
