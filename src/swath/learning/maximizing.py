"""`Maximizing`: what holds a policy near its data."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from swath.frameworks import stop_gradient
from swath.learning.off_policy import OffPolicy
from swath.nested import Array, Nested
from swath.networks.predictions import Prediction
from swath.settings import Count, Schedule, scheduled_or_none

LEASH = 0.2
"""In half-ranges of each action."""


class Maximizing(OffPolicy):
    """An off-policy algorithm whose policy maximizes Q-values, such as DQN, SAC or TD3. Nothing corrects the Q-value of
    an action that is missing from the data, so `cloning` can keep the policy near the data."""

    n_step: Count = 3
    """The n of n-step returns: how many rewards are summed before bootstrapping."""
    cloning: Annotated[float | Schedule | None, pydantic.PlainValidator(scheduled_or_none)] = None
    """The weight of a behaviour-cloning term that keeps the policy near the actions in the replay buffer. It defaults
    to 1 with a `dataset`. With `init_from` it falls from 1 to 0 over the first half of the run."""

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that depend on the run's length and config, such as that of `cloning`."""
        settings = super().defaults_for(steps, given)["algorithm"]
        if given.get("init_from"):
            settings["cloning"] = {"start": 1.0, "end": 0.0, "steps": steps // 2 + 1}
        return {"algorithm": settings | ({"cloning": 1.0} if given.get("dataset") else {})}

    def straying(self, now: Prediction, actions: Nested, settings: dict[str, Array]) -> Array:
        """The behaviour-cloning term of an actor's loss, from the squared distance between its `actions` and those in
        the data. Without `cloning` it is 0.

        TD3+BC (Fujimoto and Gu, 2021) weights this by the size of the Q-values, which a constant added to the reward
        would change. Here the weight is their slope, so on any task the policy settles about `0.2 / cloning` from the
        data, in units of half the action's range.
        """
        if "cloning" not in settings:
            return 0.0
        model, steps = now.bound, now.windows
        xp, vectors = model.xp, model.network.action_vectors
        squares = xp.sum((vectors(actions) - vectors(steps.actions)) ** 2, axis=-1)
        gains = (now.frozen.min_q(actions) - now.frozen.min_q(steps.actions)) / model.value_scale
        slope = xp.sqrt(stop_gradient(steps.mean(gains**2) / (steps.mean(squares) + 1e-12)))
        return settings["cloning"] * slope * steps.mean(squares) / (2 * LEASH)
