"""`DatasetSampler`: recorded episodes in the place of a sampler's."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import gymnasium
import numpy as np

from swath import nested, seeds
from swath.connectors.actions import ClipActions, RescaleActions
from swath.connectors.protocol import name_of
from swath.datasets.dataset import Dataset, take_steps
from swath.envs.group import DEFAULT
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.episodes.episode import Episode
from swath.episodes.rows import STATE
from swath.errors import InputError
from swath.nested import Array
from swath.networks.noise import Noise
from swath.policies.history import AgentHistory
from swath.sampling.factory import WorkerFactory


class DatasetSampler:
    """Shuffled passes over whole episodes, with the columns that a worker running `policy` would have stored.

    It has the part of `Sampler` that a run uses. `factory` gives the env, the seed and the size of a batch.
    """

    restarts = dropped_steps = lag = 0

    def __init__(self, dataset: Dataset, factory: WorkerFactory, policy: Any) -> None:
        self.dataset, self.factory, self._policy = dataset, factory, policy
        self._spaces = factory.spaces()[DEFAULT]
        dataset.require_spaces(self._spaces.observation, self._spaces.action)
        if not len(dataset):
            raise InputError(f"the dataset {dataset.name} has no episodes")
        self._action_fields = spaces.fields(self._spaces.action, "action")
        self._to_env = getattr(getattr(policy, "model", None), "action_connectors", ())
        for part in self._to_env:
            if not isinstance(part, ClipActions | RescaleActions):
                raise InputError(
                    f"a dataset has actions as the env got them, and the connector {name_of(part)} cannot be undone"
                )
        self.steps = self._served = 0
        self._episodes = self._passes()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def publish(self, agent_update: Any = None, env_update: Any = None) -> None:
        """Nothing acts, and memory is worked out with the learner's own policy, so there is nothing to send."""

    def sample(self, *, episodes: int | None = None) -> dict[str, EpisodeBatch]:
        """The next `episodes`; or else as many as have the steps of one fragment from each env."""
        if episodes is None:
            taken = take_steps(self._episodes, self.factory.total_envs * self.factory.fragment_length)
        else:
            taken = list(itertools.islice(self._episodes, episodes))
        batch = self._as_stored(EpisodeBatch.from_episodes(taken))
        self.steps, self._served = self.steps + batch.num_steps, self._served + len(taken)
        return {DEFAULT: batch}

    def get_state(self, exact: bool = True) -> dict[str, Any]:
        return {"counters": (self.steps, self._served), "size": self._size, "generation": 0}

    def set_state(self, state: dict[str, Any]) -> str | None:
        self.steps, self._served = state["counters"]
        self._episodes = self._passes()
        return None if state["size"] == self._size else "the dataset has changed"

    @property
    def _size(self) -> tuple[int, int]:
        return len(self.dataset), self.dataset.num_steps

    def _passes(self) -> Iterator[Episode]:
        first, position = divmod(self._served, len(self.dataset))
        for number in itertools.count(first):
            order = seeds.generator(self.factory.seed, "dataset", number).permutation(len(self.dataset))
            rest = order[position if number == first else 0 :]
            yield from (self.dataset.read(index, self._spaces.masked) for index in rest)

    def _as_stored(self, batch: EpisodeBatch) -> EpisodeBatch:
        columns = dict(batch.columns)
        for part in self._to_env:
            if isinstance(part, RescaleActions):
                columns["actions"] = nested.map_leaves(_to_unit, columns["actions"], self._action_fields)
        batch = replace(batch, columns=columns)
        self._require_legal_actions(batch)
        return batch.with_columns(**{STATE: self._memory(batch)}) if getattr(self._policy, "state_size", 0) else batch

    def _require_legal_actions(self, batch: EpisodeBatch) -> None:
        """An illegal action has no probability, so its loss would swamp all others."""
        steps = batch.steps()
        if (masks := steps.action_masks) is None:
            return
        start = 0
        for actions, space in zip(nested.leaves(steps.actions), nested.leaves(self._action_fields), strict=True):
            for chosen, (count, first) in zip(actions.reshape(len(steps), -1).T, spaces.choices(space), strict=False):
                legal, start = masks[np.arange(len(steps)), start + chosen - first], start + count
                if not legal.all():
                    episode = batch.chunks.per_step(batch.chunks.episode_id)[legal.argmin()]
                    raise InputError(
                        f"episode {episode} takes an action at step {steps.t[legal.argmin()]} that its action_mask "
                        "forbids; to ignore the masks in infos, set env.action_masks to false"
                    )

    def _memory(self, batch: EpisodeBatch) -> Array:
        """The state after each step, from showing the policy every episode from its start."""
        episodes, states = batch.padded(), np.zeros((batch.num_rows, self._policy.state_size), np.float32)
        history = AgentHistory(self._policy, self._spaces.observation, self._spaces.action, len(episodes))
        noise = Noise(0, [()], len(episodes))
        history.begin(slice(None), nested.take(batch.columns["observations"], episodes.rows[:, 0]), None)
        for rows, running in zip(episodes.rows.T, episodes.mask.T, strict=True):
            slots, steps = running.nonzero()[0], replace(episodes, rows=rows[running], mask=running[running])
            _, extras = self._policy.act(history.view(slots, noise))
            states[steps.rows] = extras[STATE]
            history.act(slots, steps.actions, extras)
            history.advance(slots, steps.next_observations, None, steps.rewards)
        return states


def _to_unit(actions: Array, space: gymnasium.Space[Any]) -> Array:
    if not isinstance(space, gymnasium.spaces.Box) or np.dtype(space.dtype).kind != "f":
        return actions
    middle, radius = spaces.middle_and_radius(space)
    return (actions - middle) / np.where(radius > 0, radius, 1)
