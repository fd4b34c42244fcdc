"""The errors that Swath raises, and the words that point to a cure."""

import difflib
import importlib
import math
import shlex
from collections.abc import Iterable
from numbers import Integral
from types import ModuleType
from typing import Any


class SwathError(Exception):
    """The base class of every error that Swath raises on purpose."""


class InputError(SwathError, ValueError):
    """Something that the user gave is wrong. The command line exits with status 2."""


class DamagedFileError(InputError):
    """A saved file is not as it was written."""


class EnvError(SwathError, RuntimeError):
    """An env failed."""


class EnvOutputError(EnvError):
    """An env returned NaN, a wrong shape or the like. Restarting its worker would only hide that."""


class WorkerError(SwathError, RuntimeError):
    """A worker failed, died or hung."""


class LearningError(SwathError, RuntimeError):
    """An update produced NaN or infinite numbers."""


def suggest(name: object, known: Iterable[object]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else a list of them."""
    names = {str(each).lower(): str(each) for each in known}
    if nearest := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"did you mean {names[nearest[0]]}?"
    shown = sorted(names.values())
    return f"known: {', '.join(shown[:30]) or 'none'}{', ...' if len(shown) > 30 else ''}"


def whole_number(value: Any, name: str, least: int, most: float = math.inf) -> int:
    """`value` as an int. Like `1e6`, it may be written as a float."""
    if type(value) is int and least <= value <= most:
        return value
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if not whole or isinstance(value, bool) or value < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")
    if value > most:
        raise InputError(f"{name} is {int(value):,}, and the limit is {int(most):,}")
    return int(value)


def require(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.partition(".")[0]:
            raise
        cure = f"in Swath's folder run: pip install '.[{extra}]'"
        if packages := _packages_of(extra):
            cure += f"; or anywhere: pip install {shlex.join(packages)}"
        raise InputError(f"{module} is not installed; {cure}") from None


def _packages_of(extra: str) -> list[str]:
    from importlib import metadata

    try:
        lines = [line.partition(";") for line in metadata.requires("swath") or ()]
    except metadata.PackageNotFoundError:
        return []
    return [package.strip() for package, _, marker in lines if f"extra == '{extra}'" in marker.replace('"', "'")]
