"""`LearnerPipeline`: the connectors that change what the learner sees and leave acting alone."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from swath.connectors.protocol import lookback_of, name_of, on_episodes, place_of
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError


class LearnerPipeline:
    """With `keeps_raw_rewards`, a model that looks back still finds the rewards that the actor saw."""

    def __init__(self, connectors: Sequence[Any], keeps_raw_rewards: bool = False) -> None:
        self.connectors, self._keeps_raw_rewards = list(connectors), keeps_raw_rewards
        self.lookback = sum(lookback_of(part) for part in connectors)
        self._on_windows = [(part, _takes_replay(part)) for part in connectors if place_of(part) == "replay"]
        self.reads_replay = any(takes for _, takes in self._on_windows)
        self.largest_reward = 0.0
        """Of those that connectors have given, whatever its sign."""

    def __call__(self, batch: EpisodeBatch, for_replay: bool = False) -> EpisodeBatch:
        """The batch to learn from, or to store. The one given is unchanged."""
        if self._keeps_raw_rewards and self.connectors:
            batch = batch.with_columns(raw_rewards=batch.columns["rewards"])
        for part in self.connectors:
            if place_of(part) == "replay":
                batch = batch if for_replay else _through_windows(part, batch)
            elif not isinstance(
                batch := _through_episodes(part, batch) if on_episodes(part) else part(batch), EpisodeBatch
            ):
                raise InputError(f"the learner connector {name_of(part)} must return an EpisodeBatch")
        if self.connectors:
            self.largest_reward = float(np.abs(batch.columns["rewards"]).max(initial=self.largest_reward))
        return batch

    def drawn(self, windows: Windows, replay: Any) -> Windows:
        """Windows from replay, as the loss is to see them."""
        for part, takes_replay in self._on_windows:
            windows = _checked(part, windows, part(windows, replay) if takes_replay else part(windows))
        return windows

    def get_state(self) -> list[Any]:
        return [part.get_state() if hasattr(part, "get_state") else None for part in self.connectors]

    def set_state(self, states: list[Any]) -> None:
        for part, state in zip(self.connectors, states, strict=False):  # the last comes and goes with normalize_rewards
            if state is not None:
                part.set_state(state)


def _takes_replay(part: Any) -> bool:
    return "replay" in inspect.signature(part).parameters


def _checked(part: Any, given: Windows, result: Any) -> Windows:
    if not isinstance(result, Windows) or result.rows.shape != given.rows.shape:
        raise InputError(f"the replay connector {name_of(part)} must return its windows, as windows.with_columns does")
    # Rewards that have been read are a copy, which the connector may have changed in place.
    return result.with_columns(rewards=result.rewards) if "rewards" in vars(result) else result


def _through_windows(part: Any, batch: EpisodeBatch) -> EpisodeBatch:
    """Without replay, each step is drawn once, as a window of its own."""
    if _takes_replay(part):
        raise InputError(f"the connector {name_of(part)} reads the replay buffer, and this algorithm has none")
    windows = Windows.at(batch.table, np.delete(np.arange(batch.num_rows), batch.chunks.end_rows)[:, None])
    columns = _checked(part, windows, part(windows)).columns
    return batch.with_columns(**{name: x for name, x in columns.items() if x is not batch.table.get(name)})


def _through_episodes(part: Any, batch: EpisodeBatch) -> EpisodeBatch:
    """The connector may change each episode in place, or return another."""
    episodes = [episode if (result := part(episode)) is None else result for episode in batch.episodes()]
    packed = EpisodeBatch.from_episodes(episodes)
    columns = {name: x for name, x in packed.columns.items() if name != "action_masks" or name in batch.columns}
    env_of = dict(zip(map(str, batch.chunks.episode_id), batch.chunks.env, strict=True))
    envs = np.array([env_of.get(each, 0) for each in packed.chunks.episode_id])
    return replace(packed, columns=columns, chunks=replace(packed.chunks, env=envs))
