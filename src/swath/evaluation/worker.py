"""The worker that plays evaluations, and the cap on their episodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from swath import progress, seeds
from swath.envs.separate import SeparateEnvs
from swath.episodes.batch import EpisodeSummary
from swath.nested import Array
from swath.sampling.updates import EnvUpdate
from swath.sampling.worker import Worker

STEPS_HELD = 32
_LIMITS = ("_max_episode_steps", "max_episode_steps", "max_steps", "max_cycles", "max_num_frames_per_episode")
"""What Gymnasium, its vector envs, MiniGrid, PettingZoo and ALE call their time limits."""


class EvaluationWorker(Worker):
    """Keeps only a summary of each episode, so that memory does not grow with their number or length."""

    def play(self, episodes: int, update: EnvUpdate) -> dict[str, list[EpisodeSummary]]:
        """By policy. Each call has fresh envs, and so the same seeds."""
        if self.steps:
            self.close()
            self.factory.started(self)
        self.update_env(update)
        share, rest = divmod(episodes, self.envs.count)
        last = self.episode_ids + share + (np.arange(self.envs.count) < rest)
        finished: dict[str, list[EpisodeSummary]] = {name: [] for name in self.policies}
        steps, is_over, start = self._steps_until(last), False, self.envs.ticks
        ids: set[str] = set()
        while not is_over:
            is_over = len(list(islice(steps, STEPS_HELD))) < STEPS_HELD
            # A vector env that cannot reset one env alone may never start the episode after one that was cut off.
            if not self.envs.can_idle and (cap := self.envs.max_episode_length):
                is_over |= self.envs.ticks - start > (share + 1) * (cap + 2)
            for name, batch in self._packed_until(last).items():
                finished[name] += (latest := batch.finished())
                progress.advance(len(new := {each.id_ for each in latest} - ids))
                ids |= new
        return {name: sorted(each, key=lambda x: (x.env, int(x.id_))) for name, each in finished.items()}

    def start_episodes(self, envs: Array) -> None:
        """After its first, each episode of an env has a seed too. Two policies then meet the same ones, whatever
        they have made the env draw before."""
        for env in envs.tolist() if self.envs.ticks and isinstance(self.envs, SeparateEnvs) else ():
            self.envs.reset_seeds[env] = seeds.integer(self.factory.seed, "episode", int(self.episode_ids[env]))
        super().start_episodes(envs)


@dataclass
class Cap:
    """A hook that truncates episodes after `steps`, unless the made env shows a time limit of its own."""

    steps: int

    def on_episode_start(self, worker: Worker, envs: object) -> None:
        if (group := worker.envs).max_episode_length is None:
            own = _time_limits(group.envs[0] if group.envs else getattr(group, "env", None))
            group.max_episode_length = max([self.steps, *(each + 1 for each in own)])


def _time_limits(layer: Any) -> Iterator[int]:
    if own := getattr(layer, "__dict__", None):
        named = getattr(own.get("spec"), "kwargs", {}) | own
        yield from (int(x) for name in _LIMITS if isinstance(x := named.get(name), int | np.integer))
        yield from _time_limits(own.get("env", own.get("aec_env")))
