"""The envs and wrappers that the names in a config stand for."""

import importlib
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from swath.envs.checks import FROM_OLD_GYM
from swath.envs.registries import adopt_missing, portable
from swath.errors import InputError, require, suggest
from swath.files import references
from swath.files.imports import import_module, import_object

REGISTERED_BY = {
    "popgym-": "popgym",
    "swath/CartPole": "swath.envs.hidden",
    "swath/": "swath.envs.textbook",
}
"""Prefixes of ids, and the modules whose import registers them."""
ADAPTERS = "envpool", "gymnax", "pgx", "playground"
"""Each is a prefix of ids, an extra, and a module in `adapters` with `names()` and `source(name)`."""
GAME_FAMILIES = "atari/", "butterfly/", "classic/", "mpe/", "sisl/"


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
        return portable(gymnasium.registry[name])
    package, _, task = name.partition("/")
    if task and package in ADAPTERS:
        adapter = importlib.import_module(f"swath.envs.adapters.{package}")
        if task not in (tasks := adapter.names()):
            raise InputError(f"unknown env {env}; {suggest(name, [f'{package}/{each}' for each in tasks])}")
        source = adapter.source(task)
        if callable(source):
            vars(source)["__name__"] = name
        return source  # type: ignore[no-any-return]
    if game := _find_game(env):
        return game
    if adopt_missing(name):
        return find_env(env)
    if name in getattr(sys.modules.get("gym.envs.registration"), "registry", ()):
        raise InputError(f"{name} is registered with the old gym; {FROM_OLD_GYM}")
    if module and "-" not in name:
        return find_env(import_object(env))
    if "." in name and Path(f"{name.rpartition('.')[0]}.py").is_file():
        raise InputError(f"unknown env {env}; did you mean {':'.join(name.rsplit('.', 1))}?")
    # Newest first, so that a retired version points to the present one.
    same = [spec.id for spec in gymnasium.registry.values() if spec.id.rsplit("-v")[0] == name.rsplit("-v")[0]]
    known = [*_game_ids(name), *(() if name.startswith(GAME_FAMILIES) else gymnasium.registry)]
    raise InputError(f"unknown env {env}; {suggest(name, same[-1:] or known)}")


def _find_game(env: str) -> Callable[..., Any] | None:
    """A PettingZoo id such as `classic/tictactoe-v3`, or a module such as `mpe2.simple_spread_v4`."""
    if api := _game_ids(name := env.rpartition(":")[2]).get(name):
        return _RegisteredGame(api, name)
    if not re.fullmatch(r"(pettingzoo|mpe2)[\w.:]*_v\d+", env):
        return None
    require("pettingzoo", extra="pettingzoo")
    module = import_module(env.replace(":", "."))
    make = partial(getattr(module, "parallel_env", None) or module.env)
    vars(make)["__name__"] = env  # PettingZoo calls most of these functions par_fn
    return make


def _game_ids(wanted: str) -> dict[str, str]:
    """Each with its API. Parallel is the faster where a game has both. PettingZoo is imported only if needed."""
    if wanted.startswith(GAME_FAMILIES):
        require("pettingzoo", extra="pettingzoo")
        with suppress(ModuleNotFoundError):
            importlib.import_module("mpe2")
    zoo = sys.modules.get("pettingzoo")
    return {id_: api for api in ("aec", "parallel") for id_ in getattr(zoo, f"{api}_registry", ())}


class _RegisteredGame:
    """Makes a game from PettingZoo's registry."""

    def __init__(self, api: str, id_: str) -> None:
        self._api, self.__name__ = api, id_

    def __call__(self, render_mode: str | None = None, **kwargs: Any) -> Any:
        _game_ids(self.__name__)
        kwargs |= {"render_mode": render_mode} if render_mode else {}
        return require("pettingzoo", extra="pettingzoo").make(self._api, self.__name__, **kwargs)


def find_wrapper(wrapper: Any, vector: bool) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    arguments: Mapping[str, Any] | None = None
    if isinstance(wrapper, Mapping) and len(wrapper) == 1:
        ((wrapper, arguments),) = wrapper.items()
    references.refuse_python_only(wrapper, "wrapper")
    references.refuse_python_only(arguments, "wrapper's argument")
    if isinstance(wrapper, str) and ":" in wrapper:
        wrapper = import_object(wrapper)
    elif isinstance(wrapper, str):
        vector &= wrapper != "AtariPreprocessing"  # ALE's vector class stands in for that one
        home = importlib.import_module("gymnasium.wrappers.vector" if vector else "gymnasium.wrappers")
        if wrapper not in home.__all__:
            raise InputError(f"unknown wrapper {wrapper}; {suggest(wrapper, home.__all__)}")
        wrapper = getattr(home, wrapper)
    if not callable(wrapper) or not isinstance(arguments, Mapping | None):
        raise InputError(f"a wrapper is a name, module:Class, {{name: arguments}} or a callable, not {wrapper}")
    return wrapper, arguments or {}
