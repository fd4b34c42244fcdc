"""Whether a user's function can be called as Swath will call it."""

import inspect
from contextlib import suppress
from typing import Any

from swath.errors import InputError


def require_function(function: Any, what: str, *parameters: str) -> None:
    try:
        with suppress(ValueError):  # a built-in function may have no signature
            inspect.signature(function, follow_wrapped=False).bind(*parameters)
    except TypeError as error:
        raise InputError(f"{what} is a function of ({', '.join(parameters)}), not {function!r}: {error}") from None
