"""Moving through a plan's lessons, on the evidence of finished episodes."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError
from swath.parameters.plan import INFO, Criteria, Curriculum, Plan
from swath.parameters.teaching import Teacher

SMOOTHING = 0.25  # the share of the previous value, as in ML-Agents


@dataclass(frozen=True)
class Outcome:
    """A finished episode, as a user's measure sees it. `measures` holds values from its last info."""

    episode_return: float
    measures: Mapping[str, float]


@dataclass(frozen=True)
class Advance:
    """A curriculum's step from lesson `old` to lesson `new`, and the evidence for it."""

    track: str
    """The curriculum's name, under the key that `lessons.jsonl` and checkpoints have for it."""
    old: int
    new: int
    lesson_name: str
    measure: str
    value: float
    threshold: float
    episodes: int
    require_reset: bool

    def __str__(self) -> str:
        return (
            f"{self.track}: lesson {self.old} -> {self.new} ({self.lesson_name}), as {self.measure} "
            f"{self.value:.6g} is above {self.threshold:g} after {self.episodes} episodes"
        )


@dataclass
class _LessonState:
    """Where one curriculum is, and what it has seen there. `checked` is the count at the last measurement."""

    lesson: int = 0
    episodes: int = 0
    checked: int = 0
    value: float | None = None
    recent: deque[Outcome] = field(default_factory=deque)


