"""`Planner`: a policy that tries out sequences of actions in a learnt model, and takes the first step of the best."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from swath import nested
from swath.connectors.actions import require_bounds
from swath.envs.group import Spaces
from swath.episodes import spaces
from swath.episodes.rows import STATE
from swath.frameworks.maths import sigmoid
from swath.nested import Array, Nested, Weights
from swath.networks.dynamics import Dynamics
from swath.policies.explorers import held_random_actions
from swath.policies.network_policy import checked_weights
from swath.policies.player import Player
from swath.policies.protocol import View

TRAINED = "trained"
"""Among the weights: whether the model has learnt. Until it has, actions are random."""


class Planner:
    """A policy that plans with the cross-entropy method in an `Ensemble`. Each step starts from the rest of the last
    plan.

    The noise behind its candidate plans is fixed, so the same episode always gets the same actions.
    """

    spaces: Spaces

    def __init__(
        self,
        env: Spaces,
        *,
        members: int,
        hidden: Sequence[int],
        horizon: int,
        candidates: int,
        rounds: int,
        gamma: float,
    ) -> None:
        require_bounds(env)
        self.spaces, self._model = env, Dynamics(env.observation, env.action, members, hidden)
        self.arguments: dict[str, Any] = {"members": members, "hidden": list(hidden), "gamma": gamma}
        """The keyword arguments that the planner was made with."""
        self.arguments |= {"horizon": horizon, "candidates": candidates, "rounds": rounds}
        self._middle, self._radius = (self._bound(side) for side in range(2))
        self.state_size = horizon * len(self._middle)
        """The length of the state kept between steps, which is the last plan."""
        noise = _smooth_noise(np.random.default_rng(0), (rounds, candidates, horizon, len(self._middle)))
        self.weights = self._model.blank_weights() | {"noise": noise, TRAINED: np.array(False)}

    def follow(self, model: Any) -> None:
        """Plan with the current weights of `model`, which is an `Ensemble`."""
        self.set_weights(self.weights | model.weights | model.statistics | {TRAINED: np.array(model.is_trained)})

    def get_weights(self) -> Weights:
        return {name: value.copy() for name, value in self.weights.items()}

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        self.weights = checked_weights(weights, self.weights)

    def greedy(self) -> Self:
        """Return a copy that later training does not change."""
        return copy.copy(self)

    def player(self, greedy: bool = True, seed: int = 0) -> Player:
        """Make a `Player`, which runs this policy one episode at a time, with its current weights."""
        return Player(self.greedy(), self.spaces, seed)

    def check_spaces(self, observation_space: Any, action_space: Any) -> None:
        """Raise `InputError` unless these spaces match the planner's."""
        spaces.require_same((self.spaces.observation, self.spaces.action), observation_space, action_space)

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        assert view.state is not None
        if not self.weights[TRAINED]:
            return held_random_actions(view), {STATE: view.state}
        starts, shape = self._model.observations.flat(view.observations), self.weights["noise"].shape[2:]
        plans = np.stack(
            [self._plan(start, last.reshape(shape)) for start, last in zip(starts, view.state, strict=True)]
        )
        actions = self._model.actions.shaped(self._middle + self._radius * plans[:, 0])
        return actions, {STATE: plans.reshape(len(plans), -1)}

    def _plan(self, start: Array, last: Array) -> Array:
        """Actions `(horizon, size)` from -1 to 1. The best plan so far is always among the candidates."""
        best = mean = np.concatenate([last[1:], last[-1:]])
        deviation = np.float32(0.8)
        for noise in self.weights["noise"]:
            plans = np.concatenate([best[None], np.clip(mean + deviation * noise[1:], -1, 1)])
            elite = plans[np.argsort(-self._returns(start, plans), kind="stable")[: max(len(plans) // 8, 2)]]
            best, mean, deviation = elite[0], elite.mean(axis=0), elite.std(axis=0)
        return best

    def _returns(self, start: Array, plans: Array) -> Array:
        """The mean over members, each of which follows every plan by its own mean prediction."""
        weights, shape = self.weights, (self.arguments["members"], len(plans))
        states, returns, alive = np.broadcast_to(start, (*shape, len(start))), np.zeros(shape), np.ones(shape)
        for actions in (self._middle + self._radius * plans).swapaxes(0, 1):
            mean, logit = self._model.expect(weights, states, np.broadcast_to(actions, (shape[0], *actions.shape)))
            outcome = weights["outcomes/mean"] + weights["outcomes/std"] * mean
            returns += alive * outcome[..., -1]
            alive *= self.arguments["gamma"] * sigmoid(-logit)
            states = self._model.observations.clipped(states + outcome[..., :-1])
        return returns.mean(axis=0)

    def _bound(self, side: int) -> Array:
        fields = nested.leaves(spaces.fields(self.spaces.action, "action"))
        return np.concatenate([np.ravel(spaces.middle_and_radius(each)[side]) for each in fields], dtype=np.float32)


def _smooth_noise(rng: np.random.Generator, shape: tuple[int, int, int, int]) -> Array:
    """Normal, and correlated in time from not at all to nearly wholly, since plans that jitter go nowhere. Some of it
    is small, since a task may need far less than its bounds allow."""
    noise, kept = rng.standard_normal(shape), 1 - np.geomspace(1, 0.02, shape[1])[:, None]
    for t in range(1, shape[2]):
        noise[:, :, t] = kept * noise[:, :, t - 1] + np.sqrt(1 - kept**2) * noise[:, :, t]
    sizes = rng.permutation(np.minimum(np.geomspace(0.03, 3, shape[1]), 1))
    return (noise * sizes[:, None, None]).astype(np.float32)
