"""`EnvRecipe`: how to make an env, in a form that can be sent to another process."""

import importlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from swath.errors import EnvError, InputError, SwathError, require, suggest
from swath.files import references
from swath.files.imports import import_module, import_object

REGISTERED_BY = {
    "popgym-": "popgym",
    "swath/CartPole": "swath.envs.hidden",
    "swath/": "swath.envs.textbook",
}
"""Prefixes of ids, and the modules whose import registers them."""
GAME_FAMILIES = "atari/", "butterfly/", "classic/", "mpe/", "sisl/"
_BARE: dict[str, Any] = {"order_enforce": False, "disable_env_checker": True}


@dataclass(frozen=True)
class EnvRecipe:
    source: EnvSpec | Callable[..., Any]
    """A spec rather than an id, because a worker's registry lacks what the driver registered."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[tuple[Callable[..., Any], Mapping[str, Any]]] = ()
    vector: bool = False
    action_masks: bool = True
    """Whether an `action_mask` in the info restricts the actions."""

    @staticmethod
    def of(env: Any) -> "EnvRecipe":
        """From an id, `module:Id-v0`, `module:callable`, a callable, or a mapping with `id` and options."""
        if isinstance(env, EnvRecipe):
            return env
        options = dict(env) if isinstance(env, Mapping) else {"id": env}
        known = ("id", "kwargs", "wrappers", "vector", "action_masks")
        for key in options.keys() - known:
            raise InputError(f"unknown key env.{key}; {suggest(key, known)}")
        source = _find(options.pop("id", None))
        if options.get("vector") and isinstance(source, EnvSpec) and source.vector_entry_point is None:
            raise InputError(f"{source.id} has no vector implementation of its own; leave out vector: true")
        wrappers = [_find_wrapper(each, bool(options.get("vector"))) for each in options.pop("wrappers", ())]
        return EnvRecipe(source, wrappers=wrappers, **options)

    @property
    def name(self) -> str:
        if isinstance(self.source, EnvSpec):
            return self.source.id
        return getattr(self.source, "__name__", "").strip("<>").replace("lambda", "") or "the env"

    @property
    def time_limit(self) -> int | None:
        """The longest that an episode can be, if the spec says."""
        if not isinstance(self.source, EnvSpec) or self.wrappers:
            return None
        limit: int | None = self.kwargs.get("max_episode_steps", self.source.max_episode_steps)
        return limit if limit and limit > 0 else None

    def make(
        self, count: int = 1, max_episode_length: int | None = None, render: bool = False, bare: bool = False
    ) -> Any:
        """One env; or, for a vector recipe, `count` of them in the env's own vector class.

        `bare` leaves out Gymnasium's two checking wrappers, for which one env of a group is enough.
        """
        kwargs = dict(self.kwargs)
        try:
            if not isinstance(self.source, EnvSpec):
                offered = {"num_envs": count} if self.vector else {}
                offered |= {"render_mode": "rgb_array"} if render else {}  # type: ignore[dict-item]
                accepted: Mapping[str, Any] = inspect.signature(self.source).parameters if offered else {}
                takes_any = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
                env = self.source(**{key: offered[key] for key in offered if key in accepted or takes_any} | kwargs)
            elif self.vector:
                if max_episode_length is not None:
                    own = replace(self, wrappers=()).time_limit
                    kwargs["max_episode_steps"] = min(max_episode_length, own or max_episode_length)
                env = gymnasium.make_vec(self.source, count, "vector_entry_point", **kwargs)
            else:
                if render:
                    kwargs.setdefault("render_mode", "rgb_array")
                env = gymnasium.make(replace(self.source, **_BARE) if bare else self.source, **kwargs)
            for wrapper, arguments in self.wrappers:
                env = wrapper(env, **arguments)
        except SwathError:
            raise
        except (TypeError, ImportError, gymnasium.error.Error) as error:
            raise InputError(f"cannot make {self.name}: {error}") from error
        except Exception as error:
            raise EnvError(f"making {self.name} raised {type(error).__name__}: {error}") from error
        return env


def _find(env: Any) -> EnvSpec | Callable[..., Any]:
    if isinstance(env, EnvSpec) or callable(env):
        return env  # type: ignore[no-any-return]
    if not isinstance(env, str):
        raise InputError(
            f"env must be an id or a function that makes an env, not {type(env).__name__}: "
            "each worker makes its own, so pass something like lambda: MyEnv()"
        )
    if env.startswith(references.PYTHON_ONLY):
        references.resolve(env, "env", {})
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
        return _find(import_object(env))
    # Newest first, so that a retired version points to the present one.
    same = [spec.id for spec in gymnasium.registry.values() if spec.id.rsplit("-v")[0] == name.rsplit("-v")[0]]
    games = _game_ids() if env.startswith(GAME_FAMILIES) else {}
    raise InputError(f"unknown env {env}; {suggest(name, same[-1:] or games or gymnasium.registry)}")


def _find_game(env: str) -> Callable[..., Any] | None:
    """A PettingZoo id such as `classic/tictactoe-v3`, or a module such as `mpe2.simple_spread_v4`."""
    if env.startswith(GAME_FAMILIES):
        return Registered(_game_ids()[env], env) if env in _game_ids() else None
    if not re.fullmatch(r"(pettingzoo|mpe2)[\w.:]*_v\d+", env):
        return None
    require("pettingzoo", extra="pettingzoo")
    module = import_module(env.replace(":", "."))
    return getattr(module, "parallel_env", None) or module.env  # type: ignore[no-any-return]


def _game_ids() -> dict[str, str]:
    """Each with its contract. Parallel is the faster where a game has both."""
    zoo = require("pettingzoo", extra="pettingzoo")
    with suppress(ModuleNotFoundError):
        importlib.import_module("mpe2")
    return dict.fromkeys(zoo.aec_registry, "aec") | dict.fromkeys(zoo.parallel_registry, "parallel")


class Registered:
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


def _find_wrapper(wrapper: Any, vector: bool) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    arguments: Mapping[str, Any] | None = None
    if isinstance(wrapper, Mapping) and len(wrapper) == 1:
        ((wrapper, arguments),) = wrapper.items()
    if isinstance(wrapper, str) and (":" in wrapper or wrapper.startswith(references.PYTHON_ONLY)):
        wrapper = references.resolve(wrapper, "wrapper", {})
    elif isinstance(wrapper, str):
        home = importlib.import_module("gymnasium.wrappers.vector" if vector else "gymnasium.wrappers")
        if wrapper not in home.__all__:
            raise InputError(f"unknown wrapper {wrapper}; {suggest(wrapper, home.__all__)}")
        wrapper = getattr(home, wrapper)
    if not callable(wrapper) or not isinstance(arguments, Mapping | None):
        raise InputError(f"a wrapper is a name, module:Class, {{name: arguments}} or a callable, not {wrapper}")
    return wrapper, arguments or {}
