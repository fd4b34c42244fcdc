"""`Worker`: some envs, a policy, and the only step loop."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from swath.envs import streams
from swath.envs.group import DEFAULT, Event
from swath.envs.parameters.plan import Plan
from swath.envs.recipes import EnvRecipe
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError
from swath.files.states import can_save
from swath.nested import Array
from swath.policies.noise import Noise
from swath.sampling.actor import Actor
from swath.sampling.stages import by_stage
from swath.sampling.updates import EnvUpdate
from swath.sampling.variation import Variation

if TYPE_CHECKING:
    from swath.sampling.factory import WorkerFactory

Batches = dict[str, EpisodeBatch]
"""By policy name."""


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


class Worker:
    """Subclass it to change how a worker starts, applies updates or collects, and pass it as `worker_class`."""

    def __init__(self, factory: "WorkerFactory", index: int, policies: Mapping[str, Any], generation: int) -> None:
        self.factory, self.index, self.generation = factory, index, generation
        self.policies: dict[str, Any] = {}
        for name, policy in policies.items():  # one object under two names must not share its weights
            self.policies[name] = copy.deepcopy(policy) if any(policy is x for x in self.policies.values()) else policy
        self.steps = 0
        """The env steps that this worker has taken."""
        self.actors: dict[str, Actor] = {}
        self._hooks = by_stage(factory.hooks)
        self._before_acting = [partial(hook, self) for hook in self._hooks["before_acting"]]
        self._after_step = self._hooks["after_step"]
        self._noise_epoch = 0
        self._versions: dict[str, int] = {}
        self._has_other_task = False

    @property
    def policy(self) -> Any:
        """The policy, where there is only one."""
        return self.policies[DEFAULT]

    def start(self) -> None:
        """Make the envs."""
        # Consecutive ids from a random 62-bit start differ between envs, restarts and seeds.
        starts = [
            streams.integer(self.factory.seed, "ids", i, self.generation, bits=62)
            for i in self.factory.env_indices(self.index)
        ]
        self.episode_ids = np.array(starts, np.int64)
        """Of each env's latest episode."""
        self._make_envs(self.factory.env, self.factory.parameters)

    def update_agent(self, update: Any, name: str = DEFAULT) -> None:
        """Take weights, or a whole policy."""
        if isinstance(update, Mapping):
            self.policies[name].set_weights(update)
        elif name not in self.actors or self.actors[name].can_continue_with(update):
            if name in self.actors:
                self.actors[name].use(update)
            if hasattr(update, "join"):
                update.join(self.index)
            self.policies[name] = update
        else:
            self.abandon()
            self.actors[name], self.policies[name] = self._make_actor(name, update), update

    def update_env(self, update: EnvUpdate) -> None:
        self._has_other_task |= update.env is not None or update.task is not None
        if update.env is not None:
            old, self.generation = self.envs, self.generation + 1
            self._make_envs(update.env, Plan())
            old.close()
        self.variation.update(update)
        if update.reset:
            self.abandon()

    def collect(self, fragments: int) -> Batches:
        """Step for `fragments` fragments, cutting running episodes after each."""
        parts = []
        for _ in range(fragments):
            # A vector env may spend steps on resets. Those are no steps, so it goes on until it has enough.
            goal = self.steps + self.factory.fragment_length * self.envs.count
            while self.steps < goal:
                if len(self.envs.waiting):
                    self.start_episodes(self.envs.ready)
                self.step()
            parts.append(self.pack())
        return join_batches(parts)

    def collect_episodes(self, quota: Array) -> Batches:
        """Play each env's `quota` of episodes from start to end.

        An env that has met its quota idles: taking the first to finish would favour short episodes.
        """
        self.abandon()
        last = self.episode_ids + quota
        while True:
            unfinished = self.episode_ids < last
            unfinished[self.envs.playing] = (self.episode_ids <= last)[self.envs.playing]
            if not unfinished.any():
                break
            ready = self.envs.ready
            self.start_episodes(ready[unfinished[ready]] if self.envs.can_idle else ready)
            self.step()
            while self.envs.can_idle and len(self.envs.playing) == unfinished.sum():
                self.step()
        batches = self.pack()
        if not self.envs.can_idle:
            self.abandon()
            own = {name: last[each.chunks.env - self.envs.indices[0]] for name, each in batches.items()}
            batches = {name: each.select(each.chunks.episode_id <= own[name]) for name, each in batches.items()}
        # How much noise was used depends on the slowest env here, which must not affect the others.
        self._noise_epoch += 1
        for name, actor in self.actors.items():
            actor.noise = self._make_noise(name)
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
            actions[name] = self.actors[name].act(slots, self._before_acting)
        self.steps += len(envs.playing)
        if self.variation.interval:
            truncate = self.variation.tick(self.factory.total_envs)
        self._record(envs.step(actions, truncate))

    def pack(self) -> Batches:
        """The steps completed since the last call."""
        return {
            name: batch
            for name, actor in self.actors.items()
            if (batch := actor.pack(self._versions.get(name, 0))) is not None
        }

    def abandon(self) -> None:
        """Give up the running episodes. Their last chunks stay cut, and bootstrap like any other cut."""
        self.envs.abandon()
        for actor in self.actors.values():
            actor.tape.clear()

    def close(self) -> None:
        if hasattr(self, "envs"):
            self.envs.close()

    def get_state(self) -> dict[str, Any] | str:
        """What a worker needs to go on exactly as this one will, or else why there is no such thing."""
        if self._has_other_task:
            return "a worker had been given a task or another env"
        if isinstance(envs := self.envs.get_state(), str):
            return envs
        state = {
            "envs": envs,
            "counters": (self.generation, self._noise_epoch, self.episode_ids, self._versions),
            "variation": self.variation.get_state(),
            "actors": {name: actor.get_state() for name, actor in self.actors.items()},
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
        self.variation.set_state(state["variation"])
        if why := self.envs.set_state(state["envs"], lambda env: self.variation.apply(env, self.variation.values[env])):
            self.envs.close()
            self.start()
            self.variation.set_state(state["variation"])
            return why
        self.generation, self._noise_epoch, self.episode_ids[:], self._versions = state["counters"]
        for name, saved in state["actors"].items():
            self.actors[name] = self._make_actor(name, self.policies[name])
            self.actors[name].set_state(saved)
        return None

    def fulfil(self, order: Order) -> tuple[Batches, int]:
        """The batches that `order` asks for, and the env steps that they took."""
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
        steps = self.steps - before if self.envs.can_idle else sum(batch.num_steps for batch in batches.values())
        return self._delivered(batches), steps

    def _delivered(self, batches: Batches) -> Batches:
        sinks = self.factory.sinks
        return {name: sinks[name](self, name, x) if name in sinks else x for name, x in batches.items()}

    def _record(self, events: list[Event]) -> None:
        for event in events:
            if event.rewards is not None:
                self.actors[event.policy].advance(event)
                for hook in self._after_step:
                    hook(self, event)
                continue
            envs = event.slots % self.envs.count
            whose = {"episode_id": self.episode_ids[envs], "env": envs + self.envs.indices[0]}
            if event.agents is not None:
                whose["agent_id"] = event.agents
                self._make_room(event.policy)
            self.actors[event.policy].begin(event, self.variation.records(envs), **whose)

    def _make_room(self, name: str) -> None:
        """In a game, a policy may meet its first agent, or more agents than ever before, at any time."""
        if name not in self.actors:
            self.actors[name] = self._make_actor(name, self.policies[name])
        elif self.envs.slots[name] > self.actors[name].count:
            self.actors[name].grow(self.envs.slots[name], self._make_noise(name))

    def _make_envs(self, recipe: EnvRecipe, plan: Plan) -> None:
        self.envs = self.factory.make_envs(self.index, self.generation, recipe, list(self.policies))
        self.envs.episode_ids = self.episode_ids
        self.variation = Variation(self.envs, plan, self.factory.seed, self.generation)
        for name in self.envs.checkers.keys() - self.policies.keys():
            raise InputError(f"the env needs a policy named {name}; the sampler has {', '.join(self.policies)}")
        self.actors = {name: self._make_actor(name, self.policies[name]) for name in self.envs.checkers}

    def _make_actor(self, name: str, policy: Any) -> Actor:
        if hasattr(policy, "join"):
            policy.join(self.index)
        count = self.envs.slots.get(name, self.envs.count)
        return Actor(policy, self.envs.checkers[name], count, self.factory.lookback, self._make_noise(name))

    def _make_noise(self, name: str) -> Noise:
        envs = self.envs
        seats = envs.slots.get(name, envs.count) // envs.count
        purpose = self.generation, self._noise_epoch, *name.encode()
        owners = envs.indices if envs.can_idle else envs.indices[:1]
        keys = [(env, *purpose, *((seat, seats) if seats > 1 else ())) for seat in range(seats) for env in owners]
        return Noise(self.factory.seed, keys, seats * envs.count)


def join_batches(parts: list[Batches]) -> Batches:
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: EpisodeBatch.concatenate([part[name] for part in parts if name in part]) for name in names}
