"""Prioritized level replay (Jiang et al., 2021), scored by returns alone, so that it serves any algorithm."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from swath.envs.setters.built_in import RESET_SEED, SEEDS
from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError
from swath.parameters.teaching import Level, Teacher
from swath.settings import Count, Fraction, Positive, Settings

RATE = 0.3
"""How far a level's mean return and its score move towards those of its latest episode."""
MEAN, SCORE, PLAYED = range(3)


class LevelReplaySettings(Settings):
    """Prioritized level replay. A level is a draw of the environment parameters, with a seed for the env's reset. Its
    score is how far its returns lie from their running mean."""

    share: Fraction = 0.7
    """The share of episodes that replay a stored level. It is lower until 100 levels are stored."""
    capacity: Count = 1000
    """The maximum number of stored levels. Those with the lowest scores are dropped first."""
    temperature: Positive = 1.0
    """The temperature of rank prioritization: a level is replayed in proportion to
    `(1 / rank) ** (1 / temperature)`."""
    staleness: Fraction = 0.3
    """The share of replays that are chosen by how long ago a level was played, and not by its score."""
    seeds: bool = True
    """Whether a level includes a reset seed. Seeds are drawn from the parameter `reset_seed`, if it is given."""


class LevelReplay(Teacher):
    """A level's score is how far its returns lie from their own running mean. It is low both for one that is mastered
    and for one that is out of reach. A first return is held against the mean of all first returns."""

    def __init__(self, settings: LevelReplaySettings) -> None:
        self._settings, self._episodes, self._usual = settings, 0, (0, 0.0)
        self._levels: dict[tuple[Any, ...], list[float]] = {}
        """By their values: the `MEAN` return, the `SCORE`, and the count of episodes when each was last `PLAYED`."""

    def start(self) -> None:
        self._varied = [name for name, each in self.parameters.items() if len({*sum(each.ranges, ())}) > 1]
        self._names = list(dict.fromkeys(self._varied + [RESET_SEED] * self._settings.seeds))
        self._source = repr((self._names, [self.parameters[name].ranges for name in self._varied]))
        """Levels are kept only while they come from the same ranges."""
        if not self._names:
            raise InputError("level_replay has nothing to vary; give environment_parameters, or leave seeds on")

    def choose(self, rng: np.random.Generator, count: int) -> Sequence[Level]:
        columns = [
            self.parameters[name].draw(rng, count)
            if name in self.parameters
            else rng.integers(SEEDS, size=count).tolist()
            for name in self._names
        ]
        levels, known = list(zip(*columns, strict=True)), list(self._levels)
        # While few are known, replaying them would only teach those few.
        again = np.flatnonzero(rng.random(count) < self._settings.share * min(len(known) / 100, 1))
        picks = rng.choice(len(known), len(again), p=self._chances()) if known else ()
        for index, pick in zip(again, picks, strict=True):
            levels[index] = known[pick]
        return [dict(zip(self._names, each, strict=True)) for each in levels]

    def observe(self, episodes: Sequence[EpisodeSummary]) -> None:
        games: dict[tuple[int, str], EpisodeSummary] = {}
        for episode in episodes:  # one agent stands for a game, since rivals' returns would differ whatever the level
            games[episode.env, episode.id_] = min(games.get((episode.env, episode.id_), episode), episode, key=_agent)
        for episode in games.values():
            self._episodes, level = self._episodes + 1, tuple(map(episode.parameters.get, self._names))
            if (known := self._levels.get(level)) is not None:
                error = episode.return_ - known[MEAN]
                known[:] = known[MEAN] + RATE * error, known[SCORE] + RATE * (abs(error) - known[SCORE]), self._episodes
            elif None not in level:
                count, mean = self._usual
                self._usual = count + 1, mean + (episode.return_ - mean) / min(count + 1, 100)
                self._levels[level] = [episode.return_, abs(episode.return_ - self._usual[1]), self._episodes]
        if len(self._levels) > self._settings.capacity:
            ranked = sorted(self._levels.items(), key=lambda each: (-each[1][SCORE], -each[1][PLAYED]))
            self._levels = dict(ranked[: self._settings.capacity])

    def metrics(self) -> dict[str, float]:
        return {"levels": len(self._levels)}

    def get_state(self) -> Any:
        return self._source, self._levels, self._episodes, self._usual

    def set_state(self, state: Any) -> None:
        if state[0] == self._source:
            _, self._levels, self._episodes, self._usual = state

    def _chances(self) -> Any:
        _, scores, played = np.array(list(self._levels.values())).T
        ranks = len(scores) + 1 - np.sort(scores).searchsorted(scores, "right")
        by_rank, by_age = (1 / ranks) ** (1 / self._settings.temperature), self._episodes + 1 - played
        staleness = self._settings.staleness
        return (1 - staleness) * by_rank / by_rank.sum() + staleness * by_age / by_age.sum()


def _agent(episode: EpisodeSummary) -> str:
    return str(episode.agent_id)
