"""The hook that keeps a pool of past versions for the policy to play against."""

from typing import Any

from swath import seeds
from swath.config.schema import SelfPlayConfig
from swath.envs.multi_agent.mapping import PAST
from swath.evaluation.outcomes import Sides, outcome
from swath.training.hooks.periods import Every
from swath.training.run import Run


class SelfPlay:
    """The pool has the first version, which keeps the policy honest against weak play, and the latest ones."""

    state_name = "self_play"

    def __init__(self, config: SelfPlayConfig, seed: int) -> None:
        self._config, self._rng = config, seeds.generator(seed, "self-play")
        self._pool: list[Any] = []
        self._opponent: Any = None
        self._games: dict[tuple[int, int], Sides] = {}
        """By env and episode id: the games that may have agents left."""

    def on_run_start(self, run: Run) -> None:
        if not self._pool:
            self._opponent = run.policy.get_weights()
            self._pool.append(self._opponent)
        self._saving, self._swapping = (Every(n, run.env_steps) for n in (self._config.every, self._config.swap_every))
        run.other_updates[PAST] = self._opponent

    def after_sampling(self, run: Run) -> None:
        """A game's agents may finish in different batches, so it is scored once its env has moved on to another."""
        latest: dict[int, int] = {}
        for name, batch in run.batches.items():
            columns = batch.chunks.env, batch.chunks.episode_id, batch.chunks.done, batch.returns()
            for env, id_, done, return_ in zip(*(column.tolist() for column in columns), strict=True):
                latest[env] = max(id_, latest.get(env, id_))
                if done:
                    self._games.setdefault((env, id_), ([], []))[name == PAST].append(return_)
        for key in [(env, id_) for env, id_ in self._games if latest.get(env, id_) != id_]:
            run.log({f"self_play/{name}": value for name, value in outcome(*self._games.pop(key)).items()})

    def after_update(self, run: Run) -> None:
        if self._saving.due(run.env_steps):
            self._pool.append(run.policy.get_weights())
            del self._pool[1 : -self._config.pool]
        if self._swapping.due(run.env_steps):
            run.other_updates[PAST] = self._opponent = self._pool[self._rng.integers(len(self._pool))]

    def get_state(self) -> tuple[Any, ...]:
        return self._pool, self._opponent, self._games, self._rng.bit_generator.state

    def set_state(self, state: tuple[Any, ...]) -> None:
        self._pool, self._opponent, self._games, self._rng.bit_generator.state = state
