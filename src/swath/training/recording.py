"""Recording a run's policy as a dataset."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec

from swath import nested
from swath.datasets.dataset import Dataset
from swath.datasets.writing import place_for, write_dataset
from swath.envs import streams
from swath.envs.group import DEFAULT
from swath.episodes import spaces
from swath.episodes.episode import Episode
from swath.errors import InputError, whole_number
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler
from swath.sampling.updates import EnvUpdate
from swath.training.evaluation import evaluation_factory
from swath.training.saved_runs import SavedRun


def record_dataset(
    run: str | os.PathLike[str],
    dataset_id: str,
    episodes: int,
    *,
    greedy: bool = True,
    seed: int | None = None,
    **parts: Any,
) -> Dataset:
    """Play a run's saved policy, and write its episodes as a new Minari dataset.

    `parts` stand in for those that live only in Python, as in `evaluate`.
    """
    episodes = whole_number(episodes, "episodes", 1)
    place_for(dataset_id)
    saved = SavedRun.open(run, **parts)
    # Streams of its own, or a clone would be evaluated on the very episodes that it learnt from.
    seed = streams.integer(saved.config.seed if seed is None else seed, "recording")
    factory = replace(evaluation_factory(saved.config, episodes, seed), keep_infos=True)
    if factory.agents() is not None:
        raise InputError(f"a Minari dataset holds one agent's episodes, so the game of {run} cannot be recorded")
    policy = saved.policies[DEFAULT].greedy() if greedy else saved.policies[DEFAULT]
    description = f"{'Greedy' if greedy else 'Sampled'} episodes of a policy on {factory.env.name}, recorded by Swath"
    with Sampler(factory, policy) as sampler:
        sampler.publish(env_update=EnvUpdate(lessons=saved.lessons))
        return write_dataset(dataset_id, _played(sampler, policy, episodes), _spec(factory), description=description)


def _played(sampler: Sampler, policy: Any, episodes: int) -> Iterator[Episode]:
    """One for each env at a time, so that any number fits in memory. Actions are those that the env got."""
    envs = sampler.factory.total_envs
    for start in range(0, episodes, envs):
        batch = sampler.sample(episodes=min(envs, episodes - start))
        if to_env := getattr(policy, "to_env", None):
            fields = spaces.fields(batch.action_space, "action")
            actions = nested.map_leaves(
                lambda x, space: x.astype(space.dtype), to_env(batch.columns["actions"]), fields
            )
            batch = batch.with_columns(actions=actions)
        yield from batch.episodes()


def _spec(factory: WorkerFactory) -> EnvSpec | None:
    """What Minari needs to make the env again, if JSON can hold it."""
    if factory.vector:
        return None
    with closing(factory.env.make()) as env:
        spec: EnvSpec | None = getattr(env, "spec", None)
    with suppress(TypeError, ValueError):
        return spec if spec is not None and spec.to_json() else None
    return None
