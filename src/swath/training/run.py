"""`Run`: the state of training, and the one loop that drives it."""

import json
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from swath.config.schema import Config
from swath.envs.group import DEFAULT
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError, require, suggest
from swath.evaluation.scores import Evaluation
from swath.files.states import require_savable
from swath.frameworks import load_framework
from swath.learning.algorithm import Trainer
from swath.learning.threads import thread_count
from swath.runs.folder import RunFolder
from swath.runs.trainees import Trainee
from swath.sampling.sampler import Sampler
from swath.sampling.stages import DRIVER_STAGES, by_stage, taking_any_arguments

log = logging.getLogger("swath")
INTERRUPTED = "interrupted"
_LOST = "<a state that could not be saved>"
_OWN_METRICS = frozenset(
    ("env_steps", "seconds", "episodes", "episode_return_mean", "episode_length_mean", "steps_per_second")
)


class Run:
    """A training run. Hooks are given it while it trains, and `swath.train` returns it."""

    config: Config
    """The run's full config, with presets and defaults filled in."""
    sampler: Sampler

    def __init__(
        self, config: Config, files: RunFolder, trainees: dict[str, Trainee], sampler: Sampler, hooks: Sequence[Any]
    ) -> None:
        self.config, self.files, self.trainees, self.sampler = config, files, trainees, sampler
        self.hooks = list(hooks)
        self.env_steps = self.episodes = self.iterations = 0
        """`env_steps`, `episodes` and `iterations` count the env steps, finished episodes and updates so far."""
        self.stop_reason: str | None = None
        """Why the run stopped, or None while it goes on."""
        self.interrupted = self.failed = False
        self.error: BaseException | None = None
        """What ended the run, if it failed."""
        self.is_torn = False
        """Whether an update is under way, or was cut short in a state that is not worth saving."""
        self.wait: float | None = None
        """While it waits for envs, which can be given up without loss: the seconds that this took last time."""
        self.stops_at = {"steps": math.inf, "seconds": math.inf}
        """The totals at which a stop condition is sure to be met."""
        self.notes: dict[str, Any] = {"published": {}}
        """Saved with the policies: the `config` as text, the `given_hooks` by name, and what was `published`."""
        self.lessons: tuple[int, ...] | None = None
        """The present lesson of each curriculum, if there are any."""
        self.batches: dict[str, EpisodeBatch] = {}
        """The latest experience of every policy, trained or not."""
        self.other_updates: dict[str, Any] = {}
        """Agent updates for policies that are not trained, which go to the workers before each batch."""
        self.metrics: dict[str, Any] = {}
        """The latest line of `metrics.jsonl`."""
        self.evaluation: Evaluation | None = None
        """The latest evaluation."""
        self.inexact_resume: str | None = None
        """After a resume, why the run differs from one that never stopped. It is None if the resume was exact."""
        self.logged: dict[str, list[float]] = {}
        """For each metric, its sum and count since the last line."""
        self.time_spent = {"sampling": 0.0, "learning": 0.0}
        self._asynchronous = any(trainee.algorithm.asynchronous for trainee in trainees.values())
        self._overlaps = self._asynchronous or config.sampling.overlap
        self._started = time.perf_counter()
        self._stopped: float | None = None
        stages = by_stage(self.hooks)
        self._stages = {stage: [taking_any_arguments(each, stage) for each in stages[stage]] for stage in DRIVER_STAGES}

    def __repr__(self) -> str:
        mean = None if self.return_mean is None else f"{self.return_mean:.4g}"
        return f"Run({str(self.files)!r}, env_steps={self.env_steps}, return_mean={mean})"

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

    def to_frame(self) -> Any:
        """`history` as a pandas DataFrame, with a column for each metric."""
        return require("pandas", extra="pandas").DataFrame(self.history)

    @property
    def policy(self) -> Any:
        """The policy that is being trained, or the first if there are several."""
        return self.trainer.policy

    @property
    def trainer(self) -> Trainer:
        """The algorithm's trainer, or the first if several policies are trained."""
        return next(iter(self.trainees.values())).trainer

    @property
    def seconds(self) -> float:
        """The seconds spent training, not counting the time between a stop and a resume."""
        return (self._stopped or time.perf_counter()) - self._started

    @property
    def progress(self) -> float:
        """The run's progress, from 0 to 1 over its horizon."""
        return min(self.env_steps / self.config.horizon, 1.0) if self.config.horizon else 0.0

    @property
    def return_mean(self) -> float | None:
        """The mean return of recent training episodes, or None until one has ended."""
        returns = [each[0] for trainee in self.trainees.values() for each in trainee.recent]
        return sum(returns) / len(returns) if returns else None

    @property
    def lesson_returns(self) -> list[float]:
        """Of the recent training episodes, those begun in the present lessons. Without a curriculum, all of them."""
        recent = (each for trainee in self.trainees.values() for each in trainee.recent)
        return [return_ for return_, _, lessons in recent if self.lessons in (None, lessons)]

    @property
    def settings(self) -> Mapping[str, float]:
        """The current values of the schedulable settings, such as `learning_rate`. Change them with `set`."""
        return MappingProxyType(next(iter(self.trainees.values())).settings(self.env_steps, self.config.horizon))

    def set(self, name: str, value: Any, policy: str | None = None) -> None:
        """Give a schedulable setting a new value or schedule, from the next update on."""
        if policy is not None and policy not in self.trainees:
            raise InputError(f"no policy {policy} is being trained; {suggest(policy, self.trainees)}")
        trainees = [self.trainees[policy]] if policy else list(self.trainees.values())
        for trainee in [each for each in trainees if name in each.schedules] or trainees:
            trainee.set(name, value)

    def log(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        """Add numbers to the next line of metrics. A metric that is logged several times before then is averaged."""
        if not isinstance(values, Mapping | None):
            raise InputError(f"log takes name=value, or a dict of them, not {values!r:.80}")
        for name, value in ({**values, **more} if values else more).items():
            if value is not None:
                if name in _OWN_METRICS:
                    raise InputError(f"every line of metrics has its own {name}; log yours under another name")
                try:
                    number = float(value)
                except (TypeError, ValueError):
                    raise InputError(f"the metric {name} must be one number, not {value!r:.80}") from None
                totals = self.logged.setdefault(name, [0.0, 0])
                totals[0] += number
                totals[1] += 1

    def stop(self, reason: str = "a hook stopped it") -> None:
        """End the run after the current update."""
        if self.stop_reason in (None, INTERRUPTED):  # an interrupt in the last update must not skip its evaluation
            self.stop_reason = reason

    def call(self, stage: str, *arguments: Any) -> None:
        if stage in ("after_update", "on_run_end"):
            self._call_all(self._stages[stage], *arguments, is_last=stage == "on_run_end")
        else:
            for hook in self._stages[stage]:
                hook(self, *arguments)

    def learn(self) -> None:
        """Sample and update until a hook stops the run."""
        if self.stop_reason and self.iterations and self.metrics.get("env_steps") != self.env_steps:
            # It was ended between its last update and its last line of metrics.
            self._call_all([hook.after_update for hook in self.hooks if hasattr(hook, "concludes_run")])
        experience, waited = self._experience(), 0.0
        while self.stop_reason is None:
            began, self.wait = time.perf_counter(), waited
            try:
                batches = next(experience)
            finally:
                self.wait, waited = None, time.perf_counter() - began
            self.time_spent["sampling"] += waited
            metrics = self._learn_from(batches)
            if self.interrupted:
                self.stop(INTERRUPTED)
            self.call("after_update", metrics)
        self._stopped = time.perf_counter()

    def describe_policies(self) -> dict[str, Any]:
        """The contents of a policy file."""
        return self.notes | {
            "policies": {name: trainee.describe_policy() for name, trainee in self.trainees.items()},
            "lessons": self.lessons,
            "steps": self.env_steps,
            "has_ended": self.stop_reason not in (None, INTERRUPTED),
            "longest_episode": max(trainee.longest for trainee in self.trainees.values()),
        }

    def get_state(self, with_workers: bool = True) -> dict[str, Any]:
        hooks = {name: self._state_of(name, hook) for name, hook in self._stateful_hooks().items()}
        return self.describe_policies() | {
            "counters": (self.env_steps, self.episodes, self.iterations),
            "seconds": self.seconds,
            "logged": self.logged,
            "arithmetic": self._arithmetic,
            "roles": {name: trainee.get_state() for name, trainee in self.trainees.items()},
            "sampler": self.sampler.get_state(exact=with_workers and not self._overlaps),
            "hooks": hooks,
        }

    def set_state(self, state: dict[str, Any]) -> list[str]:
        """Returns why the run will differ from one that never stopped."""
        self.env_steps, self.episodes, self.iterations = state["counters"]
        self._started, self.logged = time.perf_counter() - state["seconds"], state["logged"]
        self.notes["published"] = state["published"]
        for name, trainee in self.trainees.items():
            trainee.set_state(state["roles"][name])
        reasons = [self.sampler.set_state(state["sampler"])]
        reasons += [getattr(trainee.trainer, "inexact_resume", None) for trainee in self.trainees.values()]
        for name, value in self._arithmetic.items():
            if (before := state["arithmetic"][name]) != value and (before, value) != ("auto", "cpu"):  # format 1's
                reasons.append(f"{name} was {before}, and is {value}")
        hooks = self._stateful_hooks()
        for name, saved in state["hooks"].items():
            if name not in hooks:
                reasons.append(f"the hook {name} was not passed again")
            elif isinstance(saved, str) and saved == _LOST:
                reasons.append(f"the state of the hook {name} could not be saved")
            else:
                hooks[name].set_state(saved)
        return list(filter(None, reasons))

    def _call_all(self, hooks: Sequence[Callable[..., Any]], *arguments: Any, is_last: bool = False) -> None:
        """The hooks that save come last, and an error before them must not keep them from it."""
        errors = []
        for hook in hooks:
            try:
                hook(self, *arguments)
            except BaseException as error:
                self.failed = True
                errors.append(error)
                if isinstance(error, KeyboardInterrupt) and not is_last:
                    break
        if errors:
            raise errors[0]

    def _learn_from(self, batches: dict[str, EpisodeBatch]) -> dict[str, Any]:
        """After an error, the run stands where the update before left it."""
        before, metrics = (self.env_steps, self.episodes), dict[str, Any]()
        try:
            self._take_in(batches)
            began, self.is_torn = time.perf_counter(), True
            for name, batch in batches.items():
                settings = self.trainees[name].settings(self.env_steps, self.config.horizon)
                if not isinstance(results := self.trainees[name].trainer.update(batch, settings), dict):
                    raise InputError(f"a trainer's update must return a dict of metrics, not {results!r:.80}")
                results = results | settings
                metrics |= results if len(self.trainees) == 1 else {f"{name}/{k}": v for k, v in results.items()}
        except BaseException as error:
            self.env_steps, self.episodes = before
            self.sampler.steps = self.env_steps
            if self.is_torn and not isinstance(error, KeyboardInterrupt):  # which may have come between any two lines
                self.is_torn = not all(trainee.is_whole() for trainee in self.trainees.values())
            raise
        self.iterations, self.is_torn = self.iterations + 1, False
        self.time_spent["learning"] += time.perf_counter() - began
        self.log(metrics)
        return metrics

    @property
    def _arithmetic(self) -> dict[str, Any]:
        """What decides the last bits of the learner's results."""
        config = self.config
        if not any(trainee.algorithm.uses_framework for trainee in self.trainees.values()):
            return {}
        ops = load_framework(config.framework) if config.framework in sys.modules else None
        device = ops.name_of(ops.own_device(config.device)) if ops else "cpu"
        placement = {"framework": config.framework, "device": device, "learners": config.learners}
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
            updates = {name: x.agent_update(x.settings(self.env_steps, horizon)) for name, x in self.trainees.items()}
            self.sampler.publish(updates | self.other_updates)
            if sampling.episodes:
                self.sampler.left = self.stops_at["steps"] - self.env_steps, self.stops_at["seconds"] - self.seconds
            self.batches = batches = next(stream) if stream else self.sampler.sample(episodes=sampling.episodes)
            yield {name: batch for name, batch in batches.items() if name in self.trainees and len(batch.chunks)}

    def _take_in(self, batches: dict[str, EpisodeBatch]) -> None:
        self.env_steps = self.sampler.steps
        for name, batch in batches.items():
            self.episodes += self.trainees[name].count(batch)
        if not self.batches:
            log.warning("the run ends before its last episodes do, so it learns nothing from them")
            return
        if self._overlaps:
            self.log(policy_lag=self.sampler.lag)
        self.call("after_sampling", self.batches.get(DEFAULT, batches) if list(self.trainees) == [DEFAULT] else batches)
        if self._stages["on_episode_end"]:
            for name, batch in batches.items():
                for episode in batch.finished():
                    self.call("on_episode_end", episode if episode.agent_id is None else replace(episode, policy=name))

    def _state_of(self, name: str, hook: Any) -> Any:
        if not self.iterations:
            return hook.get_state()
        try:
            require_savable(state := hook.get_state(), f"the state of the hook {name}")
        except Exception as error:  # it must not cost the training
            why = error if isinstance(error, InputError) else f"get_state of the hook {name} raised {error!r}"
            log.warning("%s; the checkpoint goes without it", why)
            return _LOST
        return state

    def _stateful_hooks(self) -> dict[str, Any]:
        """By `state_name` or else class name, so that hooks without state can be added or dropped on resuming."""
        named: dict[str, Any] = {}
        for hook in self.hooks:
            if hasattr(hook, "get_state"):
                name = getattr(hook, "state_name", type(hook).__name__)
                named[name if name not in named else f"{name} {sum(n.split()[0] == name for n in named) + 1}"] = hook
        return named
