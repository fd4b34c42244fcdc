"""Greedy evaluation on complete episodes."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import pstdev
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from swath.envs import streams
from swath.envs.casting import PAST
from swath.envs.parameters.plan import Plan
from swath.episodes.batch import EpisodeSummary
from swath.episodes.infos import info_number
from swath.errors import whole_number
from swath.policies.protocol import RandomPolicy
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler
from swath.sampling.updates import EnvUpdate, as_plan
from swath.sampling.worker import Worker
from swath.training import casts
from swath.training.building import worker_factory
from swath.training.config import Config
from swath.training.hooks.self_play import outcomes
from swath.training.saved_runs import SavedRun

log = logging.getLogger("swath")
MAX_ENVS = 16


@dataclass(frozen=True)
class Evaluation:
    """The complete episodes that a policy played greedily, and their means."""

    episodes: list[EpisodeSummary]
    """In a game each has the mean return of the trained policies' agents."""
    info_keys: Sequence[str] = ()
    details: Mapping[str, float] = field(default_factory=dict)
    """In a game: each policy's mean return per agent; in self-play, the outcomes against random play."""

    def __repr__(self) -> str:
        return f"Evaluation({self})"

    def __str__(self) -> str:
        spread = f"{self.return_mean:,.4g} ± {pstdev(self.returns):,.3g}"
        infos = "".join(f", {key} {value:.3g}" for key, value in (self.info_means | dict(self.details)).items())
        count = f"{len(self.episodes)} episode{'s' * (len(self.episodes) != 1)}"
        return f"return {spread} over {count}, mean length {self.length_mean:,.4g}{infos}"

    @property
    def returns(self) -> list[float]:
        return [episode.return_ for episode in self.episodes]

    @property
    def return_mean(self) -> float:
        return float(np.mean(self.returns))

    @property
    def length_mean(self) -> float:
        return float(np.mean([episode.length for episode in self.episodes]))

    @property
    def info_means(self) -> dict[str, float]:
        found = {key: [info_number(e.info, key) for e in self.episodes if key in e.info] for key in self.info_keys}
        return {key: float(np.mean(values)) for key, values in found.items() if values}

    def to_json(self) -> dict[str, Any]:
        return {
            "return_mean": self.return_mean,
            "return_std": pstdev(self.returns),
            "returns": self.returns,
            "length_mean": self.length_mean,
            "lengths": [episode.length for episode in self.episodes],
            "info_means": self.info_means,
            **self.details,
        }


def evaluation_factory(config: Config, episodes: int, seed: int | None = None) -> WorkerFactory:
    """The run's env with random streams of its own. Parameters are drawn per episode, so none is cut short."""
    factory = worker_factory(config)
    fixed_count = factory.vector and not isinstance(factory.env.source, EnvSpec)
    cap = None if factory.env.time_limit or factory.vector else config.evaluation.max_episode_length
    return replace(
        factory,
        workers=1,
        envs_per_worker=factory.envs_per_worker if fixed_count else min(episodes, MAX_ENVS),
        seed=streams.integer(config.seed if seed is None else seed, "evaluation"),
        max_episode_length=factory.max_episode_length or cap,
        worker_class=Worker,
        parameters=replace(factory.parameters, interval=None),
        keep_infos=bool(config.logging.info_keys),
        keep_frames=False,
    )


def evaluate_policies(
    policies: Mapping[str, Any],
    config: Config,
    episodes: int | None = None,
    *,
    lessons: tuple[int, ...] | None = None,
    parameters: Plan | None = None,
    seed: int | None = None,
) -> Evaluation:
    """`parameters` are laid over those of training, which are in the given `lessons`."""
    episodes = whole_number(config.evaluation.episodes if episodes is None else episodes, "episodes", 1)
    factory = evaluation_factory(config, episodes, seed)
    return play_greedily(policies, config, factory, episodes, EnvUpdate(parameters, lessons=lessons))


def play_greedily(
    policies: Mapping[str, Any], config: Config, factory: WorkerFactory, episodes: int, update: EnvUpdate
) -> Evaluation:
    """The trained `policies` play beside the run's others. After self-play the opponent is random."""
    others = casts.untrained(config) | ({PAST: RandomPolicy()} if config.self_play else {})
    factory = casts.cast(config, factory, casts.networks_of({**policies, **others}), share=1.0)
    with Sampler(factory, {name: policy.greedy() for name, policy in policies.items()} | others) as sampler:
        batches = sampler.sample(episodes=episodes, env_update=update)
    by_policy = {name: batch.finished() for name, batch in batches.items()}
    finished = [episode for name in policies for episode in by_policy.get(name, ())]
    cap = config.evaluation.max_episode_length
    if not config.sampling.max_episode_length and factory.max_episode_length and any(e.length == cap for e in finished):
        log.warning("evaluation cut episodes off after %d steps; see evaluation.max_episode_length", cap)
    details = outcomes(finished, by_policy.get(PAST, ()))
    if len(policies) > 1:
        details = {
            f"{name}/return_mean": Evaluation(by_policy[name]).return_mean for name in policies if by_policy.get(name)
        }
    return Evaluation(_by_game(finished), config.logging.info_keys, details)


def _by_game(episodes: Sequence[EpisodeSummary]) -> list[EpisodeSummary]:
    games: dict[str, list[EpisodeSummary]] = {}
    for episode in episodes:
        games.setdefault(episode.id_, []).append(episode)
    return [
        replace(
            max(agents, key=lambda x: x.length), return_=sum(x.return_ for x in agents) / len(agents), agent_id=None
        )
        for agents in games.values()
    ]


def evaluate(
    run: str | os.PathLike[str],
    episodes: int | None = None,
    *,
    parameters: Any = None,
    seed: int | None = None,
    **parts: Any,
) -> Evaluation:
    """Play a run's saved policy greedily, on the run's env.

    `parameters` (values, distributions or a file) replace those of the same name in training. `env`,
    `network` and `connectors` stand in for parts that live only in Python.
    """
    saved = SavedRun.open(run, **parts)
    plan = None if parameters is None else as_plan(parameters)
    return evaluate_policies(saved.policies, saved.config, episodes, lessons=saved.lessons, parameters=plan, seed=seed)
