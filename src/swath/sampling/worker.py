"""`Worker`: some envs, a policy, and the only step loop."""

import copy
import math
import operator
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from swath import seeds
from swath.envs import global_generators
from swath.envs.group import DEFAULT, Event
from swath.envs.recipes import EnvRecipe
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError
from swath.files.states import can_save
from swath.nested import Array
from swath.networks.noise import Noise
from swath.parameters.plan import Plan
from swath.sampling.link import Link
from swath.sampling.runner import PolicyRunner
from swath.sampling.stages import WORKER_STAGES, by_stage
from swath.sampling.updates import EnvUpdate
from swath.sampling.variation import Variation

Batches = dict[str, EpisodeBatch]
"""By policy name."""
ENDLESS = 100_000
"""The most steps of an episode that must be held whole, unless it has a time limit."""


@dataclass
class Order:
    """What a sampler asks of a worker: apply updates, then collect fragments or complete episodes."""

    agent_updates: list[tuple[str, int, Any]] = field(default_factory=list)
    """A policy's name, a version, and weights or a whole policy as the backend shared them."""
    env_update: EnvUpdate | None = None
    fragments: int = 0
    episodes: int = 0
    """Over all workers."""
    steps: int = 0
    """How many the sampler has had so far, which is the clock of a resampling interval."""
    alone: bool = False
    """Whether this worker is to play all of `episodes` itself."""
    steps_left: float = math.inf
    seconds_left: float = math.inf
    """Until the run stops. Episodes that go on well past either are given up."""