class LessonTeacher(Teacher):
    """Chooses the lesson that each of a plan's curricula is in, from whose distributions the workers then draw."""

    def __init__(
        self, plan: Plan, numbers: Callable[[Any], Mapping[str, float]] = dict, policies: Collection[str] = ()
    ) -> None:
        """`numbers` gives the measures in an episode's last info. `policies` are those under training."""
        self.plan, self._numbers, self._policies = plan, numbers, policies
        self.advances: list[Advance] = []
        """Those that the latest episodes brought."""
        self._states = [_LessonState() for _ in plan.curricula]
        self.ml_agents_rules = plan.ml_agents_rules
        by_length = sorted(plan.criteria, key=lambda each: each.min_lesson_length)
        self._longest = {each.behavior: each.min_lesson_length for each in by_length if each.behavior}

    @property
    def lessons(self) -> tuple[int, ...]:  # type: ignore[override]
        """The index of the current lesson, for each curriculum."""
        return tuple(current.lesson for current in self._states)

    def observe(self, episodes: Sequence[EpisodeSummary]) -> None:
        for episode in episodes:
            lessons = episode.lessons or (-1,) * len(self.lessons)  # a worker with another env has none
            policy = episode.policy if len(self._policies) > 1 else None
            self.record(episode.return_, lessons, self._numbers(episode.info), policy, self._policies)
        self.advances = self.advance(self.progress)

    def record(
        self,
        episode_return: float,
        lessons: tuple[int, ...],
        measures: Mapping[str, float] | None = None,
        policy: str | None = None,
        policies: Collection[str] = (),
    ) -> None:
        """Count a finished episode for each curriculum that is still in the lesson where the episode began.

        With several `policies`, give the one that played it.
        """
        if self.ml_agents_rules and tuple(lessons) != self.lessons:
            return
        finite = {key: float(value) for key, value in (measures or {}).items() if math.isfinite(value)}
        for curriculum, current, began_in in zip(self.plan.curricula, self._states, lessons, strict=True):
            criteria = curriculum.lessons[current.lesson].criteria
            if criteria is None or began_in != current.lesson or not math.isfinite(episode_return):
                continue
            # ML-Agents' older curricula have no `behavior`, and are named after theirs.
            namesake = curriculum.name if self.ml_agents_rules and curriculum.name in policies else None
            if policy is not None and (criteria.behavior or namesake) not in (None, policy):
                continue
            if missing := [key for key in criteria.needed_keys if key not in finite]:
                message = f"an episode's last info has no number {missing[0]!r}; such episodes do not count"
                warnings.warn(f"curriculum {curriculum.name}: {message}", stacklevel=1)
                continue
            current.episodes += 1
            current.recent.append(Outcome(float(episode_return), finite))
            longest = self._longest.get(criteria.behavior or "", 1) if self.ml_agents_rules else 1
            if len(current.recent) > max(criteria.min_lesson_length, longest, 1):
                current.recent.popleft()

    def advance(self, progress: float) -> list[Advance]:
        """Move each curriculum whose criteria are met on by one lesson. `progress` runs from 0 to 1."""
        advances = []
        for index, (curriculum, current) in enumerate(zip(self.plan.curricula, self._states, strict=True)):
            criteria = curriculum.lessons[current.lesson].criteria
            if criteria is None or current.episodes < criteria.min_lesson_length:
                continue
            value = progress if criteria.measure == "progress" else _measure(criteria, current)
            if value is not None and value > criteria.threshold:
                advances.append(_advance(curriculum, current, criteria, float(value)))
                self._states[index] = _LessonState(current.lesson + 1)
        if advances and self.ml_agents_rules:
            self._states = [_LessonState(lesson) for lesson in self.lessons]
        return advances

    def get_state(self) -> dict[str, Any]:
        """Each curriculum's lesson and evidence, by name, as JSON data."""
        return {
            curriculum.name: vars(current) | {"recent": [asdict(outcome) for outcome in current.recent]}
            for curriculum, current in zip(self.plan.curricula, self._states, strict=True)
            if curriculum.has_lessons
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Continue from `get_state`. The state must come from curricula of the same names."""
        names = sorted(curriculum.name for curriculum in self.plan.curricula if curriculum.has_lessons)
        if sorted(state) != names:
            raise InputError(f"the saved curricula are {sorted(state)}, but the config has {names}")
        self._states = [
            _restore(curriculum, state[curriculum.name]) if curriculum.has_lessons else _LessonState()
            for curriculum in self.plan.curricula
        ]


def _measure(criteria: Criteria, current: _LessonState) -> float | None:
    """The lesson's measure. It moves only on new episodes, so checking more often changes nothing."""
    if current.checked == current.episodes:
        return current.value
    current.checked = current.episodes
    if criteria.function:
        result: Any = criteria.function(list(current.recent))
        try:
            value = float(result)
        except (TypeError, ValueError):
            raise InputError(f"the measure {criteria.measure} must return one number, not {result!r}") from None
    elif criteria.measure == "reward":
        value = fmean(each.episode_return for each in current.recent)
    else:
        value = fmean(each.measures[criteria.measure.removeprefix(INFO)] for each in current.recent)
    if math.isfinite(value):
        # Smoothing starts at the first value. From 0, it would flatter negative returns.
        if criteria.signal_smoothing and current.value is not None:
            value += SMOOTHING * (current.value - value)
        current.value = value
    return current.value


def _advance(curriculum: Curriculum, current: _LessonState, criteria: Criteria, value: float) -> Advance:
    return Advance(
        track=curriculum.name,
        old=current.lesson,
        new=current.lesson + 1,
        lesson_name=curriculum.lessons[current.lesson + 1].name,
        measure=criteria.measure,
        value=value,
        threshold=criteria.threshold,
        episodes=current.episodes,
        require_reset=criteria.require_reset,
    )


def _restore(curriculum: Curriculum, saved: Mapping[str, Any]) -> _LessonState:
    try:
        current = _LessonState(**{**saved, "recent": deque(Outcome(**each) for each in saved["recent"])})
    except (KeyError, TypeError) as error:
        raise InputError(f"the saved state of curriculum {curriculum.name} is damaged: {error}") from None
    if current.lesson not in range(len(curriculum.lessons)):
        last = len(curriculum.lessons) - 1
        raise InputError(f"curriculum {curriculum.name} was saved in lesson {current.lesson}, but ends at {last}")
    return current
