"""What a run is to do with its environment parameters: which vary, how, when, and in which lessons."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from swath.envs.setters.binding import rule_finder
from swath.envs.setters.routes import Rule, Value
from swath.errors import InputError
from swath.parameters.distributions import (
    ConstantParameter,
    ParameterDistribution,
    Range,
    draw_values,
    extremes_of,
    ranges_of,
    spelling,
)

INFO = "info:"
FEW_DRAWS = 5
FLAGS = ("wait_for_reset", "sum_over_envs", "ml_agents_rules")


@dataclass(frozen=True)
class DistributionSpec:
    """A distribution as a file gave it. A `seed` replaces the run's seed for this parameter."""

    kind: str
    arguments: Mapping[str, Any] = field(hash=False)
    distribution: ParameterDistribution = field(compare=False, repr=False)
    seed: int | None = None
    origin: str = field(default="", compare=False, repr=False)
    """How a message about it begins: the file, the line and the keys."""

    @staticmethod
    def constant(value: Value) -> "DistributionSpec":
        return DistributionSpec("constant", {"value": value}, ConstantParameter(value))

    def __str__(self) -> str:
        if self.kind == "constant":
            return str(self.arguments["value"])
        return f"{self.kind}({', '.join(f'{name}={value}' for name, value in self.arguments.items())})"

    def check(self, name: str, rule: Rule) -> None:
        values = list(extremes_of(self.distribution))
        if rule.is_whole:  # whole ends say nothing of what lies between
            drawn = draw_values(copy.copy(self.distribution), np.random.default_rng(0), 8)
            values = [*(end for each in ranges_of(self.distribution) for end in each), *drawn]
        for value in values:
            if not rule.holds(value):
                shown = f"{value:.6g}" if isinstance(value, float) else repr(value)
                fault = f"is {shown}" if self.kind == "constant" else f"{self} can draw {shown}"
                cure = "; bound it with min_value or max_value" * (self.kind == "gaussian")
                raise InputError(f"{name} must be {rule.words}, but {fault}{cure}")

    def to_config(self) -> Any:
        if self.kind == "constant" and self.seed is None:
            return self.arguments["value"]
        seed = {} if self.seed is None else {"seed": self.seed}
        return {"sampler_type": self.kind, "sampler_parameters": copy.deepcopy(dict(self.arguments)) | seed}


@dataclass(frozen=True)
class Criteria:
    """When a lesson ends: after `min_lesson_length` episodes, once their measure is above the threshold.

    `measure` is `reward`, `progress`, `info:KEY`, or the name of `function`, which is given those episodes
    with the `info_keys` that it asks for. With several policies, `behavior` names the one whose episodes count.
    """

    measure: str = "reward"
    threshold: float = 0.0
    min_lesson_length: int = 0
    signal_smoothing: bool = True
    require_reset: bool = False
    behavior: str | None = None
    info_keys: tuple[str, ...] = ()
    function: Callable[[Any], float] | None = field(default=None, compare=False, repr=False)

    @property
    def needed_keys(self) -> tuple[str, ...]:
        """What the measure reads from an episode's last info."""
        own = (self.measure.removeprefix(INFO),) if self.measure.startswith(INFO) else ()
        return own + self.info_keys

    def to_config(self) -> dict[str, Any]:
        config = vars(self) | {"info_keys": list(self.info_keys) or None, "function": None}
        return {key: value for key, value in config.items() if value is not None}


@dataclass(frozen=True)
class Lesson:
    """One spec for each of its curriculum's `names`. The last lesson has no criteria."""

    name: str
    specs: tuple[DistributionSpec, ...]
    criteria: Criteria | None = None


@dataclass(frozen=True)
class Curriculum:
    """Parameters that move through lessons together. One that has no lessons is held as a single endless one."""

    name: str
    names: tuple[str, ...]
    lessons: tuple[Lesson, ...]
    has_lessons: bool = False

    @staticmethod
    def fixed(name: str, spec: DistributionSpec) -> "Curriculum":
        """A parameter without lessons."""
        return Curriculum(name, (name,), (Lesson("", (spec,)),))

    @property
    def is_group(self) -> bool:
        """Whether `name` is a label of its own, and not the name of the only parameter."""
        return self.names != (self.name,)

    def only(self, names: set[str]) -> "Curriculum":
        """The same lessons for some of the parameters."""
        kept = [index for index, name in enumerate(self.names) if name in names]
        lessons = (replace(each, specs=tuple(each.specs[i] for i in kept)) for each in self.lessons)
        return replace(self, names=tuple(self.names[i] for i in kept), lessons=tuple(lessons))

    def to_config(self) -> Any:
        if self.has_lessons:
            return {"curriculum": [self._lesson_config(lesson) for lesson in self.lessons]}
        config = self.lessons[0].specs[0].to_config()
        # With a bare number, this name would be read as the resampling interval.
        ambiguous = spelling(self.name) == "episodelength" and not isinstance(config, dict)
        return {"constant": config} if ambiguous else config

    def _lesson_config(self, lesson: Lesson) -> dict[str, Any]:
        values = {name: each.to_config() for name, each in zip(self.names, lesson.specs, strict=True)}
        config = {"name": lesson.name, **({"values": values} if self.is_group else {"value": values[self.name]})}
        return config | ({"completion_criteria": lesson.criteria.to_config()} if lesson.criteria else {})


