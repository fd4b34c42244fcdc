"""The envs and wrappers that the names in a config stand for."""

import importlib
import re
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from swath.errors import InputError, require, suggest
from swath.files import references
from swath.files.imports import import_module, import_object

REGISTERED_BY = {
    "popgym-": "popgym",
    "swath/CartPole": "swath.envs.hidden",
    "swath/": "swath.envs.textbook",
}
"""Prefixes of ids, and the modules whose import registers them."""
GAME_FAMILIES = "atari/", "butterfly/", "classic/", "mpe/", "sisl/"
_KEEP_STATISTICS = {"NormalizeObservation": "normalize", "NormalizeReward": "normalize_rewards"}
"""Gymnasium's wrappers that learn as they go, and the connector that does the job of each."""


def find_env(env: Any) -> EnvSpec | Callable[..., Any]:
    if isinstance(env, EnvSpec) or callable(env):
        return env  # type: ignore[no-any-return]
    if not isinstance(env, str):
        raise InputError(
            f"env must be an id or a function that makes an env, not {type(env).__name__}: "
            "each worker makes its own, so pass something like lambda: MyEnv()"
        )
    references.refuse_python_only(env, "env")
    module, _, name = env.rpartition(":")
    if module:
        import_module(module)
    if name.startswith("ALE/"):
        require("ale_py", extra="atari")
    for prefix, package in REGISTERED_BY.items():
        if name.startswith(prefix):
            with suppress(ModuleNotFoundError):
                importlib.import_module(package)
    if name in gymnasium.registry:
        return _portable(gymnasium.registry[name])
    if game := _find_game(env):
        return game
    if module and "-" not in name:
        return find_env(import_object(env))
    if "." in name and Path(f"{name.rpartition('.')[0]}.py").is_file():
        raise InputError(f"unknown env {env}; did you mean {':'.join(name.rsplit('.', 1))}?")
    # Newest first, so that a retired version points to the present one.
    same = [spec.id for spec in gymnasium.registry.values() if spec.id.rsplit("-v")[0] == name.rsplit("-v")[0]]
    games = _game_ids() if env.startswith(GAME_FAMILIES) else {}
    raise InputError(f"unknown env {env}; {suggest(name, same[-1:] or games or gymnasium.registry)}")


def _find_game(env: str) -> Callable[..., Any] | None:
    """A PettingZoo id such as `classic/tictactoe-v3`, or a module such as `mpe2.simple_spread_v4`."""
    if env.startswith(GAME_FAMILIES):
        return _RegisteredGame(_game_ids()[env], env) if env in _game_ids() else None
    if not re.fullmatch(r"(pettingzoo|mpe2)[\w.:]*_v\d+", env):
        return None
    require("pettingzoo", extra="pettingzoo")
    module = import_module(env.replace(":", "."))
    make = partial(getattr(module, "parallel_env", None) or module.env)
    vars(make)["__name__"] = env  # PettingZoo calls most of these functions par_fn
    return make


def _game_ids() -> dict[str, str]:
    """Each with its contract. Parallel is the faster where a game has both."""
    zoo = require("pettingzoo", extra="pettingzoo")
    with suppress(ModuleNotFoundError):
        importlib.import_module("mpe2")
    return dict.fromkeys(zoo.aec_registry, "aec") | dict.fromkeys(zoo.parallel_registry, "parallel")


class _RegisteredGame:
    """Makes a game from PettingZoo's registry."""

    def __init__(self, contract: str, id_: str) -> None:
        self._contract, self.__name__ = contract, id_

    def __call__(self, render_mode: str | None = None, **kwargs: Any) -> Any:
        _game_ids()
        kwargs |= {"render_mode": render_mode} if render_mode else {}
        return require("pettingzoo", extra="pettingzoo").make(self._contract, self.__name__, **kwargs)


def _portable(spec: EnvSpec) -> EnvSpec:
    """A worker has another `__main__`, so what the spec names there must travel by value."""
    entries = {name: getattr(spec, name) for name in ("entry_point", "vector_entry_point")}
    local = {name: load_env_creator(at) for name, at in entries.items() if str(at).startswith("__main__:")}
    return replace(spec, **local)  # type: ignore[arg-type]


def find_wrapper(wrapper: Any, vector: bool) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    arguments: Mapping[str, Any] | None = None
    if isinstance(wrapper, Mapping) and len(wrapper) == 1:
        ((wrapper, arguments),) = wrapper.items()
    references.refuse_python_only(wrapper, "wrapper")
    references.refuse_python_only(arguments, "wrapper's argument")
    if isinstance(wrapper, str) and ":" in wrapper:
        wrapper = import_object(wrapper)
    elif isinstance(wrapper, str):
        home = importlib.import_module("gymnasium.wrappers.vector" if vector else "gymnasium.wrappers")
        if wrapper not in home.__all__:
            raise InputError(f"unknown wrapper {wrapper}; {suggest(wrapper, home.__all__)}")
        wrapper = getattr(home, wrapper)
    if not callable(wrapper) or not isinstance(arguments, Mapping | None):
        raise InputError(f"a wrapper is a name, module:Class, {{name: arguments}} or a callable, not {wrapper}")
    name = getattr(wrapper, "__name__", "")
    if name in _KEEP_STATISTICS and wrapper.__module__.startswith("gymnasium."):
        warnings.warn(
            f"the statistics of the wrapper {name} are not saved, so evaluation, a resumed run and a loaded policy "
            f"go without them; use the connector {_KEEP_STATISTICS[name]} in its place",
            stacklevel=1,
        )
    return wrapper, arguments or {}
