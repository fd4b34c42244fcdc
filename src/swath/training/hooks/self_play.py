"""The hook that keeps a pool of past versions for the policy to play against."""

from collections.abc import Iterable
from typing import Any

from swath.envs import streams
from swath.envs.casting import PAST
from swath.episodes.batch import EpisodeSummary
from swath.training.config import SelfPlayConfig
from swath.training.hooks.periods import Every
from swath.training.run import Run


def outcomes(own: Iterable[EpisodeSummary], opponents: Iterable[EpisodeSummary]) -> dict[str, float]:
    """The shares of games in which the policy's agents earned more than, as much as and less than the others."""
    returns: dict[str, tuple[list[float], list[float]]] = {}
    for side, episodes in enumerate((own, opponents)):
        for episode in episodes:
            returns.setdefault(episode.id_, ([], []))[side].append(episode.return_)
    leads = [sum(ours) / len(ours) - sum(theirs) / len(theirs) for ours, theirs in returns.values() if ours and theirs]
    counts = {
        "win_rate": sum(x > 0 for x in leads),
        "draw_rate": leads.count(0),
        "loss_rate": sum(x < 0 for x in leads),
    }
    return {name: count / len(leads) for name, count in counts.items()} if leads else {}


class SelfPlay:
    """The pool has the first version, which keeps the policy honest against weak play, and the latest ones."""

    def __init__(self, config: SelfPlayConfig, seed: int) -> None:
        self._config, self._rng = config, streams.generator(seed, "self-play")
        self._pool: list[Any] = []
        self._opponent = 0

    def on_run_start(self, run: Run) -> None:
        self._pool = self._pool or [run.policy.get_weights()]
        self._saving, self._swapping = (Every(n, run.env_steps) for n in (self._config.every, self._config.swap_every))
        run.other_updates[PAST] = self._pool[self._opponent]

    def after_sampling(self, run: Run) -> None:
        finished = {name: batch.finished() for name, batch in run.batches.items()}
        own = [episode for name in run.roles for episode in finished.get(name, ())]
        run.log({f"self_play/{name}": rate for name, rate in outcomes(own, finished.get(PAST, ())).items()})

    def after_update(self, run: Run) -> None:
        if self._saving.due(run.env_steps):
            self._pool.append(run.policy.get_weights())
            del self._pool[1 : -self._config.pool]
        if self._swapping.due(run.env_steps):
            self._opponent = int(self._rng.integers(len(self._pool)))
        run.other_updates[PAST] = self._pool[self._opponent]

    def get_state(self) -> dict[str, Any]:
        return {"pool": self._pool, "opponent": self._opponent, "rng": self._rng.bit_generator.state}

    def set_state(self, state: dict[str, Any]) -> None:
        self._pool, self._opponent, self._rng.bit_generator.state = state["pool"], state["opponent"], state["rng"]
