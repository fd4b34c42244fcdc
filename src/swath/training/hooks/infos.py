"""The hooks that make metrics of the env's infos."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from swath.episodes.batch import EpisodeBatch, EpisodeSummary
from swath.episodes.infos import info_number
from swath.errors import suggest
from swath.evaluation.infos import InfoMeans
from swath.nested import Array
from swath.runs.trainees import RECENT_EPISODES
from swath.training.run import Run

log = logging.getLogger("swath")


class LogInfos:
    """Logs values of each episode's last info as `info/KEY`."""

    state_name = "infos"

    def __init__(self, keys: Sequence[str]) -> None:
        self._unseen = set(keys)
        self._means = InfoMeans(keys)
        self._known: set[Any] = set()

    def on_episode_end(self, run: Run, episode: EpisodeSummary) -> None:
        if self._unseen:
            self._known.update(episode.info)
            self._unseen -= self._known
        self._means.add(episode.info)

    def take(self) -> dict[str, float]:
        """The metrics of the episodes since the last call."""
        metrics, self._means.episodes, self._means.totals = self._means.metrics, 0, {}
        return metrics

    def get_state(self) -> tuple[Any, ...]:
        return self._means.flags, self._means.episodes, self._means.totals

    def set_state(self, state: tuple[Any, ...]) -> None:
        self._means.flags, self._means.episodes, self._means.totals = state

    def on_run_end(self, run: Run) -> None:
        for key in sorted(self._unseen) if run.episodes else ():
            log.warning("logging.info_keys: no episode ended with %s in its info; %s", key, suggest(key, self._known))


class LogInfoSums:
    """Logs the mean of episodes' sums of a value in the infos as `info_sum/KEY`. A step without it adds nothing.

    The episodes are those of `episode_return_mean`, so that the sums of a reward's parts add up to that.
    """

    state_name = "info_sums"

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys = list(dict.fromkeys(keys))
        self._known: set[Any] = set()
        self._running: dict[tuple[int, str], tuple[int, Array]] = {}
        """By env and agent: the steps of its episode so far, and their sums."""
        self._recent: dict[str, list[Array]] = {}
        """By policy."""

    def after_sampling(self, run: Run) -> None:
        for name, batch in run.batches.items():
            if name in run.trainees and len(batch.chunks):
                ended = self._ended(batch)
                if ended:
                    self._recent[name] = [*self._recent.get(name, ()), *ended][-max(RECENT_EPISODES, len(ended)) :]

    def take(self) -> dict[str, float]:
        if not self._recent:
            return {}
        means = zip(self._keys, np.concatenate(list(self._recent.values())).mean(axis=0).tolist(), strict=True)
        return {f"info_sum/{key}": mean for key, mean in means if key in self._known}

    def get_state(self) -> tuple[Any, ...]:
        seen = [key for key in self._keys if key in self._known]
        return self._keys, seen, self._running, {name: np.array(each) for name, each in self._recent.items()}

    def set_state(self, state: tuple[Any, ...]) -> None:
        if state[0] == self._keys:
            self._known, self._running = set(state[1]), state[2]
            self._recent = {name: list(each) for name, each in state[3].items()}

    def on_run_end(self, run: Run) -> None:
        if run.env_steps and not run.episodes:
            log.warning("logging.info_sums are over whole episodes, and none has ended")
        for key in self._keys if run.env_steps else ():
            if key not in self._known:
                log.warning("logging.info_sums: no step had %s in its info; %s", key, suggest(key, self._known))

    def _ended(self, batch: EpisodeBatch) -> list[Array]:
        """The sums of the episodes that end in this batch."""
        chunks, ended = batch.chunks, []
        self._known.update(batch.infos)
        sums = np.stack([chunks.sums(_by_step(batch, key)) for key in self._keys], axis=1)
        agents = [""] * len(chunks) if chunks.agent_id is None else map(str, chunks.agent_id)
        places = zip(chunks.env.tolist(), agents, strict=True)
        rows = zip(places, chunks.t_started.tolist(), chunks.length.tolist(), chunks.done, sums, strict=True)
        for place, start, length, is_done, own in rows:
            counted, earlier = self._running.pop(place, (0, 0)) if start else (0, 0)
            if counted != start:  # some of its steps were dropped, or came before the sums were asked for
                continue
            if is_done:
                ended.append(earlier + own)
            else:
                self._running[place] = start + length, earlier + own
        return ended


def _by_step(batch: EpisodeBatch, key: str) -> Array:
    """A step's info comes with the observation that follows it, and so lies in the next row."""
    column = np.zeros(batch.num_rows + 1)
    if key in batch.infos:
        rows, values = batch.infos[key]
        is_plain = values.ndim == 1 and values.dtype.kind in "biuf"
        column[rows] = values if is_plain else [info_number({key: value}, key) for value in values]
    return column[1:]
