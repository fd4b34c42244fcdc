"""The parts of a run, from its config."""

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from swath import seeds
from swath.config import limits
from swath.config.plain import as_dict, to_plain
from swath.config.schema import Config
from swath.datasets.dataset import Dataset
from swath.datasets.passes import DatasetSampler
from swath.envs.calibration import Calibration
from swath.envs.group import DEFAULT, Spaces
from swath.envs.multi_agent.mapping import PAST
from swath.episodes import spaces
from swath.errors import InputError
from swath.files import references
from swath.learning.algorithm import Setup
from swath.learning.optimizer import Placement
from swath.networks.settings import NetworkSettings
from swath.runs import multi_agent, warm_starts
from swath.runs.trainees import Trainee
from swath.sampling.factory import WorkerFactory
from swath.sampling.sampler import Sampler
from swath.sampling.stages import runs_in_workers
from swath.sampling.worker import Worker
from swath.settings import Schedule

log = logging.getLogger("swath")


def worker_factory(config: Config, hooks: Sequence[Any] = ()) -> WorkerFactory:
    sampling = config.sampling
    worker_class = sampling.worker_class or Worker
    return WorkerFactory(
        as_dict(config.env),
        sampling.workers,
        sampling.envs_per_worker,
        sampling.fragment_length,
        config.seed,
        sampling.max_episode_length,
        references.resolve(worker_class, "worker class", {}) if isinstance(worker_class, str) else worker_class,
        parameters=config.environment_parameters,
        keep_infos=sampling.keep_infos,
        keep_frames=sampling.keep_frames,
        hooks=list(filter(runs_in_workers, hooks)),
        compiled=sampling.compiled and not sampling.episodes,
        device=sampling.device,
    )


def backend_options(config: Config) -> dict[str, Any]:
    return as_dict(config.sampling.ray) if config.sampling.backend == "ray" else {}


def players(config: Config, hooks: Sequence[Any]) -> tuple[Config, WorkerFactory, dict[str, Any]]:
    """The config with its policies spelt out, the workers' recipe, and the policies that are not trained."""
    factory = worker_factory(config, hooks)
    factory.parameters.check_timing(config.horizon, factory.total_envs, factory.time_limit)
    config = multi_agent.with_policies(config, factory)
    multi_agent.require_behaviors(config)
    others = multi_agent.untrained(config)
    networks = {name: each.network for name, each in multi_agent.trained(config).items()}
    networks |= multi_agent.networks_of(others)
    return config, multi_agent.with_mapping(config, factory, networks), others


def dataset(config: Config, hooks: Sequence[Any]) -> Dataset | None:
    """The run's dataset, if it has one. Settings that would mean nothing with it, or without, are refused."""
    for algorithm in (own.algorithm for own in multi_agent.trained(config).values() if own.algorithm):
        name = to_plain(algorithm)["name"]
        if config.dataset is None and "env" not in algorithm.learns_from:
            raise InputError(f"{name} learns from recorded episodes; set dataset to a Minari id or folder")
        if config.dataset is not None and "dataset" not in algorithm.learns_from:
            raise InputError(f"{name} learns from episodes that it plays itself; with a dataset, use iql or bc")
    if config.dataset is None:
        return None
    needs_play = {
        "stop.return_mean": config.stop.return_mean is not None,
        "stop.patience": config.stop.patience is not None,
        "sampling.overlap": config.sampling.overlap,
        "a curriculum": config.environment_parameters.has_curriculum,
        "a teacher": config.teacher is not None,
        "a hook that runs in workers": any(map(runs_in_workers, hooks)),
    }
    for what, is_given in needs_play.items():
        if is_given:
            raise InputError(f"{what} needs episodes that the policy plays, and this run's come from a dataset")
    dataset = Dataset(config.dataset)
    if (steps := config.stop.steps or dataset.num_steps) < dataset.num_steps:
        log.warning(f"the run reads only {steps:,} of the dataset's {dataset.num_steps:,} steps; raise stop.steps")
    return dataset


