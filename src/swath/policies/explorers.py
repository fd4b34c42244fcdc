"""Explorers: how to depart from the greedy action. Any of them runs with any off-policy algorithm.

An explorer gives actions from a `Choice` and an amount, which is the present value of the `exploration` setting.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import gymnasium
import numpy as np

from swath import nested
from swath.episodes import spaces
from swath.errors import InputError
from swath.files import references
from swath.files.signatures import require_function
from swath.frameworks import namespace
from swath.frameworks.maths import where_rows
from swath.nested import Array, Frozen, Nested
from swath.networks.noise import Noise
from swath.policies.protocol import View, arrays_of, random_actions, require_pure

AMOUNTS, WARMING_UP = "explorer/amounts", "explorer/warming_up"
"""What an exploring policy takes along with its weights."""


@dataclass(slots=True)
class Choice:
    """What an explorer chooses from, for a batch of agents."""

    view: View
    """What the policy sees, including the observations, action masks and `noise`."""
    distribution: Any
    """The action distribution that the policy's head gave."""
    has_values: bool = True
    """Whether that is Q-values, and not a policy that draws its own actions."""

    @property
    def outputs(self) -> Nested:
        """The Q-values, with -1e9 for illegal actions, or else the parameters of the policy's distribution."""
        return self.distribution.outputs

    @property
    def greedy(self) -> Nested:
        """The greedy actions."""
        return self.distribution.mode()

    def sample(self) -> Nested:
        """Sample actions from the policy's own distribution, or from the softmax of the Q-values."""
        if not hasattr(self.distribution, "sample") or (actions := self.distribution.sample(self.view.noise)) is None:
            raise InputError("this explorer needs the head's distribution to have sample(noise)")
        return actions

    def random(self) -> Nested:
        """Sample uniformly from the legal actions."""
        return random_actions(self.view)


def greedy(choice: Choice, amount: float) -> Nested:
    return choice.greedy


def stochastic(choice: Choice, amount: float) -> Nested:
    """The policy's own randomness."""
    return choice.sample()


def epsilon_greedy(choice: Choice, epsilon: float) -> Nested:
    """A random legal action with probability ε."""
    return _sometimes_random(choice.view, choice.greedy, epsilon)


def persistent(choice: Choice, epsilon: float) -> Nested:
    """A random action for a share ε of the steps, held for a random time (Dabney et al., 2021); else the policy's own.

    Random actions that change at every step cancel out, and so stay near where they began.
    """
    return _sometimes_random(_holding(choice.view), choice.greedy if choice.has_values else choice.sample(), epsilon)


def held_random_actions(view: View) -> Nested:
    return random_actions(_holding(view))


def _holding(view: View) -> View:
    """The view with uniform numbers that last: one to decide by, and enough for a random action."""
    count = 1 if view.action_masks is None else 1 + view.action_masks.shape[1]
    if type(view.action_space) is not gymnasium.spaces.Discrete:
        count += sum(math.prod(each.shape) for each in nested.leaves(spaces.fields(view.action_space, "action")))
    noise = cast(Noise, _Dealt(view.noise.held(count), view.noise))
    return View(view.observations, view.action_masks, view.recent, view.state, noise, view.action_space)


class _Dealt:
    """Noise whose uniform numbers are the columns of an array, in turn."""

    def __init__(self, numbers: Array, noise: Noise) -> None:
        self._numbers, self.normal = numbers, noise.normal

    def uniform(self, size: int) -> Array:
        dealt, self._numbers = self._numbers[:, :size], self._numbers[:, size:]
        return dealt


def _sometimes_random(view: View, actions: Nested, epsilon: float) -> Nested:
    draws, space = view.noise.uniform(1)[:, 0], view.action_space
    explores = draws < epsilon
    if type(space) is gymnasium.spaces.Discrete:
        # A draw below ε is uniform below it, so it can choose the action too, and most steps need no more.
        masks = view.action_masks
        if type(actions) is not np.ndarray:  # being compiled, in 32 bits, where a share may round to 1
            shares = (xp := namespace(actions)).minimum(draws / epsilon, 1 - 2**-24)
            return xp.where(explores, _legal_action(shares, masks, space), actions)
        if len(rows := explores.nonzero()[0]):
            actions[rows] = _legal_action(draws[rows] / epsilon, None if masks is None else masks[rows], space)
        return actions
    return where_rows(explores, random_actions(view), actions)


