"""`LearnerPipeline`: the connectors that change what the learner sees and leave acting alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from swath.connectors.protocol import lookback_of, name_of, on_episodes
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError


class LearnerPipeline:
    """With `keeps_raw_rewards`, a model that looks back still finds the rewards that the actor saw."""

    def __init__(self, connectors: Sequence[Any], keeps_raw_rewards: bool = False) -> None:
        self.connectors, self._keeps_raw_rewards = list(connectors), keeps_raw_rewards
        self.lookback = sum(lookback_of(part) for part in connectors)

    def __call__(self, batch: EpisodeBatch) -> EpisodeBatch:
        """The batch to learn from. The one given is unchanged."""
        if self._keeps_raw_rewards and self.connectors:
            batch = batch.with_columns(raw_rewards=batch.columns["rewards"])
        for part in self.connectors:
            result = _through_episodes(part, batch) if on_episodes(part) else part(batch)
            if not isinstance(result, EpisodeBatch):
                raise InputError(f"the learner connector {name_of(part)} must return an EpisodeBatch")
            batch = result
        return batch

    def get_state(self) -> list[Any]:
        return [part.get_state() if hasattr(part, "get_state") else None for part in self.connectors]

    def set_state(self, states: list[Any]) -> None:
        for part, state in zip(self.connectors, states, strict=True):
            if state is not None:
                part.set_state(state)


def _through_episodes(part: Any, batch: EpisodeBatch) -> EpisodeBatch:
    """The connector may change each episode in place, or return another."""
    episodes = [episode if (result := part(episode)) is None else result for episode in batch.episodes()]
    packed = EpisodeBatch.from_episodes(episodes)
    columns = {name: x for name, x in packed.columns.items() if name != "action_masks" or name in batch.columns}
    env_of = dict(zip(map(str, batch.chunks.episode_id), batch.chunks.env, strict=True))
    envs = np.array([env_of.get(each, 0) for each in packed.chunks.episode_id])
    return replace(packed, columns=columns, chunks=replace(packed.chunks, env=envs))
