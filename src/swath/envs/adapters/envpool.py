"""`envpool/HalfCheetah-v5`: EnvPool's envs as a vector env that takes a seed, and resets only when it is told to."""

import warnings
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from swath import nested
from swath.errors import InputError, require
from swath.nested import Nested

envpool = require("envpool", extra="envpool")
warnings.filterwarnings("ignore", ".*Box (low|high)'s precision lowered")  # by EnvPool, for each pool

_BOOKKEEPING = "env_id", "players", "elapsed_step"
_NO_LIMIT = 2**31 - 1


def names() -> list[str]:
    return [name for name in envpool.list_all_envs() if "/" not in name]


def source(name: str) -> EnvSpec:
    limit = envpool.make_spec(name).config.max_episode_steps
    return EnvSpec(
        f"envpool/{name}",
        f"{__name__}:Single",
        max_episode_steps=None if limit == _NO_LIMIT else limit,
        kwargs={"task_id": name},
        vector_entry_point=f"{__name__}:Pool",
    )


class Pool(VectorEnv[Any, Any, Any]):
    """EnvPool's seeds are fixed when a pool is made, so a reset with a seed makes one. The arguments are its own."""

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}  # noqa: RUF012

    def __init__(self, task_id: str, num_envs: int, render_mode: str | None = None, **options: Any) -> None:
        for name in sorted(options.keys() & {"batch_size", "seed", "env_seed"}):
            raise InputError(f"Swath sets EnvPool's {name} from the run's config; leave it out of env.kwargs")
        spec = envpool.make_spec(task_id, **options)
        if spec.config.max_num_players > 1:
            raise InputError(f"envpool/{task_id} has several players, and only EnvPool's envs of one agent can be used")
        self.num_envs, self.render_mode = num_envs, render_mode
        self.pool: Any = None
        self._task_id, self._options = task_id, options | ({"render_mode": render_mode} if render_mode else {})
        self.single_observation_space = spec.gymnasium_observation_space
        self.single_action_space = spec.gymnasium_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nested, dict[str, Any]]:
        """The rows of the envs that are not reset are zeros."""
        if seed is not None or self.pool is None:
            self.close_extras()
            first = int(np.random.default_rng(seed).integers(2**30))
            self.pool = envpool.make_gymnasium(self._task_id, num_envs=self.num_envs, seed=first, **self._options)
        observations, infos = self.pool.reset(options=options)
        return nested.spread((observations, _own(infos)), infos["env_id"], self.num_envs)  # type: ignore[no-any-return]

    def step(self, actions: Nested) -> Any:
        *results, infos = self.pool.step(actions)
        return *results, _own(infos)

    def close_extras(self, **kwargs: Any) -> None:
        if self.pool is not None:
            self.pool.close()


class Single(gymnasium.Env[Any, Any]):
    """A pool of one, for videos and `make_env`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, task_id: str, render_mode: str | None = None, **options: Any) -> None:
        self._pool, self.render_mode = Pool(task_id, 1, render_mode, **options), render_mode
        self.observation_space, self.action_space = self._pool.single_observation_space, self._pool.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        return nested.take(self._pool.reset(seed=seed), 0)

    def step(self, action: Nested) -> Any:
        observation, reward, terminated, truncated, info = nested.take(self._pool.step(nested.batch([action])), 0)
        return observation, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._pool.pool.render()[0]

    def close(self) -> None:
        self._pool.close()


def _own(infos: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in infos.items() if key not in _BOOKKEEPING}
