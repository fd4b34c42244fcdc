"""Random play, for a bounded time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from swath import nested
from swath.envs import global_generators
from swath.episodes.batch import EpisodeBatch
from swath.nested import Nested
from swath.policies.explorers import held_random_actions
from swath.policies.protocol import RandomPolicy, View
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler

FRAGMENT, LARGEST_ROUND = 16, 2048
MOST_BYTES = 200_000_000


class HoldingPolicy(RandomPolicy):
    """Its random actions last, and so reach what actions that cancel out never do."""

    def act(self, view: View) -> tuple[Nested, dict[str, Nested]]:
        return held_random_actions(view), {}


class OtherGlobals:
    """A hook that takes the global generators off the course that the run's seed set."""

    def on_episode_start(self, worker: Any, envs: Any) -> None:
        global_generators.seed_all(worker.steps, 1)


@dataclass(frozen=True)
class Play:
    rounds: list[dict[str, EpisodeBatch]]
    """Each is as long in one play as in another."""
    steps: int
    seconds: float

    @cached_property
    def batches(self) -> dict[str, EpisodeBatch]:
        """By policy, with a chunk for each episode."""
        parts: dict[str, list[EpisodeBatch]] = {}
        for name, batch in (pair for each in self.rounds for pair in each.items()):
            parts.setdefault(name, []).extend([batch] if batch.num_steps else [])
        return {name: EpisodeBatch.concatenate(each).joined() for name, each in parts.items() if each}

    def goes_as(self, other: "Play") -> bool:
        """Whether the env gave the same in both, as far as both went."""
        return all(
            a.keys() == b.keys() and all(map(np.array_equal, _given(a[name]), _given(b[name])))
            for a, b in zip(self.rounds, other.rounds, strict=False)
            for name in a
        )


def play(factory: WorkerFactory, names: Sequence[str], policy: Any, seconds: float, steps: int, *hooks: Any) -> Play:
    """Fresh envs from the factory's seed, for about so many seconds or steps, whichever end first."""
    count = factory.envs_per_worker if factory.vector else 1
    factory = replace(factory, workers=1, envs_per_worker=count, fragment_length=FRAGMENT, hooks=hooks, compiled=False)
    rounds, size = [], 0
    with global_generators.Separate().in_use(), Sampler(factory, dict.fromkeys(names, policy)) as sampler:
        began = time.perf_counter()
        while sampler.steps < steps and time.perf_counter() - began < seconds and size < MOST_BYTES:
            batches = sampler.sample(min(max(sampler.steps // 2, 1), LARGEST_ROUND))
            rounds.append({name: replace(batch, infos={}) for name, batch in batches.items()})
            size += sum(leaf.nbytes for batch in batches.values() for leaf in nested.leaves(batch.columns))
        return Play(rounds, sampler.steps, time.perf_counter() - began)


def _given(batch: EpisodeBatch) -> list[Any]:
    return [batch.chunks.length, *nested.leaves(tuple(batch.columns.get(x, ()) for x in ("observations", "rewards")))]
