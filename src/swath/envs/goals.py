"""`GoalRules`: what a goal env would have given for another goal."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from swath import nested
from swath.envs.calls import mask_method
from swath.envs.closing import close_envs
from swath.envs.recipes import EnvRecipe
from swath.episodes import spaces
from swath.errors import InputError
from swath.nested import Array, Nested

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
_PROBED_STEPS = 32
_COPY = "the rules come from a copy of the env that gets env.kwargs, but no environment_parameters"


class GoalRules:
    """An env's `compute_reward` and `compute_terminated`, for batches of goals.

    It keeps an env of its own, which it plays once to try them.
    """

    ends_at_goal: bool
    """Whether `compute_terminated` says that reaching a goal ends an episode."""

    def __init__(self, recipe: EnvRecipe | None) -> None:
        env = replace(recipe, vector=False).make() if recipe and recipe.has_single_env else None
        self.close = partial(close_envs, {"the env": env} if env else {})
        try:
            if not isinstance(env, gymnasium.Env):
                raise InputError("hindsight needs a Gymnasium env of one agent, which can be made without vector: true")
            self._read(env)
        except BaseException:
            self.close()
            raise

    @property
    def says_when_to_end(self) -> bool:
        return self._terminated is not None

    def rewards(self, achieved: Nested, desired: Nested) -> Array:
        assert self._reward is not None
        count = len(nested.leaves(achieved)[0])
        try:
            rewards = np.asarray(self._reward(self._typed(achieved), self._typed(desired), {}), np.float64)
        except Exception as error:
            raise InputError(
                f"hindsight calls the env's compute_reward with batches of goals and an empty info, and it raised "
                f"{type(error).__name__}: {error}; whatever else it needs belongs in {ACHIEVED}"
            ) from error
        if rewards.shape not in ((count,), (count, 1)) or not np.isfinite(rewards).all():
            raise InputError(
                f"hindsight needs compute_reward to give one finite reward for each of a batch of goals, and for "
                f"{count} it gave {np.array2string(rewards, threshold=6)}; reduce along the last axis, with axis=-1"
            )
        return rewards.ravel()

    def terminated(self, achieved: Nested, desired: Nested) -> Array:
        """Many envs' `compute_terminated` takes only one pair of goals, and is then called for each."""
        assert self._terminated is not None
        achieved, desired = self._typed(achieved), self._typed(desired)
        if self._is_batched:
            return np.ravel(self._terminated(achieved, desired, {})).astype(bool)
        pairs = zip(nested.unbatch(achieved), nested.unbatch(desired), strict=True)
        return np.array([bool(self._terminated(*pair, {})) for pair in pairs], bool)

    def differing(self, achieved: Nested, desired: Nested, rewards: Array, terminated: Array) -> list[str]:
        """In words, each of these real steps that the rules contradict."""
        computed = self.rewards(achieved, desired)
        differs = ~np.isclose(computed, rewards, rtol=1e-3, atol=1e-4 * np.abs(rewards).max(initial=0))
        went_on = self.terminated(achieved, desired) & ~terminated if self.says_when_to_end else ()
        endings = [f"hindsight needs an episode to end where compute_terminated says so, and one went on; {_COPY}"]
        return endings * int(np.sum(went_on)) + [
            f"hindsight needs the env's reward to be compute_reward({ACHIEVED}, {DESIRED}, {{}}), which gave "
            f"{ours:g} where a step gave {theirs:g}; a wrapper that changes rewards needs a compute_reward too, "
            f"and {_COPY}"
            for ours, theirs in zip(computed[differs], rewards[differs], strict=True)
        ]

    def _read(self, env: Any) -> None:
        space = env.observation_space
        if not isinstance(space, gymnasium.spaces.Dict) or not space.keys() >= {ACHIEVED, DESIRED}:
            raise InputError(
                f"hindsight needs a goal env, whose observation is a Dict with {ACHIEVED} and {DESIRED}, not {space}"
            )
        self._fields, reached = (spaces.fields(space[key], key) for key in (DESIRED, ACHIEVED))
        if nested.map_leaves(_kind, self._fields) != nested.map_leaves(_kind, reached):
            raise InputError(f"hindsight needs {ACHIEVED} and {DESIRED} to be alike, and the env has {space}")
        self._reward, self._terminated = (_method(env, f"compute_{name}") for name in ("reward", "terminated"))
        if self._reward is None:
            raise InputError(f"hindsight needs the env to have compute_reward({ACHIEVED}, {DESIRED}, info)")
        self._is_batched = self.ends_at_goal = False
        achieved, desired, rewards, terminated = _played(env)
        if self._terminated is not None:
            self._try_out_endings(achieved, desired)
        for message in self.differing(achieved, desired, rewards, terminated):
            raise InputError(message)

    def _typed(self, goals: Nested) -> Nested:
        """Copies in the env's own dtypes. Replay holds every Box as floats."""
        return nested.map_leaves(lambda space, x: x.astype(space.dtype), self._fields, goals)

    def _try_out_endings(self, achieved: Nested, desired: Nested) -> None:
        assert self._terminated is not None
        pairs = nested.concatenate([achieved, achieved]), nested.concatenate([desired, achieved])
        with suppress(Exception):
            self._is_batched = np.size(self._terminated(*map(self._typed, pairs), {})) == 2 * _PROBED_STEPS
        try:
            self.ends_at_goal = bool(self.terminated(*pairs)[_PROBED_STEPS:].all())
        except NotImplementedError:
            self._terminated = None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"hindsight calls compute_terminated with an empty info, and it raised {cause}") from error


def _kind(space: Any) -> str:
    return str(space) if hasattr(space, "start") else f"{type(space).__name__}{space.shape}"


def _method(env: Any, name: str) -> Callable[..., Any] | None:
    """That of the outermost wrapper which has one."""
    return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None


def _played(env: Any) -> tuple[Nested, Nested, Array, Array]:
    """The achieved goals, desired goals, rewards and terminations of some random steps."""
    env.action_space.seed(0)
    steps, (observation, info) = [], env.reset(seed=0)
    for _ in range(_PROBED_STEPS):
        desired = nested.map_leaves(np.array, observation[DESIRED])
        observation, reward, terminated, truncated, info = env.step(_legal_action(env, observation, info))
        achieved = nested.map_leaves(np.array, observation[ACHIEVED])
        steps.append((achieved, desired, np.float64(np.sum(reward)), np.any(terminated)))
        if terminated or truncated:
            observation, info = env.reset()
    return nested.batch(steps)  # type: ignore[no-any-return]


def _legal_action(env: Any, observation: Any, info: dict[str, Any]) -> Any:
    space, mask = env.action_space, observation.get(spaces.MASK_KEY, info.get(spaces.MASK_KEY))
    if mask is None and (method := mask_method(env)):
        mask = method()
    if mask is None or not isinstance(space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete):
        return space.sample()
    parts: Any = tuple(np.split(spaces.flat_mask(mask).astype(np.int8), np.cumsum(spaces.mask_sizes(space))[:-1]))
    return space.sample(parts if space.shape else parts[0])
