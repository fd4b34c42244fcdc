"""`WorkerFactory`: a picklable recipe for workers."""

from collections.abc import Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from swath.envs import streams
from swath.envs.casting import casting_of
from swath.envs.games import GameEnvs
from swath.envs.group import DEFAULT, EnvGroup, Spaces
from swath.envs.parameters.plan import Plan
from swath.envs.recipes import EnvRecipe
from swath.envs.separate import SeparateEnvs
from swath.envs.turns import turns_of
from swath.envs.vector import VectorEnvs
from swath.errors import InputError, whole_number
from swath.sampling.updates import as_plan
from swath.sampling.variation import Variation
from swath.sampling.worker import Worker


@dataclass
class WorkerFactory:
    """A recipe for workers, which can be sent to other processes."""

    env: Any
    """An id, a function that makes an env, or a mapping as under `env:` in a config."""
    workers: int = 1
    envs_per_worker: int = 1
    fragment_length: int = 128
    """Steps per env between cuts."""
    seed: int = 0
    max_episode_length: int | None = None
    """Truncates episodes. An env's own, shorter limit still holds."""
    worker_class: type[Worker] = Worker
    _: KW_ONLY
    vector: bool = False
    """Use the env's own vector implementation in place of separate envs."""
    lookback: int = 0
    """Steps to keep before each chunk, beyond those that the policy needs: `size - 1` for windows."""
    parameters: Any = None
    """As under `environment_parameters:` in a config."""
    keep_infos: bool = True
    keep_frames: bool = False
    hooks: Sequence[Any] = ()
    """Those with `on_episode_start`, `before_acting` or `after_step` run inside the workers."""
    policy_for: Any = None
    """In a game: patterns of agents by policy name, or a function from an agent to a policy's name."""
    with_state: Sequence[str] = ()
    """In a game: the policies whose observations get `env.state()` added, for a centralised critic."""
    sinks: Mapping[str, Any] = field(default_factory=dict)
    """By policy name: `sink(worker, name, batch)` runs in the worker, and gives the batch to return."""

    def __post_init__(self) -> None:
        least = {"workers": 1, "envs_per_worker": 1, "fragment_length": 1, "seed": 0, "lookback": 0}
        for name, bound in (least | ({} if self.max_episode_length is None else {"max_episode_length": 1})).items():
            setattr(self, name, whole_number(getattr(self, name), name, bound))
        if not (isinstance(self.worker_class, type) and issubclass(self.worker_class, Worker)):
            raise InputError(f"worker_class must be a subclass of swath.Worker, not {self.worker_class!r}")
        if self.vector and not isinstance(self.env, EnvRecipe):
            self.env = {**(self.env if isinstance(self.env, Mapping) else {"id": self.env}), "vector": True}
        self.env = EnvRecipe.of(self.env)
        self.vector = self.env.vector
        self.parameters = Plan() if self.parameters is None else as_plan(self.parameters)

    @property
    def total_envs(self) -> int:
        return self.workers * self.envs_per_worker

    @property
    def time_limit(self) -> int | None:
        """The longest that an episode can be, if that is known."""
        return min(filter(None, (self.env.time_limit, self.max_episode_length)), default=None)

    def __call__(self, index: int, policies: Mapping[str, Any], generation: int = 0) -> Worker:
        """Worker number `index`, started. One that replaces another takes the next `generation`."""
        worker = self.worker_class(self, index, policies, generation)
        worker.start()
        return worker

    def env_indices(self, index: int) -> range:
        """Of worker `index`'s envs, among those of all workers."""
        return range(index * self.envs_per_worker, (index + 1) * self.envs_per_worker)

    def make_envs(
        self, index: int, generation: int = 0, recipe: EnvRecipe | None = None, policies: Sequence[str] = (DEFAULT,)
    ) -> EnvGroup:
        """The envs of worker `index`, not yet reset."""
        recipe, count = recipe or self.env, self.envs_per_worker
        indices = self.env_indices(index)
        first = recipe.make(count, self.max_episode_length, self.keep_frames)
        options: dict[str, Any] = {
            "name": recipe.name,
            "indices": indices,
            "max_episode_length": self.max_episode_length,
            "action_masks": recipe.action_masks,
            "keep_infos": self.keep_infos,
        }
        if isinstance(first, VectorEnv):
            if self.keep_frames:
                raise InputError("frames can be kept only from separate envs; leave out vector: true")
            if recipe.vector and isinstance(recipe.source, EnvSpec):
                options["max_episode_length"] = None  # the env was made with the limit, and applies it itself
            return VectorEnvs(first, streams.integer(self.seed, "vector env", index, generation), **options)
        if recipe.vector or not (isinstance(first, Env) or turns_of(first)):
            wanted = "a gymnasium.vector.VectorEnv" if recipe.vector else "a Gymnasium or PettingZoo env"
            raise InputError(f"making {recipe.name} gave a {type(first).__name__}, which is not {wanted}")
        envs = [first, *(recipe.make(render=self.keep_frames, bare=True) for _ in range(count - 1))]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise InputError("the env function returns the same env each time; it must make a new one")
        seeds = [streams.integer(self.seed, "env", each, generation) for each in indices]
        if isinstance(first, Env):
            return SeparateEnvs(envs, seeds, keep_frames=self.keep_frames, **options)
        options |= {"keep_frames": self.keep_frames, "with_state": self.with_state}
        return GameEnvs(envs, seeds, casting_of(self.policy_for, policies), policies, **options)

    def spaces(self, policies: Sequence[str] = (DEFAULT,)) -> dict[str, Spaces]:
        """What each policy must know of the env, found by making one and resetting it."""
        probe = replace(self, envs_per_worker=self.envs_per_worker if self.vector else 1, keep_infos=True)
        with closing(probe.make_envs(0, policies=policies)) as envs:
            variation = Variation(envs, self.parameters, self.seed, 0)
            events = envs.reset(envs.waiting)
            given = {event.policy: event.action_masks is not None for event in events}
            for event in events:
                if self.env.action_masks and not given[event.policy] and event.offers_masks:
                    raise InputError(
                        f"{envs.name} gives an action_mask, but a mask restricts only Discrete and MultiDiscrete "
                        f"actions, not {envs.checkers[event.policy].action_space}; to ignore it, set env.action_masks "
                        "to false"
                    )
            variation.records(envs.playing)
            return {
                name: Spaces(x.observation_space, x.action_space, given.get(name, envs.expects_masks(name)))
                for name, x in envs.checkers.items()
            }

    def agents(self) -> dict[Any, tuple[Any, Any]] | None:
        """The observation and action space of each agent that a game is known to have. None if it is no game."""
        if self.vector or isinstance(self.env.source, EnvSpec):
            return None
        env = self.env.make()
        with closing(env) if hasattr(env, "close") else nullcontext():
            if (turns := turns_of(env)) is None:
                return None
            if not (agents := getattr(env, "possible_agents", None)):
                turns.reset(self.seed, None)
                agents = env.agents
            return {agent: (env.observation_space(agent), env.action_space(agent)) for agent in agents}
