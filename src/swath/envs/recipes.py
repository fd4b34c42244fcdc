"""`EnvRecipe`: how to make an env, in a form that can be sent to another process."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from swath.envs.names import find_env, find_wrapper
from swath.errors import EnvError, InputError, SwathError, suggest
from swath.files import references

_BARE: dict[str, Any] = {"order_enforce": False, "disable_env_checker": True}


def make_env(env: Any, **kwargs: Any) -> Any:
    """One env as training makes it, with its wrappers, from what `env:` takes or from `run.config.env`.

    `kwargs`, such as `render_mode`, are laid over its own. An id with `vector: true` gives its single env.
    """
    recipe = EnvRecipe.of(dict(env) if hasattr(env, "model_dump") else env)
    if recipe.vector and (recipe.wrappers or not isinstance(recipe.source, EnvSpec)):
        raise InputError(f"{recipe.name} is made or wrapped as a vector env, so there is no single one to make")
    return replace(recipe, kwargs={**recipe.kwargs, **kwargs}, vector=False).make()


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
        source = find_env(options.pop("id", None))
        if options.get("vector") and isinstance(source, EnvSpec) and source.vector_entry_point is None:
            raise InputError(f"{source.id} has no vector implementation of its own; leave out vector: true")
        references.refuse_python_only(options.get("kwargs"), "env's argument")
        wrappers = [find_wrapper(each, bool(options.get("vector"))) for each in options.pop("wrappers", ())]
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

    def rendering(self) -> "EnvRecipe":
        """The recipe of envs whose `render` gives a frame, unless it sets another mode."""
        return replace(self, kwargs={**self._if_taken(render_mode="rgb_array"), **self.kwargs})

    def make(
        self, count: int = 1, max_episode_length: int | None = None, render: bool = False, bare: bool = False
    ) -> Any:
        """One env; or, for a vector recipe, `count` of them in the env's own vector class.

        `bare` leaves out Gymnasium's two checking wrappers, for which one env of a group is enough.
        """
        kwargs = dict((self.rendering() if render and not self.vector else self).kwargs)
        try:
            if not isinstance(self.source, EnvSpec):
                env = self.source(**(self._if_taken(num_envs=count) if self.vector else {}) | kwargs)
            elif self.vector:
                if max_episode_length is not None:
                    own = replace(self, wrappers=()).time_limit
                    kwargs["max_episode_steps"] = min(max_episode_length, own or max_episode_length)
                env = gymnasium.make_vec(self.source, count, "vector_entry_point", **kwargs)
            else:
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

    def _if_taken(self, **offered: Any) -> dict[str, Any]:
        """Those of these keywords that the source has. A registered env is given them all."""
        if isinstance(self.source, EnvSpec):
            return offered
        parameters = inspect.signature(self.source).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return {key: value for key, value in offered.items() if takes_any or key in parameters}
