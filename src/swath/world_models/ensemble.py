"""`Ensemble`: probabilistic neural models of an env's dynamics (Chua et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from swath import nested, seeds
from swath.connectors.moments import Moments
from swath.episodes.batch import EpisodeBatch
from swath.episodes.rollouts import pack_rollouts
from swath.episodes.windows import Windows
from swath.errors import InputError, LearningError
from swath.frameworks import namespace
from swath.frameworks.maths import as_float, softplus
from swath.learning.frameworks import make_optimizer
from swath.learning.optimizer import Layout, Objective, Placement, take_steps
from swath.learning.rules import RATE, Adam, Move
from swath.nested import Array, Nested, Weights
from swath.networks.dynamics import Dynamics
from swath.networks.noise import Noise
from swath.policies.protocol import View
from swath.replay.buffer import ReplayBuffer

BURST = 32
"""Gradient steps are taken this many at a time, so that one shape is compiled."""


class Ensemble(Dynamics):
    """A `Model` of the env, made of `members` networks. Each predicts a Gaussian over the change in the observation and
    the reward, and the probability of termination.

    Real steps are stored in `replay`. Training begins after `starts` steps, and takes `updates_per_step` gradient steps
    for each real step, including those first ones. In each, every member samples its own `batch_size` windows of
    `window` steps. `placement` may be just a framework's name.
    """

    def __init__(
        self,
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        replay: ReplayBuffer,
        placement: Placement | str = "jax",
        *,
        seed: int = 0,
        members: int = 5,
        hidden: Sequence[int] = (64, 64),
        window: int = 1,
        batch_size: int = 64,
        learning_rate: float = 1e-3,
        updates_per_step: float = 1.0,
        starts: int = 0,
    ) -> None:
        super().__init__(observation_space, action_space, members, hidden)
        self.replay, self.learning_rate = replay, learning_rate
        self.rollout_length = 1
        """The maximum number of steps that `imagine` takes from one real observation."""
        self._shape, self._per_step, self._starts = (BURST, members, batch_size, window), updates_per_step, starts
        self._rng = rng = seeds.generator(seed, "dynamics")
        self._moments = {name: Moments.empty((size,)) for name, size in self.sizes.items()}
        self._steps = self._terminations = self._updates = self._rollouts = 0

        self.weights = self.mlp.initial_weights(rng)
        self._layout = Layout(self.weights)
        placement = Placement(placement) if isinstance(placement, str) else replace(placement, learners=1)
        objective = Objective([(self.loss, 1)], [Move(tuple(self.weights), Adam(eps=1e-8))], max_grad_norm=10.0)
        self._optimizer = make_optimizer(placement, objective, self._layout, self.weights, {})

    @property
    def is_trained(self) -> bool:
        return self._updates > 0

    @property
    def statistics(self) -> Weights:
        """What standardises the networks' inputs and outputs. An env that never terminated is not imagined to."""
        odds = (self._terminations + 1e-9) / (self._steps - self._terminations + 1e-9)
        scales = {"log_odds": np.array([math.log(odds)], np.float32)}
        for name, moments in self._moments.items():
            scales |= {f"{name}/mean": moments.mean, f"{name}/std": moments.std}
        # An input that has been constant may yet move, and must not then be magnified without bound.
        return scales | {"inputs/std": np.where(self._moments["inputs"].varies, scales["inputs/std"], np.float32(1))}

    def loss(
        self, weights: Weights, columns: Nested, minibatch: Nested, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        """Minus the log-likelihood of windows `(members, B, size)`. Each step starts where the last was predicted
        to lead, as in a rollout.
        """
        windows, xp = Windows(columns, *minibatch), namespace(minibatch[0])
        actions, following = self.actions.flat(windows.actions), self.observations.flat(windows.next_observations)
        rewards, terminated = as_float(windows.rewards)[..., None], as_float(windows.terminated)
        state, losses = self.observations.flat(windows.observations)[:, :, 0, :], []
        for t in range(windows.rows.shape[-1]):
            mean, log_variance, logit = self.predict(weights, state, actions[:, :, t, :])
            outcome = xp.concat([following[:, :, t, :] - state, rewards[:, :, t, :]], axis=-1)
            errors = (outcome - weights["outcomes/mean"]) / weights["outcomes/std"] - mean
            errors = xp.where(windows.mask[:, :, t, None], errors, 0.0)
            gaussian = 0.5 * xp.sum(errors * errors * xp.exp(-log_variance) + log_variance, axis=-1)
            losses.append(gaussian + softplus(logit) - terminated[:, :, t] * logit)
            state = state + (weights["outcomes/mean"] + weights["outcomes/std"] * mean)[..., :-1]
        return windows.mean(xp.stack(losses, axis=-1)), {}

    def learn(self, batch: EpisodeBatch) -> dict[str, Any]:
        """Store a batch of real steps, train, and return metrics. `model_error` is the squared error of the members'
        mean prediction on the batch before training on it, divided by the variance of the targets."""
        steps, metrics = batch.steps(), {}
        observations, actions = self.observations.flat(steps.observations), self.actions.flat(steps.actions)
        _require_resolved(steps.observations, steps.next_observations)
        outcomes = np.column_stack([self.observations.flat(steps.next_observations) - observations, steps.rewards])
        for name, values in (("inputs", np.hstack([observations, actions])), ("outcomes", outcomes)):
            self._moments[name] = self._moments[name].including(values)
        self._steps, self._terminations = self._steps + len(steps), self._terminations + int(steps.terminated.sum())
        self.replay.add(batch)
        if self.is_trained:
            mean = self.predict(self.weights | self.statistics, observations[None], actions[None])[0].mean(axis=0)
            _, middle, scale = self._moments["outcomes"]
            metrics["model_error"] = float(np.mean(np.square((outcomes - middle) / scale - mean)))
        losses = []
        while self._steps >= self._starts and self._updates < self._steps * self._per_step:
            losses.append(self._train())
        return metrics | ({"model_loss": float(np.mean(losses))} if losses else {})

    def _train(self) -> float:
        drawn = self.replay.sample(math.prod(self._shape[:-1]), self._shape[-1], pad=True, uniform=True)
        columns = {name: drawn.columns[name] for name in ("observations", "actions", "rewards", "terminated")}
        stacks = drawn.rows.reshape(self._shape), drawn.mask.reshape(self._shape)
        try:
            metrics = take_steps(self._optimizer, self.statistics, columns, stacks, BURST, {RATE: self.learning_rate})
        except LearningError:
            raise LearningError("an update of the dynamics model was not finite; lower its learning rate") from None
        self.weights, self._updates = self._optimizer.weights(), self._updates + BURST
        return float(metrics["loss"])

    def imagine(self, steps: int, policy: Any = None) -> EpisodeBatch:
        """Imagine rollouts from real observations, each as an episode of its own. Every step uses a random member."""
        if policy is None or any(getattr(policy, name, None) for name in ("lookback", "state_size")):
            raise InputError("imagining needs a policy that acts on the present observation alone")
        members, length = self._shape[1], self.rollout_length
        count, weights = members * math.ceil(steps / length / members), self.weights | self.statistics
        observations = [nested.take(self.replay.sample(count, uniform=True).observations, np.s_[:, 0])]
        noise = Noise(int(self._rng.integers(1 << 62)), [()], count)
        actions, rewards, ends = [], [], []
        for _ in range(length):
            actions.append(policy.act(View(observations[-1], None, None, None, noise, self.actions.space))[0])
            state = self.observations.flat(observations[-1])
            outcome, ended = self._draw_step(weights, state, self.actions.flat(actions[-1]))
            observations.append(self.observations.shaped(state + outcome[:, :-1]))
            rewards.append(outcome[:, -1])
            ends.append(ended)
        ids, self._rollouts = self._rollouts + np.arange(count), self._rollouts + count
        actions = [nested.map_leaves(lambda x: np.asarray(x, np.float32), each) for each in actions]
        seen, acted = {"observations": nested.batch(observations)}, {"actions": nested.batch(actions)}
        columns, chunks = pack_rollouts(ids, seen, acted, np.array(rewards), np.array(ends))
        return EpisodeBatch(columns, chunks, {}, self.observations.space, self.actions.space)

    def _draw_step(self, weights: Weights, state: Array, actions: Array) -> tuple[Array, Array]:
        dealt = self._rng.permutation(len(state)).reshape(self._shape[1], -1)
        mean, log_variance, logit = self.predict(weights, state[dealt], actions[dealt])
        drawn = mean + np.exp(0.5 * log_variance) * self._rng.standard_normal(mean.shape, np.float32)
        outcome, ended = np.empty((len(state), self.sizes["outcomes"]), np.float32), np.empty(len(state), bool)
        outcome[dealt] = weights["outcomes/mean"] + weights["outcomes/std"] * drawn
        ended[dealt] = self._rng.logistic(size=logit.shape) < logit
        return outcome, ended

    def get_state(self) -> dict[str, Any]:
        return {
            "optimizer": self._optimizer.get_state(),
            "shapes": self._layout.shapes,
            "replay": self.replay.get_state(),
            "moments": {name: tuple(moments) for name, moments in self._moments.items()},
            "counts": (self._steps, self._terminations, self._updates, self._rollouts),
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["shapes"] != self._layout.shapes:
            raise InputError(
                "the checkpoint's dynamics model has another size; put back ensemble_size and model_hidden"
            )
        self._optimizer.set_state({"statistics": {}, "rules": None} | state["optimizer"])
        self.weights = self._optimizer.weights()
        self.replay.set_state(state["replay"])
        self._moments = {name: Moments(*moments) for name, moments in state["moments"].items()}
        self._steps, self._terminations, self._updates, self._rollouts = state["counts"]
        if self._updates:  # if `updates_per_step` has been changed, that applies from here on
            self._updates = BURST * math.ceil(self._steps * self._per_step / BURST)
        self._rng.bit_generator.state = state["rng"]


def _require_resolved(observations: Nested, following: Nested) -> None:
    """The model computes in float32, which may round away the changes of a float64 far from zero."""
    named = nested.named_leaves(observations, "observation")
    for (name, now), then in zip(named, nested.leaves(following), strict=True):
        change, rounding = (np.abs(x).max(axis=0, initial=0) for x in (then - now, now - now.astype(np.float32)))
        if ((rounding > 0.01) & (rounding > change / 10) & (change > 0)).any():
            raise InputError(
                f"{name} lies too far from zero, at {np.abs(now).max():.3g}, for a model of the dynamics to see it "
                "change; subtract that offset in the env"
            )
