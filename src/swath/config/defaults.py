"""The lowest layers of a config: an algorithm's defaults for this run, or else what a stored run had."""

from collections.abc import Mapping
from typing import Any

from swath.config.algorithms import name_of
from swath.learning.algorithm import Algorithm
from swath.settings import Schedule

_BEFORE = {"normalize_values": False, "seek_novelty": False}
"""What a run did that was stored before its algorithm had the setting."""


def layers(algorithm: type[Algorithm], horizon: int | None, given: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Lowest first. `given` is the config of the higher layers."""
    fields = algorithm.model_fields
    owner = next(each for each in algorithm.__mro__ if "defaults_for" in vars(each))
    fitted = algorithm.defaults_for(horizon or algorithm.usual_steps, given)
    settings = {
        name: value
        for name, value in fitted.get("algorithm", {}).items()
        if fields[name].default == getattr(owner, "model_fields", fields)[name].default
    }
    schedules = {
        name: _editable(field.default, given.get("algorithm", {}).get(name), None if horizon else algorithm.usual_steps)
        for name, field in fields.items()
        if isinstance(field.default, Schedule)
    }
    return [fitted | {"algorithm": schedules | settings}, algorithm.defaults]


def kept_from(stored: Mapping[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """The sections of a stored config or policy that stand in for defaults, which may have changed since."""
    if (stored.get("algorithm") or {}).get("name") != name_of(algorithm):
        return {}
    before = {name: value for name, value in _BEFORE.items() if name in algorithm.model_fields}
    kept = {key: stored[key] for key in ("network", "connectors", "sampling") if key in stored}
    return kept | {"algorithm": before | stored["algorithm"]}


def _editable(schedule: Schedule, given: Any, usual_steps: int | None) -> dict[str, Any]:
    """A default schedule as a layer, so that one of its keys can be set alone. Without a horizon it gets a length."""
    keys = schedule.model_dump(exclude_defaults=True)
    if isinstance(given, Mapping) and "end" in given:
        keys.pop("then", None)
    if usual_steps and schedule.steps is None:
        keys["steps"] = round(keys.pop("fraction", 1) * usual_steps)
    return keys
