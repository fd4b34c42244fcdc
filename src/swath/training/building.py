"""The parts of a run, from its config."""

from collections.abc import Sequence
from typing import Any

from swath.algorithms.protocol import Setup
from swath.envs import streams
from swath.envs.casting import PAST
from swath.errors import InputError
from swath.files import references
from swath.learning.learner import Placement
from swath.policies.model import Network
from swath.policies.saving import read_policies, read_policy
from swath.sampling.factory import WorkerFactory
from swath.sampling.stages import WORKER_STAGES, stages_of
from swath.sampling.worker import Worker
from swath.training import casts
from swath.training.config import Config, as_dict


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
        hooks=[hook for hook in hooks if stages_of(hook).keys() & WORKER_STAGES],
    )


def backend_options(config: Config) -> dict[str, Any]:
    return as_dict(config.sampling.ray) if config.sampling.backend == "ray" else {}


def setups(config: Config, factory: WorkerFactory, names: Sequence[str], fresh: bool) -> dict[str, tuple[Any, Setup]]:
    """The algorithm of each policy to train, and what it builds on. `fresh` is false when resuming."""
    cluster, spaces, built = backend_options(config) or None, factory.spaces(names), {}
    for index, (name, own) in enumerate(casts.trained(config).items()):
        if (env := spaces.get(name) or (spaces.get(PAST) if config.self_play else None)) is None:
            raise InputError(
                f"the policy {name} plays no agent; the agents are {', '.join(map(str, factory.agents() or ()))}"
            )
        start_from = None
        if own.init_from and fresh:
            start_from = read_policy(own.init_from, name if len(read_policies(own.init_from)) > 1 else None)["weights"]
        built[name] = (
            own.algorithm,
            Setup(
                env,
                Network(**as_dict(own.network)),
                own.connectors,
                Placement(config.framework, config.device, config.learners, config.sampling.device, cluster),
                streams.integer(config.seed, "policy", index) if index else config.seed,
                start_from,
                factory.time_limit,
                factory.workers,
                factory.total_envs,
            ),
        )
    return built
