"""Recording a run's policy as a dataset."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec, WrapperSpec
from gymnasium.wrappers import TimeLimit

from swath import nested, seeds
from swath.datasets.dataset import Dataset, datasets_folder
from swath.datasets.writing import place_for, write_in
from swath.envs.closing import closing_env
from swath.envs.group import DEFAULT
from swath.episodes import spaces
from swath.episodes.episode import Episode
from swath.errors import InputError, whole_number
from swath.evaluation.scores import evaluation_factory, playing, seed_of
from swath.files.imports import import_object
from swath.runs import multi_agent
from swath.runs.saved_runs import SavedRun
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler
from swath.sampling.updates import EnvUpdate


def record_dataset(
    run: Any,
    dataset_id: str,
    episodes: int,
    *,
    greedy: bool = True,
    seed: int | None = None,
    **parts: Any,
) -> Dataset:
    """Play a run's policy, or anything else that `evaluate` takes, and write its episodes as a new Minari dataset.

    `parts` supply the parts of the run that exist only as Python objects, as in `evaluate`.
    """
    episodes = whole_number(episodes, "episodes", 1)
    place_for(dataset_id, root := datasets_folder())
    saved = SavedRun.open(run, **parts)
    # Streams of its own, or a clone would be evaluated on the very episodes that it learnt from.
    seed = seeds.integer(seed_of(seed, saved.config), "recording")
    factory = replace(evaluation_factory(saved.config, episodes, seed), keep_infos=True)
    if factory.agents() is not None:
        raise InputError(f"a Minari dataset holds one agent's episodes, so the game of {run} cannot be recorded")
    factory = multi_agent.with_mapping(saved.config, factory, multi_agent.networks_of(saved.policies))
    policy = playing(saved.policies, sampled=not greedy)[DEFAULT]
    description = f"{'Greedy' if greedy else 'Sampled'} episodes of a policy on {factory.env.name}, recorded by Swath"
    metadata = {"env_spec": _spec(factory), "description": description}
    with Sampler(factory, policy) as sampler:
        sampler.publish(env_update=EnvUpdate(lessons=saved.lessons))
        return write_in(root, dataset_id, _played(sampler, policy, episodes), metadata)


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
        for episode in batch.episodes():
            for info in () if sampler.factory.env.action_masks else episode.get_infos():
                info.pop(spaces.MASK_KEY, None)  # the policy has not kept to it
            yield episode


def _spec(factory: WorkerFactory) -> EnvSpec | None:
    """What Minari needs to make the same task again, if a spec can say all of it.

    It cannot say what environment parameters set, or what a function does to the env that it makes.
    """
    recipe, limit = factory.env, factory.max_episode_length
    if factory.vector or factory.parameters or not isinstance(recipe.source, EnvSpec):
        return None
    with closing_env(recipe.make(), recipe.name) as env:
        if (made := env.unwrapped.spec) is None:
            return None
    spec = replace(recipe.source, kwargs=made.kwargs, max_episode_steps=replace(recipe, wrappers=()).time_limit)
    wrappers = list(recipe.wrappers)
    if limit and wrappers:  # a wrapper may skip frames, and this limit counts the steps outside it
        wrappers.append((TimeLimit, {"max_episode_steps": limit}))
    elif limit:
        spec = replace(spec, max_episode_steps=min(limit, spec.max_episode_steps or limit))
    with suppress(AttributeError, TypeError, ValueError):
        for wrapper, arguments in wrappers:
            if import_object(name := f"{wrapper.__module__}:{wrapper.__qualname__}") is not wrapper:
                return None
            inspect.signature(wrapper).bind(env=None, **arguments)  # as Gymnasium will call it
            added = WrapperSpec(wrapper.__name__, name, dict(arguments))
            spec = replace(spec, additional_wrappers=(*spec.additional_wrappers, added))
        return spec if EnvSpec.from_json(spec.to_json()) == spec else None  # JSON would turn a tuple into a list
    return None