@dataclass(frozen=True)
class Plan:
    """All of a run's environment parameters. It is false when there are none.

    Without an `interval`, each env draws at each reset. With one, a single draw serves all envs for that many
    steps of each; it cuts running episodes short, unless `wait_for_reset` is set.
    """

    curricula: tuple[Curriculum, ...] = ()
    interval: int | None = None
    wait_for_reset: bool = False
    sum_over_envs: bool = False
    """Whether the interval counts the steps of all envs together."""
    ml_agents_rules: bool = False
    """Whether a mean spans its behavior's largest `min_lesson_length`, and any advance clears all evidence."""

    def __bool__(self) -> bool:
        return bool(self.curricula)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for curriculum in self.curricula for name in curriculum.names)

    @property
    def has_curriculum(self) -> bool:
        return any(curriculum.has_lessons for curriculum in self.curricula)

    @property
    def criteria(self) -> list[Criteria]:
        return [lesson.criteria for curriculum in self.curricula for lesson in curriculum.lessons if lesson.criteria]

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The keys of an episode's last info that some lesson's measure reads."""
        return tuple(dict.fromkeys(key for each in self.criteria for key in each.needed_keys))

    def specs(self, reached: tuple[int, ...] | None = None) -> Iterator[tuple[str, DistributionSpec]]:
        """Each parameter's name and spec in every lesson, or up to the one that each curriculum has `reached`."""
        for index, curriculum in enumerate(self.curricula):
            for lesson in curriculum.lessons[: reached[index] + 1 if reached else None]:
                yield from zip(curriculum.names, lesson.specs, strict=True)

    def support(self, name: str, reached: tuple[int, ...] | None = None) -> list[Range]:
        """The (low, high) ranges that a parameter takes in those lessons; none if the plan lacks it."""
        own = (spec.distribution for each, spec in self.specs(reached) if each == name)
        ranges = {each for distribution in own for each in ranges_of(distribution)}
        return sorted(ranges, key=lambda each: (isinstance(each[0], str), each))

    def check_values(self, env: Any) -> None:
        """Refuse a name that the env lacks, and values that make no sense in it, in whichever lesson they lie."""
        rule_of = rule_finder(env)
        for name, spec in self.specs():
            try:
                if rule := rule_of(name):
                    spec.check(name, rule)
            except InputError as error:
                raise InputError(f"{spec.origin}{error}") from None

    def check_timing(self, horizon: int | None, envs: int, time_limit: int | None) -> None:
        """Refuse lessons that a run could never leave, and warn of an interval that is too short or too long."""
        for curriculum in self.curricula:
            if not horizon and any(
                each.criteria and each.criteria.measure == "progress" for each in curriculum.lessons
            ):
                raise InputError(
                    f"curriculum {curriculum.name} measures progress, but the run has no length; "
                    "set stop.steps or horizon"
                )
        if not self.interval:
            return
        longest = math.ceil(self.interval / envs) if self.sum_over_envs else self.interval
        subject = f"with {envs} envs, a resampling interval of {self.interval} steps"
        if longest < (time_limit or 10) and not self.wait_for_reset:
            cure = "lengthen it, or set wait_for_reset: true"
            warnings.warn(f"{subject} ends every episode within {longest} steps; {cure}", stacklevel=2)
        elif horizon and (draws := math.ceil(horizon / (longest * envs))) < FEW_DRAWS:
            cure = "shorten it, or leave it out to draw for each episode"
            warnings.warn(f"{subject} leaves this run only {draws} of the parameters' draws; {cure}", stacklevel=2)

    def to_config(self) -> dict[str, Any]:
        """Plain data that `parse_plan` reads as an equal plan."""
        settings = {"resampling_interval": self.interval} | {name: getattr(self, name) for name in FLAGS}
        config = {key: value for key, value in settings.items() if value}
        return config | {curriculum.name: curriculum.to_config() for curriculum in self.curricula}


def merge_plans(*plans: Plan) -> Plan:
    """Join plans. The later one wins, except that a curriculum wins over a sampler of the same parameter.

    The result has each of the `FLAGS` that any plan has.
    """
    curricula = [curriculum for plan in plans for curriculum in plan.curricula]
    owners: dict[str, int] = {}
    for index, curriculum in enumerate(curricula):
        for name in curriculum.names:
            if name not in owners or _overrides(curriculum, curricula[owners[name]], name):
                owners[name] = index
    shares = (
        curriculum.only({n for n in curriculum.names if owners[n] == i}) for i, curriculum in enumerate(curricula)
    )
    kept = [curriculum for curriculum in shares if curriculum.names]
    interval = next((plan.interval for plan in reversed(plans) if plan.interval), None)
    flags = {name: any(getattr(plan, name) for plan in plans) for name in FLAGS}
    return Plan(tuple(_named_apart(kept)), interval, **flags)


def _overrides(later: Curriculum, earlier: Curriculum, name: str) -> bool:
    if earlier.has_lessons != later.has_lessons:
        warnings.warn(f"{name} has both a curriculum and a sampler; the curriculum wins", stacklevel=3)
    elif later.has_lessons:
        warnings.warn(f"{name} is in two curricula; the later one, {later.name}, wins", stacklevel=3)
    return later.has_lessons or not earlier.has_lessons


def _named_apart(curricula: list[Curriculum]) -> Iterator[Curriculum]:
    """Configs and checkpoints know a curriculum by its name, so a group yields a name that is taken."""
    taken = {curriculum.name for curriculum in curricula if not curriculum.is_group}
    for curriculum in curricula:
        name = curriculum.name
        while curriculum.is_group and name in taken:
            name += "_group"
        taken.add(name)
        yield replace(curriculum, name=name)
