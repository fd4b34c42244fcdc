"""`EnvRecipe`: how to make an env, in a form that can be sent to another process."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing

from swath.envs.batched import atari
from swath.envs.calls import own_copy
from swath.envs.checks import FROM_OLD_GYM
from swath.envs.closing import close_envs
from swath.envs.functional.protocol import JaxEnv, JaxGame
from swath.envs.names import find_env, find_wrapper
from swath.envs.registries import Registries, adopt_missing
from swath.envs.setters.routes import FLAG
from swath.envs.statistics import moving_statistics
from swath.errors import EnvError, InputError, SwathError, suggest
from swath.files import references

_BARE: dict[str, Any] = {"order_enforce": False, "disable_env_checker": True}


def make_env(env: Any, **kwargs: Any) -> Any:
    """Make one env as training does, with its wrappers. `env` is what a config's `env` takes, or `run.config.env`.

    `kwargs`, such as `render_mode`, override the env's own. An id with `vector: true` gives a single env too.
    """
    recipe = EnvRecipe.of(dict(env) if hasattr(env, "model_dump") else env)
    if not recipe.has_single_env:
        raise InputError(f"{recipe.name} is made or wrapped as a vector env, so there is no single one to make")
    if recipe.copies is not None:  # which renders whenever it is asked to
        kwargs.pop("render_mode", None)
    return replace(recipe, kwargs={**recipe.kwargs, **kwargs}, vector=False).make()


class _Made:
    """The `JaxEnv` that a source and its arguments gave. It is pure, so one serves for all, and is compiled once."""

    source: Any = None
    kwargs: Any = None
    copies: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Made, ()


@dataclass(frozen=True)
class EnvRecipe:
    source: EnvSpec | Callable[..., Any]
    """A spec rather than an id, because a worker's registry lacks what the driver registered."""
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[tuple[Callable[..., Any], Mapping[str, Any]]] = ()
    vector: bool = False
    action_masks: bool = True
    """Whether an `action_mask` in the info, or else the env's `action_masks()`, restricts the actions."""
    strict: bool = False
    """Whether running statistics and misread arguments are refused, or only warned of."""
    registries: Registries = field(default_factory=Registries, compare=False, repr=False)
    """For a source that makes its env by id."""

    is_filmed: bool = False
    _made: _Made = field(default_factory=_Made, compare=False, repr=False)

    @staticmethod
    def of(env: Any) -> "EnvRecipe":
        """From an id, `module:Id-v0`, `module:callable`, a callable, or a mapping with `id` and options."""
        if isinstance(env, EnvRecipe):
            return env
        options = dict(env) if isinstance(env, Mapping) else {"id": env}
        known = ("id", "kwargs", "wrappers", "vector", "action_masks")
        for key in options.keys() - known:
            raise InputError(f"unknown key env.{key}; {suggest(key, known)}")
        source = find_env(options.pop("id", None))
        if isinstance(source, EnvSpec) and source.namespace == "envpool":
            options["vector"] = True
        if options.get("vector") and isinstance(source, EnvSpec) and source.vector_entry_point is None:
            raise InputError(f"{source.id} has no vector implementation of its own; leave out vector: true")
        references.refuse_python_only(options.get("kwargs"), "env's argument")
        kwargs, listed = options.pop("kwargs", None) or {}, options.pop("wrappers", None) or ()
        if not isinstance(kwargs, Mapping) or isinstance(listed, str | Mapping) or callable(listed):
            raise InputError("env.kwargs is a mapping of names to values, and env.wrappers is a list")
        wrappers = [find_wrapper(each, bool(options.get("vector"))) for each in listed]
        return EnvRecipe(source, kwargs, wrappers, **options)

    @property
    def name(self) -> str:
        if isinstance(self.source, EnvSpec):
            return self.source.id
        return getattr(self.source, "__name__", "").strip("<>").replace("lambda", "") or "the env"

    @property
    def time_limit(self) -> int | None:
        """The longest that an episode can be, if the spec or the `JaxEnv` says."""
        if self.copies is not None and not self.wrappers:
            return self.copies.time_limit  # type: ignore[no-any-return]
        if not isinstance(self.source, EnvSpec) or self.wrappers:
            return None
        limit: int | None = self.kwargs.get("max_episode_steps", self.source.max_episode_steps)
        return limit if limit and limit > 0 else None

    @property
    def copies(self) -> Any:
        """The `Copies` of a `JaxEnv`. That a function gives one is known only once it has been called."""
        if self._is_made:
            return self._made.copies
        return replace(self, wrappers=()).make().copies if self._is_jax_class else None

    @property
    def _is_made(self) -> bool:
        return self._made.source is self.source and self._made.kwargs is self.kwargs

    @property
    def _is_jax_class(self) -> bool:
        return isinstance(maker := getattr(self.source, "func", self.source), type) and issubclass(maker, JaxEnv)

    @property
    def takes_time_limit(self) -> bool:
        """Whether a vector env is made with Swath's limit. EnvPool would call a termination there a truncation."""
        return self.vector and isinstance(self.source, EnvSpec) and self.source.namespace != "envpool"

    @property
    def has_single_env(self) -> bool:
        """Whether the same task can be had with `vector` off."""
        same = all(wrapper is AtariPreprocessing for wrapper, _ in self.wrappers) and "stack_num" not in self.kwargs
        return not self.vector or (isinstance(self.source, EnvSpec) and same)

    def for_new_run(self) -> "EnvRecipe":
        """One that is `strict`. A run that was begun with such a fault can only be warned."""
        return replace(self, strict=True)

    def rendering(self) -> "EnvRecipe":
        """The recipe of envs whose `render` gives a frame, unless it sets another mode."""
        mode = self._if_taken(render_mode="rgb_array") if self.copies is None else {}
        return replace(self, kwargs={**mode, **self.kwargs} if mode else self.kwargs, is_filmed=True)

    def make(
        self, count: int = 1, max_episode_length: int | None = None, render: bool = False, bare: bool = False
    ) -> Any:
        """One env; or, for a vector recipe, `count` of them in the env's own vector class.

        `bare` leaves out Gymnasium's two checking wrappers, for which one env of a group is enough.
        """
        recipe = self.rendering() if render and not self.vector else self
        try:
            return recipe._build(count, max_episode_length, bare)
        except SwathError:
            raise
        except Exception as error:
            from_pettingzoo = type(error).__module__.startswith("pettingzoo.env_registry")
            is_unknown = from_pettingzoo or isinstance(error, gymnasium.error.Error)
            if is_unknown and adopt_missing():
                return self.make(count, max_episode_length, render, bare)
            if "Gym is incompatible" in str(error) or "inherit from the gymnasium.Env" in str(error):
                raise InputError(f"{self.name} is not a gymnasium.Env; {FROM_OLD_GYM}") from error
            if is_unknown or isinstance(error, TypeError | ImportError):
                cure = "; for a vector env, set env.vector: true" * ("'num_envs'" in str(error) and not self.vector)
                if self.kwargs.keys() & (getattr(self.source, "parameters", ()) if self._is_jax_class else ()):
                    cure = "; its parameters are set under environment_parameters"
                raise InputError(f"cannot make {self.name}: {error}{cure}") from error
            raise EnvError(f"making {self.name} raised {type(error).__name__}: {error}") from error

    def _build(self, count: int, max_episode_length: int | None, bare: bool) -> Any:
        source, kwargs = own_copy((self.source, dict(self.kwargs)))
        wrappers = [own_copy((wrapper, dict(arguments))) for wrapper, arguments in self.wrappers]
        if atari.is_atari(source) and any(w is AtariPreprocessing and x.get("frame_skip") != 1 for w, x in wrappers):
            kwargs.setdefault("frameskip", 1)  # the wrapper skips frames in the emulator's place
        if not isinstance(source, EnvSpec):
            sized = self._if_taken(num_envs=count) if self.vector and not self._is_jax_class else {}
            env: Any = None if self._is_made else source(**sized | kwargs)
            env = self._one_copy(env) if self._is_made or isinstance(env, JaxEnv) else env
        elif not self.vector:
            env = gymnasium.make(replace(source, **_BARE) if bare else source, **kwargs)
        else:
            if max_episode_length is not None and self.takes_time_limit:
                own = replace(self, wrappers=()).time_limit
                kwargs["max_episode_steps"] = min(max_episode_length, own or max_episode_length)
            if atari.is_atari(source):
                preprocessing = wrappers.pop(0)[1] if wrappers and wrappers[0][0] is AtariPreprocessing else None
                env = atari.make_vector(source, count, kwargs, preprocessing)
            else:
                env = gymnasium.make_vec(source, count, "vector_entry_point", **kwargs)
        try:
            if any(kind.__module__.partition(".")[0] == "gym" for kind in type(env).__mro__):
                raise InputError(f"{self.name} is written for the old gym; {FROM_OLD_GYM}")
            maker = type(env.unwrapped) if isinstance(source, EnvSpec) else source
            for wrapper, arguments in wrappers:
                env = wrapper(env, **arguments)
            problems = () if bare else (moving_statistics(env), *_misread([(maker, kwargs), *wrappers]))
            for problem in filter(None, problems):
                if self.strict:
                    raise InputError(f"cannot train on {self.name}: {problem}")
                warnings.warn(problem, stacklevel=1)
        except BaseException:
            with suppress(EnvError):
                close_envs({self.name: env})
            raise
        return env

    def _one_copy(self, fresh: JaxEnv | None) -> Any:
        from swath.envs.functional.copies import Copies  # which load JAX
        from swath.envs.functional.single import SingleEnv

        if self.vector:
            raise InputError(f"{self.name} is a JaxEnv, which Swath batches itself; leave out vector: true")
        if fresh is not None:
            vars(self._made).update(source=self.source, kwargs=self.kwargs, copies=Copies(fresh, self.name))
        if not isinstance(self._made.copies.env, JaxGame):
            return SingleEnv(self._made.copies)
        from swath.envs.functional.turns import SingleGame  # which loads PettingZoo

        return SingleGame(self._made.copies)

    def _if_taken(self, **offered: Any) -> dict[str, Any]:
        """Those of these keywords that the source has. A registered env is given them all."""
        if isinstance(self.source, EnvSpec):
            return offered
        parameters = inspect.signature(self.source).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return {key: value for key, value in offered.items() if takes_any or key in parameters}


def _misread(calls: Sequence[tuple[Callable[..., Any], Mapping[str, Any]]]) -> Iterator[str]:
    """Arguments that are text, where the default shows that a boolean or None is meant."""
    for function, arguments in calls:
        for name, value in arguments.items():
            if isinstance(value, str) and (value == "None" or not FLAG.holds(value)):
                with suppress(KeyError, ValueError):  # there is no default to judge by
                    default = inspect.signature(function).parameters[name].default
                    if default is None if value == "None" else isinstance(default, bool):
                        cure = "null" if default is None else "false"
                        yield f"the argument {name} is the text {value!r}, which counts as true; write {cure}"
