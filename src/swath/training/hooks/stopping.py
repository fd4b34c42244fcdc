"""Stop conditions. They are hooks, and combine with `|` and `&`."""

import logging
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from statistics import fmean
from typing import Any

from swath.config.schema import StopConfig
from swath.errors import InputError
from swath.evaluation.infos import figure
from swath.runs.trainees import RECENT_EPISODES
from swath.training.run import Run

log = logging.getLogger("swath")
LONG_EPISODE = 10_000


class Stop(ABC):
    """A stop condition: a hook that ends the run. Conditions combine with `|` and `&`."""

    @abstractmethod
    def reason(self, run: Run) -> str | None:
        """Return why the run should stop now, or None to go on. It is called once after each update."""

    def _certain_at(self) -> list[tuple[str, float]]:
        """Totals of steps or seconds at which it is met, whatever else happens."""
        return []

    def on_run_start(self, run: Run) -> None:
        for name, total in self._certain_at():
            run.stops_at[name] = min(run.stops_at[name], total)
        if run.iterations:  # a resumed run may be finished already
            self.after_update(run)

    def after_update(self, run: Run) -> None:
        if reason := self.reason(run):
            run.stop(reason)

    def __or__(self, other: "Stop") -> "Stop":
        return Combined((self, other), needs_all=False) if isinstance(other, Stop) else NotImplemented

    def __and__(self, other: "Stop") -> "Stop":
        return Combined((self, other), needs_all=True) if isinstance(other, Stop) else NotImplemented

    def __bool__(self) -> bool:
        raise TypeError("combine stop conditions with | and &, not with 'or' and 'and'")


@dataclass
class Combined(Stop):
    state_name = "stop_conditions"

    parts: tuple[Stop, ...]
    needs_all: bool

    def reason(self, run: Run) -> str | None:
        reasons = [part.reason(run) for part in self.parts]  # all of them, since some keep count
        return None if self.needs_all and None in reasons else " and ".join(filter(None, reasons)) or None

    def _certain_at(self) -> list[tuple[str, float]]:
        return [] if self.needs_all else [each for part in self.parts for each in part._certain_at()]

    def get_state(self) -> list[Any]:
        return [part.get_state() if hasattr(part, "get_state") else None for part in self.parts]

    def set_state(self, states: list[Any]) -> None:
        for part, state in zip(self.parts, states, strict=False):
            if state is not None and hasattr(part, "set_state"):
                part.set_state(state)


def _require_numbers(stop: Stop) -> None:
    for name, value in vars(stop).items():
        if name in ("steps", "episodes", "seconds", "value", "margin") and not isinstance(value, Real):
            raise InputError(f"{type(stop).__name__} needs a number as its {name}, not {value!r:.80}")


@dataclass
class StopAfterSteps(Stop):
    """Stop once the run has taken this many env steps in total."""

    steps: float
    __post_init__ = _require_numbers  # type: ignore[misc]

    def reason(self, run: Run) -> str | None:
        return f"reached {self.steps:,.0f} steps" if run.env_steps >= self.steps else None

    def _certain_at(self) -> list[tuple[str, float]]:
        return [("steps", self.steps)]


@dataclass
class StopAfterEpisodes(Stop):
    """Stop once this many training episodes have ended in total."""

    episodes: float
    __post_init__ = _require_numbers  # type: ignore[misc]

    def reason(self, run: Run) -> str | None:
        return f"reached {self.episodes:,.0f} episodes" if run.episodes >= self.episodes else None


@dataclass
class StopAfterSeconds(Stop):
    """Stop once the run has trained for this many seconds in total."""

    seconds: float
    __post_init__ = _require_numbers  # type: ignore[misc]

    def reason(self, run: Run) -> str | None:
        return f"reached {self.seconds:g} seconds" if run.seconds >= self.seconds else None

    def _certain_at(self) -> list[tuple[str, float]]:
        return [("seconds", self.seconds)]


@dataclass
class StopAtReturn(Stop):
    """Stop once the mean return of recent training episodes reaches `value`, and at least `episodes` have ended.

    With a curriculum, only episodes of the last lessons count.
    """

    value: float
    episodes: int = RECENT_EPISODES
    __post_init__ = _require_numbers  # type: ignore[misc]

    def reason(self, run: Run) -> str | None:
        curricula, returns = run.config.environment_parameters.curricula, _enough_returns(run, self.episodes)
        if run.lessons not in (None, tuple(len(curriculum.lessons) - 1 for curriculum in curricula)):
            return None
        return (
            f"reached a mean return of {figure(fmean(returns))}" if returns and fmean(returns) >= self.value else None
        )


@dataclass
class StopWithoutImprovement(Stop):
    """Stop once the mean return has not beaten its best by `margin` for `steps` steps. Each lesson has its own best.

    The first episodes to end are the shortest, so the mean counts only once `episodes` episodes have ended.
    """

    steps: float
    margin: float = 0.0
    episodes: int = RECENT_EPISODES

    def __post_init__(self) -> None:
        _require_numbers(self)
        self._best: tuple[float, int, Any] | None = None

    def reason(self, run: Run) -> str | None:
        if not (returns := _enough_returns(run, self.episodes)):
            return None
        if self._best is None or self._best[2] != run.lessons or fmean(returns) > self._best[0] + self.margin:
            self._best = fmean(returns), run.env_steps, run.lessons
        return f"no improvement for {self.steps:,.0f} steps" if run.env_steps - self._best[1] >= self.steps else None

    def get_state(self) -> Any:
        return self._best

    def set_state(self, state: Any) -> None:
        self._best = state


def _enough_returns(run: Run, episodes: int) -> list[float]:
    """The recent returns of the present lessons, or none if fewer than `episodes` have ended."""
    returns = run.lesson_returns
    return returns if run.episodes >= episodes and len(returns) >= min(episodes, RECENT_EPISODES) else []


class WarnOfNoEnd:
    """For a run that only the end of an episode can stop."""

    _has_warned = False

    def after_update(self, run: Run) -> None:
        if run.episodes or self._has_warned or min(run.stops_at.values()) < math.inf:
            return
        if run.env_steps > LONG_EPISODE * run.sampler.factory.total_envs:
            self._has_warned = True
            log.warning(
                "no episode has ended in %s steps, and the run stops only by its episodes; if the env is endless, "
                "set sampling.max_episode_length or stop.steps",
                f"{run.env_steps:,}",
            )


def stop_conditions(config: StopConfig) -> list[Any]:
    kinds: dict[str, Any] = {
        "steps": StopAfterSteps,
        "episodes": StopAfterEpisodes,
        "seconds": StopAfterSeconds,
        "return_mean": StopAtReturn,
        "patience": StopWithoutImprovement,
    }
    stops = [kind(value) for name, kind in kinds.items() if (value := getattr(config, name)) is not None]
    return stops if config.steps or config.seconds else [*stops, WarnOfNoEnd()]
