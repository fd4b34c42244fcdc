"""`WorkerFactory`: a picklable recipe for workers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from gymnasium import Env
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import SyncVectorEnv, VectorEnv

from swath import seeds
from swath.envs import global_generators
from swath.envs.batched.vector import VectorEnvs, holds_single_envs
from swath.envs.calibration import Calibration
from swath.envs.closing import close_envs, closing_env
from swath.envs.group import DEFAULT, EnvGroup, Spaces
from swath.envs.multi_agent.games import GameEnvs
from swath.envs.multi_agent.mapping import policy_mapping
from swath.envs.multi_agent.turns import turns_of
from swath.envs.recipes import EnvRecipe
from swath.envs.separate import SeparateEnvs
from swath.errors import EnvError, InputError, whole_number
from swath.nested import Array
from swath.parameters.plan import Plan
from swath.sampling.link import Link
from swath.sampling.spreads import measure_spreads
from swath.sampling.updates import as_plan
from swath.sampling.variation import Variation
from swath.sampling.worker import Worker

LIMITS = {"workers": 10_000, "envs_per_worker": 100_000, "fragment_length": 10_000_000}
_STOCK = ("gymnasium.", "ale_py.", "swath.")


@dataclass
class WorkerFactory:
    """The settings from which workers are made. It can be sent to other processes."""

    env: Any
    """The env: an id, a function that makes one, or a mapping as under `env:` in a config."""
    workers: int = 1
    envs_per_worker: int = 1
    fragment_length: int = 128
    """The rollout length: the number of steps that each env takes for one fragment."""
    seed: int = 0
    max_episode_length: int | None = None
    """Truncate episodes after this many steps. An env's own time limit still holds if it is shorter."""
    worker_class: type[Worker] = Worker
    _: KW_ONLY
    vector: bool = False
    """Use the env's own vector implementation in place of separate envs."""
    lookback: int = 0
    """The number of steps to keep before each chunk, beyond those that the policy needs. Windows need `size - 1`."""
    parameters: Any = None
    """The environment parameters, as under `environment_parameters:` in a config."""
    keep_infos: bool = True
    keep_frames: bool = False
    hooks: Sequence[Any] = ()
    """Hooks to run inside the workers, at the stages `on_episode_start`, `before_acting` and `after_step`."""
    policy_for: Any = None
    """In a multi-agent env, `{policy name: agent patterns}`, or a function from an agent to its policy's name."""
    with_state: Sequence[str] = ()
    """In a multi-agent env, the policies whose observations get `env.state()` added, for a centralised critic."""
    shown_parameters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By policy name: the environment parameters that its observations get, as the field `parameters`."""
    sinks: Mapping[str, Any] = field(default_factory=dict)
    """By policy name: `sink(worker, name, batch)` runs in the worker, and gives the batch to return."""

    compiled: bool = True
    """Whether a `JaxEnv` and the policy take each fragment in one compiled call, where they can."""
    device: str = "cpu"
    """Where a `JaxEnv` runs: `cpu` or `gpu`."""

    def __post_init__(self) -> None:
        least = {"workers": 1, "envs_per_worker": 1, "fragment_length": 1, "seed": 0, "lookback": 0}
        for name, bound in (least | ({} if self.max_episode_length is None else {"max_episode_length": 1})).items():
            setattr(self, name, whole_number(getattr(self, name), name, bound, LIMITS.get(name, math.inf)))
        if not (isinstance(self.worker_class, type) and issubclass(self.worker_class, Worker)):
            raise InputError(f"worker_class must be a subclass of swath.Worker, not {self.worker_class!r}")
        if self.vector and not isinstance(self.env, EnvRecipe):
            self.env = {**(self.env if isinstance(self.env, Mapping) else {"id": self.env}), "vector": True}
        self.env = EnvRecipe.of(self.env)
        self.vector = self.env.vector
        self.parameters = Plan() if self.parameters is None else as_plan(self.parameters)
        self._spreads: tuple[Any, Any] = None, None

    @property
    def total_envs(self) -> int:
        return self.workers * self.envs_per_worker

    @property
    def time_limit(self) -> int | None:
        """The longest that an episode can be, if that is known."""
        return min(filter(None, (self.env.time_limit, self.max_episode_length)), default=None)

    @property
    def is_stock(self) -> bool:
        """Whether the envs are known to allow any number of copies, and to keep to their own generators."""
        entry = getattr(self.env.source, "entry_point", None)
        modules = (getattr(each, "__module__", str(each)) for each in (entry, *(x for x, _ in self.env.wrappers)))
        return all(module.startswith(_STOCK) for module in modules)

    def __call__(self, index: int, policies: Mapping[str, Any], generation: int = 0) -> Worker:
        """Worker number `index`, started. One that replaces another takes the next `generation`."""
        return self.started(self.worker_class(self, index, policies, generation))

    def started(self, worker: Worker) -> Worker:
        self._seed_globals(worker.index, worker.generation)
        try:
            worker.start()
        except BaseException:
            worker.close()
            raise
        global_generators.seed_all(self.seed, worker.index, worker.generation, 1)  # making an env may have seeded them
        return worker

    def env_indices(self, index: int) -> range:
        """Of worker `index`'s envs, among those of all workers."""
        return range(index * self.envs_per_worker, (index + 1) * self.envs_per_worker)

    def make_envs(
        self, index: int, generation: int = 0, recipe: EnvRecipe | None = None, policies: Sequence[str] = (DEFAULT,)
    ) -> EnvGroup:
        """The envs of worker `index`, not yet reset."""
        made: list[Any] = []
        try:
            return self._group(made, index, generation, recipe or self.env, policies)
        except BaseException:
            with suppress(EnvError):  # a simulator that was left open might refuse to open again
                close_envs({f"{self.env.name} (env {number})": env for number, env in enumerate(made)})
            raise

    def _group(
        self, made: list[Any], index: int, generation: int, recipe: EnvRecipe, policies: Sequence[str]
    ) -> EnvGroup:
        def make(*arguments: Any, **options: Any) -> Any:
            made.append(recipe.make(*arguments, **options))
            return made[-1]

        count, indices = self.envs_per_worker, self.env_indices(index)
        is_filmed = self.keep_frames or recipe.is_filmed
        first = make(count, self.max_episode_length, self.keep_frames)
        options: dict[str, Any] = {
            "name": recipe.name,
            "indices": indices,
            "max_episode_length": self.max_episode_length,
            "action_masks": recipe.action_masks,
            "keep_infos": self.keep_infos,
        }
        env_seeds = [seeds.integer(self.seed, "env", each, generation) for each in indices]
        if type(first) is SyncVectorEnv and first.num_envs == count:  # which is no more than a list of envs
            return SeparateEnvs(first.envs, env_seeds, keep_frames=self.keep_frames, **options)
        if isinstance(first, VectorEnv):
            if self.keep_frames:
                raise InputError("frames can be kept only from separate envs; leave out vector: true")
            if recipe.takes_time_limit:
                options["max_episode_length"] = None
            seed = env_seeds if holds_single_envs(first) else seeds.integer(self.seed, "vector env", index, generation)
            return VectorEnvs(first, seed, **options)
        if (copies := recipe.copies) is not None and not (recipe.wrappers or is_filmed):
            return self._functional(first, policies, options)
        if recipe.vector or not (isinstance(first, Env) or turns_of(first)):
            wanted = "a gymnasium.vector.VectorEnv" if recipe.vector else "a Gymnasium or PettingZoo env"
            raise InputError(f"making {recipe.name} gave a {type(first).__name__}, which is not {wanted}")
        envs = [first, *(make(render=self.keep_frames, bare=True) for _ in range(count - 1))]
        if len({id(env.unwrapped) for env in envs}) < count:
            raise InputError("the env function returns the same env each time; it must make a new one")
        if isinstance(first, Env):
            group = SeparateEnvs(envs, env_seeds, keep_frames=self.keep_frames, **options)
            group.is_functional = copies is not None
            return group
        options |= {"keep_frames": self.keep_frames, "with_state": self.with_state}
        return GameEnvs(envs, env_seeds, policy_mapping(self.policy_for, policies), policies, **options)

    def _functional(self, single: Any, policies: Sequence[str], options: dict[str, Any]) -> EnvGroup:
        from swath.envs.functional.games import JaxGames  # which load JAX
        from swath.envs.functional.group import JaxEnvs

        if isinstance(single, Env):
            return JaxEnvs(single, self.device, **options)  # type: ignore[arg-type]
        mapping = policy_mapping(self.policy_for, policies)
        return JaxGames(single, self.device, mapping, policies, self.with_state, **options)

    def spaces(self, policies: Sequence[str] = (DEFAULT,)) -> dict[str, Spaces]:
        """What each policy must know of the env, found by making one and resetting it."""
        probe = replace(self, envs_per_worker=self.envs_per_worker if self.vector else 1, keep_infos=True)
        with self._probing(), closing(probe.make_envs(0, policies=policies)) as envs:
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
            seen = {event.policy: event.columns["observations"] for event in events}
            found = {}
            for name, checker in envs.checkers.items():
                link = Link(checker, self.shown_parameters.get(name, ()), dict)
                link.require_fit(variation.built_in, is_masked := given.get(name, envs.expects_masks(name)))
                own = link.checker.observation_space, checker.action_space
                first = link.beside(seen[name], {}) if name in seen else None
                found[name] = Spaces(*own, is_masked, Calibration.measure(*own, first))
            return found

    def spreads(self, recipe: EnvRecipe, policies: Sequence[str], name: str) -> dict[str, Array]:
        """The units of a policy's observation noise, by field."""
        if self._spreads[0] is not recipe:
            self._spreads = recipe, measure_spreads(replace(self, env=recipe, worker_class=Worker), policies)
        if name not in self._spreads[1]:
            raise InputError(f"the policy {name} plays no agent in random play, so its noise would have no unit")
        return self._spreads[1][name]  # type: ignore[no-any-return]

    def agents(self) -> dict[Any, tuple[Any, Any]] | None:
        """The observation and action space of each agent that a game is known to have. None if it is no game."""
        if self.vector or isinstance(self.env.source, EnvSpec):
            return None
        with self._probing(), closing_env(self.env.make(), self.env.name) as env:
            if (turns := turns_of(env)) is None:
                return None
            if not (agents := getattr(env, "possible_agents", None)):
                turns.reset(self.seed, None)
                agents = env.agents
            return {agent: (env.observation_space(agent), env.action_space(agent)) for agent in agents}

    @contextmanager
    def _probing(self) -> Iterator[None]:
        with global_generators.Separate().in_use():
            self._seed_globals()
            yield

    def _seed_globals(self, *key: int) -> None:
        """After the env's import, in case its module seeds them."""
        if isinstance(entry := getattr(self.env.source, "entry_point", None), str):
            with suppress(Exception):  # making the env says what is wrong
                load_env_creator(entry)
        global_generators.seed_all(self.seed, *key)
