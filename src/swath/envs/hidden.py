"""`swath/CartPoleHiddenVelocity-v1`, a task that needs memory or history. Importing this module registers it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

_SHOWN = np.array([True, False, True, False])


class CartPoleHiddenVelocity(CartPoleEnv):
    """CartPole that shows the cart's position and the pole's angle, and zeros in place of their velocities."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(seed=seed, options=options)
        return np.where(_SHOWN, observation, 0), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = super().step(action)  # type: ignore[no-untyped-call]
        return np.where(_SHOWN, observation, 0), reward, terminated, truncated, info


gymnasium.register(
    "swath/CartPoleHiddenVelocity-v1",
    "swath.envs.hidden:CartPoleHiddenVelocity",
    max_episode_steps=500,
    reward_threshold=475,
)
