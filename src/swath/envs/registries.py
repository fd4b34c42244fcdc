"""Carrying the ids that one process has registered to the processes that it starts."""

import importlib
import sys
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec, load_env_creator

_HOMES = ("gymnasium", "registry"), ("pettingzoo", "aec_registry"), ("pettingzoo", "parallel_registry")
_THIS_PROCESS = uuid.uuid4().hex
_received: dict[tuple[str, str, str], bytes] = {}
"""Pickled specs, by module, registry and id."""


class Registries:
    """Pickling one takes along Gymnasium's and PettingZoo's registries.

    The receiver adopts an id that it lacks only once that is missed: most belong to packages that register them
    on import, and warn of each that is there already.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        specs = dict(_received)
        for module, name in _HOMES:
            for id_, spec in list(getattr(sys.modules.get(module), name, {}).items()):
                with suppress(Exception):  # an env that is not in use must not stop the others
                    specs[module, name, id_] = cloudpickle.dumps(portable(spec))
        return _receive, (_THIS_PROCESS, specs)


def _receive(sender: str, specs: dict[tuple[str, str, str], bytes]) -> Registries:
    if sender != _THIS_PROCESS:
        _received.update(specs)
        for (module, name, id_), spec in specs.items():
            if id_ in (registry := getattr(sys.modules.get(module), name, {})):  # the sender may have changed it
                with suppress(Exception):
                    registry[id_] = cloudpickle.loads(spec)
    return Registries()


def adopt_missing(only: str | None = None) -> bool:
    """Register the received ids that this process lacks, or `only` that one. Whether there were any."""
    adopted = False
    for (module, name, id_), spec in list(_received.items()):
        with suppress(Exception):
            if only in (None, id_) and id_ not in (registry := getattr(importlib.import_module(module), name)):
                registry[id_], adopted = cloudpickle.loads(spec), True
    return adopted


def portable(spec: EnvSpec) -> EnvSpec:
    """A worker has another `__main__`, so what the spec names there must travel by value."""
    entries = {name: getattr(spec, name, None) for name in ("entry_point", "vector_entry_point")}
    local = {name: load_env_creator(str(at)) for name, at in entries.items() if str(at).startswith("__main__:")}
    return replace(spec, **local)  # type: ignore[arg-type]