class Worker:
    """Steps some envs with a policy to collect rollouts. To change how it starts, applies updates or collects, subclass
    it and pass the subclass as `worker_class`."""

    index: int
    """The worker's number among the sampler's workers, from 0."""
    factory: Any
    """The `WorkerFactory` that made the worker."""

    def __init__(self, factory: Any, index: int, policies: Mapping[str, Any], generation: int) -> None:
        """`factory` is the `WorkerFactory` that makes it."""
        self.factory, self.index, self.generation = factory, index, generation
        self.policies: dict[str, Any] = {}
        for name, policy in policies.items():  # one object under two names must not share its weights
            self.policies[name] = copy.deepcopy(policy) if any(policy is x for x in self.policies.values()) else policy
        self.steps = 0
        """The env steps that this worker has taken."""
        self.runners: dict[str, PolicyRunner] = {}
        self._hooks = by_stage(factory.hooks)
        self._before_acting = [partial(hook, self) for hook in self._hooks["before_acting"]]
        self._after_step = self._hooks["after_step"]
        self._noise_epoch = 0
        self._versions: dict[str, int] = {}
        self._has_other_task = False
        self._order = Order()
        self._program: tuple[Any, tuple[Any, str | None]] = (None, None), (None, None)
        """The runner and the policy that `_compiled` last looked at, and its answer."""
        self._env_updates = EnvUpdate(reset=False)
        self._suspended: dict[str, Any] | str | None = None
        """While the envs are closed for another's sake: the state to go on from."""

    @property
    def policy(self) -> Any:
        """The worker's policy, if there is only one."""
        return self.policies[DEFAULT]

    @property
    def why_not_compiled(self) -> str | None:
        """For a `JaxEnv` that is stepped from Python, though the factory asks for it to be compiled."""
        return self._compiled()[1]

    def start(self) -> None:
        """Make the envs."""
        # Consecutive ids from a random 62-bit start differ between envs, restarts and seeds.
        starts = [
            seeds.integer(self.factory.seed, "ids", i, self.generation, bits=62)
            for i in self.factory.env_indices(self.index)
        ]
        self.episode_ids = np.array(starts, np.int64)
        """Of each env's latest episode."""
        self._make_envs(self.factory.env, self.factory.parameters)

    def default_parameters(self, names: Sequence[str]) -> dict[str, Any]:
        """The env's own values, or None where they cannot be seen."""
        return {name: self.variation.defaults.get(name) for name in names}

    def update_agent(self, update: Any, name: str = DEFAULT) -> None:
        """Apply an agent update to the policy `name`: new weights, or a whole new policy."""
        if isinstance(update, Mapping):
            self.policies[name].set_weights(update)
        elif name not in self.runners or self.runners[name].can_continue_with(update):
            if name in self.runners:
                self.runners[name].use(update)
            if hasattr(update, "join"):
                update.join(self.index)
            self.policies[name] = update
        else:
            self.abandon()
            self.runners[name], self.policies[name] = self._make_actor(name, update), update

    def update_env(self, update: EnvUpdate) -> None:
        """Apply an `EnvUpdate` to the worker's envs."""
        self._has_other_task |= update.env is not None or update.task is not None
        self._env_updates = self._env_updates.then(update)
        if update.env is not None:
            self.envs.close()
            self.generation += 1
            self._make_envs(update.env, Plan())
        self.variation.update(update)
        if update.reset:
            self.abandon()

    def collect(self, fragments: int) -> Batches:
        """Collect `fragments` fragments from each env. Running episodes are cut at the end of each."""
        parts = []
        for _ in range(fragments):
            goal = self.steps + self.factory.fragment_length * self.envs.count
            if (compiled := self._compiled()[0]) is not None:
                compiled.run(self.factory.fragment_length, self.factory.total_envs)
                self.steps = goal
            # A vector env may spend steps on resets. Those are no steps, so it goes on until it has enough.
            while self.steps < goal:
                if len(self.envs.waiting):
                    self.start_episodes(self.envs.ready)
                self.step()
            parts.append(self.pack())
        return join_batches(parts)

    def collect_episodes(self, quota: Array) -> Batches:
        """Play each env's `quota` of episodes from start to end. Nothing comes of it if the run's end comes first."""
        last, order, has_limit = self.episode_ids + quota, self._order, self.factory.time_limit is not None
        most_steps, deadline = self.steps + order.steps_left, time.monotonic() + order.seconds_left + 1
        for tick, _ in enumerate(self._steps_until(last), 1):
            if tick % 16 == 0:
                longest = 0 if has_limit or tick < ENDLESS // 10 else self.envs.t[self.envs.playing].max(initial=0)
                if time.monotonic() > deadline or (self.steps > most_steps and longest >= ENDLESS // 10):
                    self.abandon()
                    return {}
                if longest > ENDLESS:
                    raise InputError(
                        f"an episode of {self.envs.name} has not ended in {ENDLESS:,} steps, and whole ones are asked "
                        "for; set sampling.max_episode_length"
                    )
        batches = self._packed_until(last)
        if not self.envs.can_idle:
            self.abandon()
        # How much noise was used depends on the slowest env here, which must not affect the others.
        self._noise_epoch += 1
        for name, runner in self.runners.items():
            runner.noise = self._make_noise(name)
        return {name: batch for name, batch in batches.items() if len(batch.chunks)}

    def start_episodes(self, envs: Array) -> None:
        if len(envs):
            self.episode_ids[envs] += 1
            self._record(self.envs.reset(envs))
            for hook in self._hooks["on_episode_start"]:
                hook(self, envs)

    def step(self) -> None:
        """Act, and step every playing env once."""
        envs, actions, truncate = self.envs, {}, False
        for name, slots in envs.turns.items():
            actions[name] = self.runners[name].act(slots, self._before_acting)
        self.steps += len(envs.playing)
        if self.variation.interval:
            truncate = self.variation.tick(self.factory.total_envs, envs.playing)
        self._record(envs.step(actions, truncate))

    def pack(self) -> Batches:
        """The steps completed since the last call."""
        return {
            name: batch
            for name, runner in self.runners.items()
            if (batch := runner.pack(self._versions.get(name, 0))) is not None
        }

    def abandon(self) -> None:
        """Give up the running episodes. Their last chunks stay cut, and bootstrap like any other cut."""
        self.envs.abandon()
        for runner in self.runners.values():
            runner.buffer.clear()

    def close(self) -> None:
        if hasattr(self, "envs") and self._suspended is None:
            self.envs.close()

    def suspend(self) -> None:
        """Close the envs until they are needed again, for a simulator that allows few open copies."""
        state = self.get_state()
        self.close()
        self._suspended = state

    def get_state(self) -> dict[str, Any] | str:
        """What a worker needs to go on exactly as this one will, or else why there is no such thing."""
        if self._suspended is not None:
            return self._suspended
        if self._has_other_task:
            return "a worker had been given a task or another env"
        if isinstance(envs := self.envs.get_state(), str):
            return envs
        state = {
            "envs": envs,
            "counters": (self.generation, self._noise_epoch, self.episode_ids, self._versions),
            "variation": self.variation.get_state(),
            "actors": {name: runner.get_state() for name, runner in self.runners.items()},
            "global_generators": global_generators.get_state(),
            "hooks": [hook.get_state() for hook in self.factory.hooks if hasattr(hook, "get_state")],
        }
        if not can_save(state):
            return "the state of an env, a parameter or a hook is not plain data"
        return copy.deepcopy(state)

    def set_state(self, state: dict[str, Any] | str) -> str | None:
        """Go on from `get_state`. If that cannot be done exactly, start new episodes and return why."""
        if isinstance(state, str):
            return state
        state = copy.deepcopy(state)
        for hook, each in zip([h for h in self.factory.hooks if hasattr(h, "get_state")], state["hooks"], strict=False):
            hook.set_state(each)
        if not self.variation.fits(state["variation"]):
            return "environment parameters have been added or removed"
        self.variation.set_state(state["variation"])
        if why := self.envs.set_state(state["envs"], lambda env: self.variation.apply(env, self.variation.values[env])):
            self.envs.close()
            self.start()
            self.variation.set_state(state["variation"])
            return str(why)
        self.generation, self._noise_epoch, self.episode_ids[:], self._versions = state["counters"]
        for name, saved in state["actors"].items():
            self.runners[name] = self._make_actor(name, self.policies[name])
            self.runners[name].set_state(saved)
        if "global_generators" in state:  # format 1 has none
            global_generators.set_state(state["global_generators"])
        return None

    def fulfil(self, order: Order) -> tuple[Batches, int]:
        """The batches that `order` asks for, and the env steps that they took."""
        self._order = order
        global_generators.forget_spare_normal()
        if self._suspended is not None and (order.fragments or order.episodes or order.env_update):
            self._reopen(self._suspended)
        for name, version, update in order.agent_updates:
            self.update_agent(update.get(), name)
            self._versions[name] = version
        if order.env_update is not None:
            self.update_env(order.env_update)
        self.variation.set_clock(order.steps)
        before = self.steps
        if not order.episodes:
            return self._delivered(self.collect(order.fragments) if order.fragments else {}), self.steps - before
        indices = range(self.envs.count) if order.alone else self.envs.indices
        share, rest = divmod(order.episodes, self.envs.count if order.alone else self.factory.total_envs)
        batches = self.collect_episodes(share + (np.array(indices) < rest))
        steps = self.steps - before if self.envs.can_idle or not batches else sum(x.num_steps for x in batches.values())
        return self._delivered(batches), steps

    def _compiled(self) -> tuple[Any, str | None]:
        """What takes whole fragments in one call; or why nothing does, if something should."""
        if not (self.factory.compiled and self.envs.is_functional):
            return None, None
        if not all(map(operator.is_, self._program[0], parts := (self.runners[DEFAULT], self.policy))):
            from swath.sampling.compiled import CompiledFragments

            try:
                self._require_nothing_between_steps()
                self._program = parts, (CompiledFragments(self.envs, parts[0], self.variation), None)
            except InputError as error:
                self._program = parts, (None, str(error))
        return self._program[1]

    def _require_nothing_between_steps(self) -> None:
        if self.envs.envs:
            raise InputError("wrappers and frames are of single envs")
        for stage in filter(self._hooks.get, WORKER_STAGES):
            raise InputError(f"a hook runs at {stage}")
        for name in ("step", "start_episodes"):
            if getattr(type(self), name) is not getattr(Worker, name):
                raise InputError(f"{type(self).__name__} has its own {name}")

    def _steps_until(self, last: Array) -> Iterator[None]:
        """Step until each env has finished its episode with the id `last`, yielding after every step.

        An env that has done so idles: taking the first to finish would favour short episodes.
        """
        self.abandon()
        while True:
            unfinished = self.episode_ids < last
            unfinished[self.envs.playing] = (self.episode_ids <= last)[self.envs.playing]
            if not (count := unfinished.sum()):
                return
            ready = self.envs.ready
            self.start_episodes(ready[unfinished[ready]] if self.envs.can_idle else ready)
            self.step()
            yield
            while self.envs.can_idle and len(self.envs.playing) == count:
                self.step()
                yield

    def _packed_until(self, last: Array) -> Batches:
        """Without the episodes after `last`, which envs that cannot idle have begun."""
        if self.envs.can_idle:
            return self.pack()
        first = self.envs.indices[0]
        return {name: x.select(x.chunks.episode_id <= last[x.chunks.env - first]) for name, x in self.pack().items()}

    def _reopen(self, state: dict[str, Any] | str) -> None:
        self.generation, self._suspended = self.generation + 1, None
        self.factory.started(self)
        self.update_env(self._env_updates)
        self.set_state(state)

    def _delivered(self, batches: Batches) -> Batches:
        sinks = self.factory.sinks
        return {name: sinks[name](self, name, x) if name in sinks else x for name, x in batches.items()}

    def _record(self, events: list[Event]) -> None:
        for event in events:
            if event.rewards is not None:
                self.runners[event.policy].advance(event)
                for hook in self._after_step:
                    hook(self, event)
                continue
            envs = event.slots % self.envs.count
            whose = {"episode_id": self.episode_ids[envs], "env": envs + self.envs.indices[0]}
            if event.agents is not None:
                whose["agent_id"] = event.agents
                self._make_room(event.policy)
            runner, variation = self.runners[event.policy], self.variation
            linked = variation.linked(runner.link.shown)
            runner.begin(event, variation.records(envs), variation.columns(linked, envs) if linked else {}, **whose)

    def _make_room(self, name: str) -> None:
        """In a game, a policy may meet its first agent, or more agents than ever before, at any time."""
        if name not in self.runners:
            self.runners[name] = self._make_actor(name, self.policies[name])
        elif self.envs.slots[name] > self.runners[name].count:
            self.runners[name].grow(self.envs.slots[name], self._make_noise(name))

    def _make_envs(self, recipe: EnvRecipe, plan: Plan) -> None:
        self._recipe = recipe
        self.envs = self.factory.make_envs(self.index, self.generation, recipe, list(self.policies))
        self.envs.episode_ids = self.episode_ids
        self.variation = Variation(self.envs, plan, self.factory.seed, self.generation)
        for name in self.envs.checkers.keys() - self.policies.keys():
            raise InputError(f"the env needs a policy named {name}; the sampler has {', '.join(self.policies)}")
        self.runners = {name: self._make_actor(name, self.policies[name]) for name in self.envs.checkers}

    def _make_actor(self, name: str, policy: Any) -> PolicyRunner:
        if hasattr(policy, "join"):
            policy.join(self.index)
        count = self.envs.slots.get(name, self.envs.count)
        shown = self.factory.shown_parameters.get(name, ())
        link = Link(
            self.envs.checkers[name], shown, partial(self.factory.spreads, self._recipe, list(self.policies), name)
        )
        return PolicyRunner(policy, link, count, self.factory.lookback, self._make_noise(name))

    def _make_noise(self, name: str) -> Noise:
        envs = self.envs
        seats = envs.slots.get(name, envs.count) // envs.count
        purpose = self.generation, self._noise_epoch, *name.encode()
        owners = envs.indices if envs.has_own_streams else envs.indices[:1]
        keys = [(env, *purpose, *((seat, seats) if seats > 1 else ())) for seat in range(seats) for env in owners]
        return Noise(self.factory.seed, keys, seats * envs.count)


def join_batches(parts: list[Batches]) -> Batches:
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: EpisodeBatch.concatenate([part[name] for part in parts if name in part]) for name in names}
