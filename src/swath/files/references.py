"""Parts that a file gives as `name`, `module:name` or `{name: arguments}`, and the way back to that form."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Mapping
from itertools import islice
from pathlib import PurePath
from typing import Any

import numpy as np

from swath.errors import InputError, suggest
from swath.files.imports import import_object

PYTHON_ONLY = "<python> "
"""Marks a part that has no name to import it by, such as a lambda or an object built in a script."""


class LostArgument(str):
    """The mark that stands for an argument which no file can hold."""


def split(reference: Any) -> tuple[Any, dict[str, Any]]:
    """A reference's name, or the object itself, and its arguments."""
    if not isinstance(reference, Mapping):
        return reference, {}
    if len(reference) != 1 or not isinstance(arguments := next(iter(reference.values())), Mapping | None):
        raise InputError(f"expected a name or {{name: {{argument: value}}}}, not {dict(reference)}")
    return next(iter(reference)), dict(arguments or {})


def build(reference: Any, what: str, built_in: Mapping[str, Any]) -> Any:
    """The part that `reference` means. A class is instantiated; a function or an object is itself."""
    target, arguments = split(reference)
    name = target if isinstance(target, str) else getattr(target, "__name__", what)
    refuse_python_only(arguments, f"{what}'s argument")
    if isinstance(target, str):
        target = resolve(target, what, built_in)
    if not inspect.isclass(target):
        if arguments:
            raise InputError(f"the {what} {name} takes no arguments, because it is not a class")
        return target
    return call(target, arguments, f"{what} {name}")


def call(maker: Any, arguments: dict[str, Any], what: str) -> Any:
    parameters = inspect.signature(maker).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            raise InputError(f"the {what} has no argument {key}; {suggest(key, parameters)}")
    try:
        return maker(**arguments)
    except TypeError as error:
        raise InputError(f"cannot make the {what}: {error}") from error


def resolve(name: str, what: str, built_in: Mapping[str, Any]) -> Any:
    refuse_python_only(name, what)
    name = with_public_names(name)
    if name not in built_in and ":" not in name:
        raise InputError(f"unknown {what} {name}; {suggest(name, built_in)}")
    return built_in[name] if name in built_in else import_object(name)


def with_public_names(text: str) -> str:
    """Format 1 stored Swath's own classes under the modules that held them then."""
    return re.sub(
        r"\bswath(?:\.\w+)+:(\w+)", lambda x: f"swath:{x[1]}" if x[1] in sys.modules["swath"].__all__ else x[0], text
    )


def refuse_python_only(value: Any, what: str) -> None:
    """Refuse saved data in which `describe` has left only a mark in place of an object."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            refuse_python_only(part, what)
    elif isinstance(value, str) and value.startswith(PYTHON_ONLY):
        raise InputError(
            f"the {what} {value.removeprefix(PYTHON_ONLY)} lives only in Python, so pass it from there, "
            "as in swath.train(config, out=..., resume=True) or swath.evaluate(run, env=...)"
        )


def describe_part(reference: Any) -> Any:
    """`describe` for a reference that may have arguments, or a list of such."""
    if isinstance(reference, list | tuple):
        return [describe_part(each) for each in reference]
    if isinstance(reference, Mapping):
        name, arguments = split(reference)
        return {describe(name): reference[name] and describe_arguments(arguments)}
    return describe(reference)


def describe_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Each as it is, if a file gives it back equal and of the same type. A name would come back as text."""
    return {key: x if _is_writable(x) else LostArgument(_mark(_culprit(x))) for key, x in arguments.items()}


def describe(value: Any) -> Any:
    """A setting as plain data, with each Python object in it replaced by a reference."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {key if type(key) is tuple else describe(key): describe(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [describe(part) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if name := _importable_name(value):
        return name
    if dataclasses.is_dataclass(type(value)) and (name := _importable_name(type(value))):
        arguments = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
        if _is_writable(arguments):
            return {name: arguments}
    return _mark(value)


def _is_writable(value: Any) -> bool:
    from swath.files.writing import is_writable

    return is_writable(value)


def _culprit(value: Any) -> Any:
    parts = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return next((_culprit(part) for part in islice(parts, 100) if not _is_writable(part)), value)


def _mark(value: Any) -> str:
    return PYTHON_ONLY + getattr(value, "__qualname__", type(value).__qualname__)


def _importable_name(value: Any) -> str | None:
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if module in (None, "__main__") or not isinstance(name, str):
        return None
    if str(module).startswith("swath.") and name in sys.modules["swath"].__all__:
        module = "swath"  # a stored file must not depend on where the source keeps it
    return f"{module}:{name}" if getattr(sys.modules.get(str(module)), name, None) is value else None