def _legal_action(shares: Array, masks: Array | None, space: Any) -> Array:
    """The one that lies at each share of the way through them."""
    if masks is None:
        places = (shares * int(space.n)).astype(np.int64)
    else:
        legal = masks.cumsum(axis=1)
        places = (legal > (shares * legal[:, -1])[:, None]).argmax(axis=1)
    return places + space.start if space.start else places


def softmax(choice: Choice, temperature: float) -> Nested:
    """Each legal action with a probability that grows as `exp(Q / temperature)`."""
    scores = choice.outputs + temperature * choice.view.noise.gumbel(choice.outputs.shape[1])
    masks, space = choice.view.action_masks, cast(gymnasium.spaces.Discrete, choice.view.action_space)
    return (scores if masks is None else namespace(scores).where(masks, scores, -np.inf)).argmax(-1) + space.start


def gaussian(choice: Choice, deviation: float) -> Nested:
    """Noise on the greedy action, with a deviation in units of half the action's range."""

    def jitter(space: gymnasium.spaces.Box, best: Array) -> Array:
        noise = choice.view.noise.normal(best[0].size).reshape(best.shape)
        return (best + deviation * spaces.middle_and_radius(space)[1] * noise).clip(space.low, space.high)

    return nested.map_leaves(jitter, spaces.fields(choice.view.action_space, "action"), choice.greedy)


BUILT_IN = {each.__name__: each for each in (greedy, stochastic, epsilon_greedy, persistent, softmax, gaussian)}


class Exploring:
    """`policy` with an explorer's choices, and with uniformly random ones while it warms up.

    The policy needs `decide(view)` and `action_space`. With `records_values`, each step
    keeps its action's value and the best one's.
    """

    def __init__(self, policy: Any, explorer: Any, records_values: bool = False) -> None:
        self.policy, self.explorer = policy, references.build(explorer, "explorer", BUILT_IN)
        is_discrete = isinstance(policy.action_space, gymnasium.spaces.Discrete)
        require_function(self.explorer, "an explorer that is not built in", "choice", "amount")
        if (self.explorer is softmax and not is_discrete) or (self.explorer is gaussian and is_discrete):
            raise InputError(f"the {self.explorer.__name__} explorer cannot choose from {policy.action_space}")
        for name in ("lookback", "row_lookback", "state_size", "to_env", "check_spaces"):
            if hasattr(policy, name):
                setattr(self, name, getattr(policy, name))
        self._records_values, self._worker = records_values, 0
        self._amount, self._warming_up = 0.0, False
        self._has_values = getattr(policy, "is_greedy", True)

    def join(self, worker: int) -> None:
        self._worker = worker

    def update(self, amounts: list[float], warming_up: bool = False) -> dict[str, Array]:
        """The agent update that brings workers the present weights, and one amount for all or one each."""
        return self.policy.weights | {AMOUNTS: np.array(amounts), WARMING_UP: np.array(warming_up)}  # type: ignore[no-any-return]

    def get_weights(self) -> dict[str, Array]:
        return self.policy.get_weights()  # type: ignore[no-any-return]

    def set_weights(self, weights: Mapping[str, Array]) -> None:
        own = Frozen(weights) if type(weights) is Frozen else dict(weights)
        if AMOUNTS in own:
            amounts, self._warming_up = own.pop(AMOUNTS), bool(own.pop(WARMING_UP))
            self._amount = float(amounts[self._worker % len(amounts)])
        self.policy.set_weights(own)

    def arrays(self) -> Nested:
        require_pure(self.explorer, "explorer")
        return arrays_of(self.policy), None if self._warming_up else np.float32(self._amount)

    def with_arrays(self, arrays: Nested) -> "Exploring":
        twin = copy.copy(self)
        twin.policy, twin._amount = self.policy.with_arrays(arrays[0]), arrays[1]
        return twin

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        distribution, extras = self.policy.decide(view)
        view.action_space = self.policy.action_space
        choice = Choice(view, distribution, self._has_values)
        actions = choice.random() if self._warming_up else self.explorer(choice, self._amount)
        if self._records_values:
            outputs = choice.outputs
            extras["best_values"] = outputs.max(axis=1)
            extras["action_values"] = outputs[np.arange(len(outputs)), actions - self.policy.action_space.start]
        return actions, extras
