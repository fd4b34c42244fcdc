"""Finding running statistics inside a made env, where nothing can save or share them."""

from collections.abc import Iterator
from typing import Any

from gymnasium import Env
from gymnasium.vector import AsyncVectorEnv, VectorEnv

_CONNECTORS = {"obs_rms": "normalize", "return_rms": "normalize_rewards"}
"""By the attribute in which Gymnasium's wrappers keep their statistics."""


def moving_statistics(env: Any) -> str | None:
    """What is wrong and the cure, if any layer of `env` rescales by statistics that are not frozen."""
    if not (found := dict(sorted(_holders(env, set())))):
        return None
    return (
        f"the running statistics in {' and '.join(found.values())} are not saved or shared, so each env, evaluation "
        f"and a loaded policy would have a scale of its own; use the connector {' and '.join(found)} in its place, "
        "or freeze them with update_running_mean = False"
    )


def _holders(layer: Any, seen: set[int]) -> Iterator[tuple[str, str]]:
    """Each connector that is called for, with the layer that it is to replace."""
    if id(layer) in seen:
        return
    seen.add(id(layer))
    for name, value in getattr(layer, "__dict__", {}).items():
        if any(kind.__name__ == "RunningMeanStd" for kind in type(value).__mro__):
            if getattr(layer, "update_running_mean", True):
                yield _CONNECTORS["return_rms" if "ret" in name or "rew" in name else "obs_rms"], type(layer).__name__
        elif name in ("env", "aec_env", "wrapper") or isinstance(value, Env | VectorEnv):
            yield from _holders(value, seen)
        elif name == "envs" and isinstance(value, list | tuple) and value:
            yield from _holders(value[0], seen)
    if isinstance(layer, AsyncVectorEnv):  # its envs are in other processes
        has = {name: all(layer.call("has_wrapper_attr", name)) for name in (*_CONNECTORS, "update_running_mean")}
        if has["update_running_mean"] and any(layer.get_attr("update_running_mean")):
            yield from ((connector, f"the wrapper with {name}") for name, connector in _CONNECTORS.items() if has[name])