def trainees(
    config: Config,
    factory: WorkerFactory,
    others: Mapping[str, Any],
    cleanup: ExitStack,
    saved: Mapping[str, Any] | None,
    dataset: Dataset | None = None,
) -> tuple[Config, dict[str, Trainee]]:
    """Each policy to train, started; and the config with the framework in use. `saved` describes them on resuming."""
    trained, started = multi_agent.trained(config), {}
    if len(asynchronous := {own.algorithm.asynchronous for own in trained.values() if own.algorithm}) > 1:
        raise InputError("the policies share workers, so their algorithms must be all synchronous or all asynchronous")
    if config.sampling.max_lag is not None and True not in asynchronous:
        raise InputError("sampling.max_lag applies only to an asynchronous algorithm, such as impala or apex")
    envs = factory.spaces([*trained, *others, *([PAST] if config.self_play else [])])
    limits.require_memory(config, envs)
    cluster = backend_options(config) or None
    placement = Placement(config.framework, config.device, config.learners, config.sampling.device, cluster)
    for index, (name, own) in enumerate(trained.items()):
        assert own.algorithm is not None
        if (env := envs.get(name) or (envs.get(PAST) if config.self_play else None)) is None:
            agents = ", ".join(map(str, factory.agents() or ()))
            raise InputError(f"the policy {name} plays no agent; the agents are {agents}")
        source, weights = None, None
        if own.init_from and saved is None:
            source, weights = warm_starts.source_of(own.init_from, name)
        warm_starts.require_parts(source, own.network, str(own.init_from))
        if (earlier := source if saved is None else saved[name]) is not None:
            env = _calibrated_as(earlier, env)
        setup = Setup(
            env,
            NetworkSettings(**as_dict(own.network)),
            own.connectors,
            placement,
            seeds.integer(config.seed, "policy", index) if index else config.seed,
            weights,
            factory.time_limit,
            factory.workers,
            factory.total_envs,
            own.algorithm.optimizer,
            own.algorithm.critic_learning_rate is not None,
            factory.env,
            None if dataset is None else dataset.num_steps,
        )
        trainer = own.algorithm.start(setup)
        cleanup.callback(getattr(trainer, "close", lambda: None))
        started[name] = Trainee(own.algorithm, trainer, env)
        started[name].require_shares(vars(own.algorithm) if saved is None else {})
        for key, value in started[name].schedules.items():
            if isinstance(value, Schedule) and value.steps is None and config.horizon is None:
                raise InputError(f"the schedule of {key} has no length; set its steps, or stop.steps, or horizon")
        if source is not None:
            warm_starts.require_same_function(source, trainer.policy, str(own.init_from))
        if config.self_play and not hasattr(trainer.policy, "act"):
            raise InputError("self_play needs a policy that learns to act; this algorithm only predicts values")
        if learner := getattr(trainer, "learner", None):  # what a function makes is known only once it is called
            config = config.model_copy(update={"framework": learner.placement.framework})
    return config, started


def sampler(
    config: Config,
    factory: WorkerFactory,
    trained: Mapping[str, Trainee],
    others: Mapping[str, Any],
    dataset: Any,
    generation: int,
) -> Any:
    """Where experience comes from: workers, or else passes over `dataset`."""
    trainers = {name: trainee.trainer for name, trainee in trained.items()}
    askers = (each if hasattr(each, "lookback") else getattr(each, "learner", None) for each in trainers.values())
    lookback = max(getattr(each, "lookback", 0) for each in askers)
    sinks = {name: trainer.sink for name, trainer in trainers.items() if hasattr(trainer, "sink")}
    factory = replace(factory, lookback=lookback, sinks=sinks)
    if dataset is not None:
        if list(trainers) != [DEFAULT] or config.self_play:
            raise InputError("a dataset holds one agent's episodes, so it cannot train the policies of a game")
        return DatasetSampler(dataset, factory, trainers[DEFAULT].policy)
    policies = {name: getattr(trainer, "behaviour", trainer.policy) for name, trainer in trainers.items()}
    # The opponent is a copy, since an explorer wraps this very policy and would act with the opponent's weights.
    policies |= {**others, **({PAST: copy.deepcopy(trainers[DEFAULT].policy)} if config.self_play else {})}
    sampling = config.sampling
    options = backend_options(config) | {"max_restarts": sampling.max_restarts, "generation": generation}
    return Sampler(factory, policies, sampling.backend, sampling.timeout, **options)


def _calibrated_as(policy: Mapping[str, Any], env: Spaces) -> Spaces:
    """Weights mean what they did only with the calibration that they were trained with."""
    for key, space in (("observation_space", env.observation), ("action_space", env.action)):
        if key in policy and spaces.outline(spaces.from_json(policy[key])) != spaces.outline(space):
            return replace(env, calibration=Calibration())  # the weights will be refused, if they do not fit
    return replace(env, calibration=Calibration(**policy.get("calibration", {})))
