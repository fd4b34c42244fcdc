"""`Run`: the state of training, and the one loop that drives it."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from swath.algorithms.protocol import Trainer
from swath.envs.group import DEFAULT
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError, suggest
from swath.learning.threads import thread_count
from swath.sampling.sampler import Sampler
from swath.sampling.stages import DRIVER_STAGES, by_stage, taking_any_arguments
from swath.training.config import Config, identity
from swath.training.folder import RunFolder
from swath.training.roles import Role

if TYPE_CHECKING:
    from swath.training.evaluation import Evaluation

INTERRUPTED = "interrupted"
_OWN_METRICS = frozenset(
    ("env_steps", "seconds", "episodes", "episode_return_mean", "episode_length_mean", "steps_per_second")
)


class Run:
    """What hooks are given, and what `swath.train` returns."""

    def __init__(
        self, config: Config, files: RunFolder, roles: dict[str, Role], sampler: Sampler, hooks: Sequence[Any]
    ) -> None:
        self.config, self.files, self.roles, self.sampler = config, files, roles, sampler
        self.hooks = list(hooks)
        self.env_steps = self.episodes = self.iterations = 0
        self.stop_reason: str | None = None
        self.interrupted = False
        self.mid_update = False
        """Whether an error now would leave the state torn. After one at any other time it is worth saving."""
        self.lessons: tuple[int, ...] | None = None
        """With a curriculum: the present lesson of each track."""
        self.batches: dict[str, EpisodeBatch] = {}
        """The latest experience of every policy, trained or not."""
        self.other_updates: dict[str, Any] = {}
        """Agent updates for policies that are not trained, which go to the workers before each batch."""
        self.metrics: dict[str, Any] = {}
        """The latest line of `metrics.jsonl`."""
        self.evaluation: Evaluation | None = None
        """The latest evaluation."""
        self.inexact_resume: str | None = None
        """After resuming: why the run differs from one that never stopped, if it does."""
        self.logged: dict[str, list[float]] = {}
        """For each metric, its sum and count since the last line."""
        self.time_spent = {"sampling": 0.0, "learning": 0.0}
        self._asynchronous = any(role.algorithm.asynchronous for role in roles.values())
        self._overlaps = self._asynchronous or config.sampling.overlap
        self._started = time.perf_counter()
        self._stopped: float | None = None
        stages = by_stage(self.hooks)
        self._stages = {stage: [taking_any_arguments(each, stage) for each in stages[stage]] for stage in DRIVER_STAGES}

    def __repr__(self) -> str:
        mean = None if self.return_mean is None else f"{self.return_mean:.4g}"
        return f"Run({str(self.folder)!r}, env_steps={self.env_steps}, return_mean={mean})"

    def __fspath__(self) -> str:
        """Whatever takes a run folder takes a run."""
        return str(self.folder)

    @property
    def folder(self) -> Path:
        return self.files.path

    @property
    def history(self) -> list[dict[str, Any]]:
        """Every line of `metrics.jsonl`."""
        return [json.loads(line) for line in self.files.metrics.read_bytes().splitlines()]

    @property
    def policy(self) -> Any:
        """The policy under training, or the first if there are several."""
        return self.trainer.policy

    @property
    def trainer(self) -> Trainer:
        return next(iter(self.roles.values())).trainer

    @property
    def seconds(self) -> float:
        """Spent training, not counting the time between a stop and a resume."""
        return (self._stopped or time.perf_counter()) - self._started

    @property
    def progress(self) -> float:
        """From 0 to 1 over the horizon."""
        return min(self.env_steps / self.config.horizon, 1.0) if self.config.horizon else 0.0

    @property
    def return_mean(self) -> float | None:
        """Over recent training episodes; None until one has ended."""
        returns = [each[0] for role in self.roles.values() for each in role.recent]
        return sum(returns) / len(returns) if returns else None

    @property
    def lesson_returns(self) -> list[float]:
        """Of the recent training episodes, those begun in the present lessons. Without a curriculum, all of them."""
        recent = (each for role in self.roles.values() for each in role.recent)
        return [return_ for return_, _, lessons in recent if self.lessons in (None, lessons)]

    @property
    def settings(self) -> Mapping[str, float]:
        """The present values of the schedulable settings. Change them with `set`."""
        return MappingProxyType(next(iter(self.roles.values())).settings(self.env_steps, self.config.horizon))

    def set(self, name: str, value: Any, policy: str | None = None) -> None:
        """Give a schedulable setting a new value or schedule, from the next update on."""
        if policy is not None and policy not in self.roles:
            raise InputError(f"no policy {policy} is being trained; {suggest(policy, self.roles)}")
        roles = [self.roles[policy]] if policy else list(self.roles.values())
        for role in [each for each in roles if name in each.schedules] or roles:
            role.set(name, value)

    def log(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Add numbers to the next line of metrics. One logged several times before then is averaged."""
        for name, value in ({**values, **more} if values else more).items():
            if value is not None:
                if name in _OWN_METRICS:
                    raise InputError(f"every line of metrics has its own {name}; log yours under another name")
                totals = self.logged.setdefault(name, [0.0, 0])
                totals[0] += float(value)
                totals[1] += 1

    def stop(self, reason: str = "a hook stopped it") -> None:
        """End the run after the present update."""
        if self.stop_reason in (None, INTERRUPTED):  # an interrupt in the last update must not skip its evaluation
            self.stop_reason = reason

    def call(self, stage: str, *arguments: Any) -> None:
        for hook in self._stages[stage]:
            hook(self, *arguments)

    def learn(self) -> None:
        """Sample and update until a hook stops the run."""
        self.call("on_run_start")
        experience = self._experience()
        while self.stop_reason is None:
            began = time.perf_counter()
            batches = next(experience)
            self.time_spent["sampling"] += time.perf_counter() - began
            self.mid_update = True
            self._take_in(batches)

            began = time.perf_counter()
            metrics: dict[str, Any] = {}
            for name, batch in batches.items():
                settings = self.roles[name].settings(self.env_steps, self.config.horizon)
                results = self.roles[name].trainer.update(batch, settings) | settings
                metrics |= results if len(self.roles) == 1 else {f"{name}/{k}": v for k, v in results.items()}
            self.time_spent["learning"] += time.perf_counter() - began

            self.iterations += 1
            self.log(metrics)
            if self.interrupted:
                self.stop(INTERRUPTED)
            self.call("after_update", metrics)
            self.mid_update = False
        self._stopped = time.perf_counter()

    def get_state(self, with_workers: bool = True) -> dict[str, Any]:
        return {
            "counters": (self.env_steps, self.episodes, self.iterations),
            "seconds": self.seconds,
            "logged": self.logged,
            "identity": identity(self.config),
            "arithmetic": self._arithmetic,
            "roles": {name: role.get_state() for name, role in self.roles.items()},
            "sampler": self.sampler.get_state(exact=with_workers and not self._overlaps),
            "hooks": {name: hook.get_state() for name, hook in self._stateful_hooks().items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.env_steps, self.episodes, self.iterations = state["counters"]
        self._started, self.logged = time.perf_counter() - state["seconds"], state["logged"]
        for name, role in self.roles.items():
            role.set_state(state["roles"][name])
        self.inexact_resume = self.sampler.set_state(state["sampler"])
        for name, value in self._arithmetic.items():
            if value != state["arithmetic"][name]:
                self.inexact_resume = self.inexact_resume or f"{name} was {state['arithmetic'][name]}, and is {value}"
        hooks = self._stateful_hooks()
        for name, saved in state["hooks"].items():
            if name in hooks:
                hooks[name].set_state(saved)
            else:
                self.inexact_resume = self.inexact_resume or f"the hook {name} was not passed again"

    @property
    def _arithmetic(self) -> dict[str, Any]:
        """What decides the last bits of the learner's results."""
        config = self.config
        if not any(role.algorithm.uses_framework for role in self.roles.values()):
            return {}
        placement = {"framework": config.framework, "device": config.device, "learners": config.learners}
        return placement | {"the thread count": thread_count(config.framework)}

    def _experience(self) -> Iterator[dict[str, EpisodeBatch]]:
        """Batches by policy. Workers get the newest weights before each."""
        sampling, horizon = self.config.sampling, self.config.horizon
        stream = None
        if self._asynchronous:
            stream = self.sampler.stream(sampling.max_lag, sampling.episodes)
        elif self._overlaps:
            stream = self.sampler.ahead(sampling.episodes)
        while True:
            updates = {name: x.agent_update(x.settings(self.env_steps, horizon)) for name, x in self.roles.items()}
            self.sampler.publish(updates | self.other_updates)
            self.batches = batches = next(stream) if stream else self.sampler.sample(episodes=sampling.episodes)
            yield {name: batch for name, batch in batches.items() if name in self.roles and len(batch.chunks)}

    def _take_in(self, batches: dict[str, EpisodeBatch]) -> None:
        self.env_steps = self.sampler.steps
        for name, batch in batches.items():
            self.episodes += self.roles[name].count(batch)
        if self._overlaps:
            self.log(policy_lag=self.sampler.lag)
        self.call("after_sampling", self.batches.get(DEFAULT, batches) if list(self.roles) == [DEFAULT] else batches)
        if self._stages["on_episode_end"]:
            for name, batch in batches.items():
                for episode in batch.finished():
                    self.call("on_episode_end", episode if episode.agent_id is None else replace(episode, policy=name))

    def _stateful_hooks(self) -> dict[str, Any]:
        """By class name, so that hooks without state can be added or dropped on resuming."""
        named: dict[str, Any] = {}
        for hook in self.hooks:
            if hasattr(hook, "get_state"):
                name = type(hook).__name__
                named[name if name not in named else f"{name} {sum(n.split()[0] == name for n in named) + 1}"] = hook
        return named
