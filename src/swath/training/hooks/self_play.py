"""The hook that keeps a pool of past versions for the policy to play against, and rates it by them."""

from typing import Any

import numpy as np

from swath import seeds
from swath.config.schema import SelfPlayConfig
from swath.envs.group import DEFAULT
from swath.envs.multi_agent.mapping import PAST
from swath.evaluation.outcomes import Sides, outcome
from swath.evaluation.ratings import USUAL, performance
from swath.training.hooks.periods import Every
from swath.training.run import Run

RATING, POINTS, GAMES = range(3)


class SelfPlay:
    """The pool has the first version, which keeps the policy honest against weak play, and the latest ones.

    Each keeps the rating that the policy had when it joined. The policy's is the one that explains its latest results.
    """

    state_name = "self_play"

    def __init__(self, config: SelfPlayConfig, seed: int) -> None:
        self._config, self._rng = config, seeds.generator(seed, "self-play")
        self._pool: list[Any] = []
        self._records: list[list[float]] = []
        """For each of the pool: its `RATING`, and the policy's `POINTS` in `GAMES` against it, which fade."""
        self._opponent: Any = None
        self._place: int | None = 0
        """The opponent's, while it is in the pool."""
        self._rating = USUAL
        self._games: dict[tuple[int, int], Sides] = {}
        """By env and episode id: the games that may have agents left."""
        self._scripted: dict[tuple[int, int], str] = {}
        """Of those, the ones against a script, with its name."""

    def on_run_start(self, run: Run) -> None:
        if not self._pool:
            self._opponent = run.policy.get_weights()
            self._pool.append(self._opponent)
        self._records = self._records or [[USUAL, 0.0, 0.0] for _ in self._pool]
        self._saving, self._swapping = (Every(n, run.env_steps) for n in (self._config.every, self._config.swap_every))
        run.other_updates[PAST], self._steps = self._opponent, run.env_steps

    def after_sampling(self, run: Run) -> None:
        """A game's agents may finish in different batches, so it is scored once its env has moved on to another."""
        latest: dict[int, int] = {}
        for name, batch in run.batches.items():
            columns = batch.chunks.env, batch.chunks.episode_id, batch.chunks.done, batch.returns()
            for env, id_, done, return_ in zip(*(column.tolist() for column in columns), strict=True):
                latest[env] = max(id_, latest.get(env, id_))
                if done:
                    self._games.setdefault((env, id_), ([], []))[name != DEFAULT].append(return_)
                    self._scripted |= {} if name in (DEFAULT, PAST) else {(env, id_): name}
        kept, self._steps = 0.5 ** ((run.env_steps - self._steps) / self._config.every), run.env_steps
        self._records = [[rating, kept * points, kept * games] for rating, points, games in self._records]
        for key in [(env, id_) for env, id_ in self._games if latest.get(env, id_) != id_]:
            rates, script = outcome(*self._games.pop(key)), self._scripted.pop(key, None)
            run.log({"/".join(filter(None, ("self_play", script, name))): x for name, x in rates.items()})
            if rates and script is None and self._place is not None:
                self._records[self._place][POINTS] += rates["win_rate"] + rates["draw_rate"] / 2
                self._records[self._place][GAMES] += 1
        newest = self._records[-1][RATING]  # two draws with it keep the rating finite
        self._rating = performance([*map(tuple, self._records), (newest, 1.0, 2.0)])  # type: ignore[list-item]
        run.logged["self_play/rating"] = [self._rating, 1]  # the present rating, not a mean

    def after_update(self, run: Run) -> None:
        if self._saving.due(run.env_steps):
            self._pool.append(run.policy.get_weights())
            self._records.append([self._rating, 0.0, 0.0])
            dropped = len(self._pool[1 : -self._config.pool])
            del self._pool[1 : 1 + dropped], self._records[1 : 1 + dropped]
            if self._place:
                self._place = self._place - dropped if self._place > dropped else None
        if self._swapping.due(run.env_steps):
            self._place = self._draw()
            run.other_updates[PAST] = self._opponent = self._pool[self._place]

    def get_state(self) -> tuple[Any, ...]:
        rated = self._records, self._place, self._rating, self._scripted
        return self._pool, self._opponent, self._games, self._rng.bit_generator.state, *rated

    def set_state(self, state: tuple[Any, ...]) -> None:
        self._pool, self._opponent, self._games, self._rng.bit_generator.state = state[:4]
        self._records, self._place, self._rating, self._scripted = state[4:] or ([], None, USUAL, {})  # in format 1

    def _draw(self) -> int:
        if not self._config.priority:
            return int(self._rng.integers(len(self._pool)))
        _, points, games = np.transpose(self._records)
        weights = (1 - (points + 0.5) / (games + 1)) ** self._config.priority
        return int(self._rng.choice(len(weights), p=weights / weights.sum()))
