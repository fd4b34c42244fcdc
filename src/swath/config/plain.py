"""Configs as plain data."""

from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from swath.config.algorithms import name_of
from swath.config.schema import Config
from swath.connectors.protocol import is_own
from swath.connectors.registry import describe_connector
from swath.files.references import describe, describe_arguments, describe_part
from swath.files.writing import is_writable
from swath.learning.algorithm import Algorithm
from swath.learning.rules import describe_rule
from swath.networks.settings import PARTS
from swath.parameters.plan import Plan
from swath.settings import Settings


def as_dict(value: Any, only_given: bool = False) -> Any:
    """Typed settings as nested dicts; with `only_given`, without the fields left at their defaults."""
    if type(value) is dict:  # any other mapping is somebody's argument
        return {key: as_dict(part, only_given) for key, part in value.items()}
    if not isinstance(value, Settings):
        return value
    names = [name for name in type(value).model_fields if not only_given or name in value.model_fields_set]
    fields = {name: as_dict(getattr(value, name), only_given) for name in names}
    return {"name": type(value)} | fields if isinstance(value, Algorithm) else fields


_WRITERS: dict[str, Callable[[Any], Any]] = {
    "kwargs": describe_arguments,
    "optimizer": describe_rule,
    "teacher": lambda x: describe_arguments(x) | {"name": describe(x["name"])} if isinstance(x, dict) else x,
    "connectors": lambda listed: [describe_connector(each) for each in listed],
    **dict.fromkeys((*PARTS, "wrappers", "hooks", "extra_losses", "explorer", "script", "scripts"), describe_part),
}
"""For the fields that hold parts and their arguments."""


def to_plain(value: Any) -> Any:
    """A config as data that YAML can hold."""
    if isinstance(value, pydantic.BaseModel):
        fields = {name: _WRITERS.get(name, to_plain)(getattr(value, name)) for name in type(value).model_fields}
        if not isinstance(value, Algorithm):
            return fields
        untyped = (name for name, field in type(value).model_fields.items() if "Any" in str(field.annotation))
        own = {name: getattr(value, name) for name in untyped if name not in _WRITERS and is_own(value)}
        return {"name": name_of(type(value))} | fields | {name: x for name, x in own.items() if is_writable(x)}
    if isinstance(value, dict):
        return {key: to_plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain(part) for part in value]
    return describe(value.to_config() if isinstance(value, Plan) else value)


def flat_settings(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A config's plain data by dotted key. Lists stay whole, and empty mappings say nothing."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flat_settings(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def changed(config: Config, section: str, **values: Any) -> Config:
    return config.model_copy(update={section: getattr(config, section).model_copy(update=values)})
