"""Parts that a file gives as `name`, `module:name` or `{name: arguments}`, and the way back to that form."""

import dataclasses
import inspect
import json
import sys
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from swath.errors import InputError, suggest
from swath.files.imports import import_object

PYTHON_ONLY = "<python> "
"""Marks a part that has no name to import it by, such as a lambda or an object built in a script."""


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
    parameters = inspect.signature(target).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in arguments.keys() - parameters.keys():
            raise InputError(f"the {what} {name} has no argument {key}; {suggest(key, parameters)}")
    try:
        return target(**arguments)
    except TypeError as error:
        raise InputError(f"cannot make the {what} {name}: {error}") from error


def resolve(name: str, what: str, built_in: Mapping[str, Any]) -> Any:
    refuse_python_only(name, what)
    if name not in built_in and ":" not in name:
        raise InputError(f"unknown {what} {name}; {suggest(name, built_in)}")
    return built_in[name] if name in built_in else import_object(name)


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
        return {describe(name): describe(arguments, by_name=False) for name, arguments in reference.items()}
    return describe(reference)


def describe(value: Any, by_name: bool = True) -> Any:
    """`value` as plain data, with each Python object in it replaced by a reference.

    Arguments are passed on as they are read, so a name would arrive as text. For them `by_name` is false.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {describe(key): describe(part, by_name) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [describe(part, by_name) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if by_name and (name := _importable_name(value)):
        return name
    if by_name and dataclasses.is_dataclass(value) and (name := _importable_name(type(value))):
        arguments = {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
        try:
            return {name: json.loads(json.dumps(arguments))}
        except TypeError:
            pass
    return PYTHON_ONLY + getattr(value, "__qualname__", type(value).__qualname__)


def _importable_name(value: Any) -> str | None:
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if module in (None, "__main__") or not isinstance(name, str):
        return None
    return f"{module}:{name}" if getattr(sys.modules.get(str(module)), name, None) is value else None
