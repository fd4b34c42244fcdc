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
    """One whose policy seeks the highest Q-value. Nothing corrects that of an action which the data lacks."""

    n_step: Count = 3
    cloning: Annotated[float | Schedule | None, pydantic.PlainValidator(scheduled_or_none)] = None
    """How strongly the policy is held near the actions in replay. By default 1 with a dataset; with `init_from`
    it falls from there to 0 over the first half of the run."""

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        settings = super().defaults_for(steps, given)["algorithm"]
        if given.get("init_from"):
            settings["cloning"] = {"start": 1.0, "end": 0.0, "steps": steps // 2 + 1}
        return {"algorithm": settings | ({"cloning": 1.0} if given.get("dataset") else {})}

    def straying(self, now: Prediction, actions: Nested, settings: dict[str, Array]) -> Array:
        """For an actor's loss: the squared distance of its `actions` from those taken. Without `cloning` it is 0.

        TD3+BC (Fujimoto and Gu, 2021) weighs this by the size of the Q-values, which a constant reward would change.
        Here the weight is their slope, so that the policy settles about `LEASH / cloning` from the data on any task.
        """
        if "cloning" not in settings:
            return 0.0
        model, steps = now.bound, now.windows
        xp, vectors = model.xp, model.network.action_vectors
        squares = xp.sum((vectors(actions) - vectors(steps.actions)) ** 2, axis=-1)
        gains = (now.frozen.min_q(actions) - now.frozen.min_q(steps.actions)) / model.value_scale
        slope = xp.sqrt(stop_gradient(steps.mean(gains**2) / (steps.mean(squares) + 1e-12)))
        return settings["cloning"] * slope * steps.mean(squares) / (2 * LEASH)
