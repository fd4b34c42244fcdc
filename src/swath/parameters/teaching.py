"""`Teacher`: what chooses the environment parameters of the next episodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from swath.envs.setters.routes import Value
from swath.episodes.batch import EpisodeSummary
from swath.parameters.distributions import ParameterDistribution, Range, draw_values, ranges_of

Level = Mapping[str, Value]
"""Parameters by name. With `reset_seed` among them, it is an episode that can be played again."""


@dataclass(frozen=True)
class Varied:
    """A parameter that the config gives a value or a distribution."""

    default: Value | None
    """The env's own value, if it can be seen."""
    distribution: ParameterDistribution

    @property
    def ranges(self) -> list[Range]:
        """The `(low, high)` pairs that its values lie in."""
        return ranges_of(self.distribution)

    def draw(self, rng: np.random.Generator, count: int) -> list[Value]:
        return draw_values(self.distribution, rng, count)


class Teacher:
    """Chooses what to train on. It lives in the driver, and is asked after every update.

    This class itself chooses nothing, which leaves every parameter to the config's distributions.
    """

    parameters: Mapping[str, Varied]
    """Those of the config that have no lessons. They are there from `start` on."""
    progress = 0.0
    """From 0 to 1 over the run's horizon."""
    lessons: tuple[int, ...] | None = None
    """Which of each curriculum's distributions apply."""

    def start(self) -> None:
        """Called once, before any state is restored."""

    def choose(self, rng: np.random.Generator, count: int) -> Sequence[Level]:
        """`count` levels, which always have the same names. Not all will be played, and one may be played twice."""
        return ()

    def observe(self, episodes: Sequence[EpisodeSummary]) -> None:
        """Take in those that have ended since the last call, which may be none. Each has its `parameters`."""

    def metrics(self) -> Mapping[str, float]:
        """Numbers to log, each under `teacher/`."""
        return {}

    def get_state(self) -> Any:
        """Plain data for a checkpoint. By default, all its attributes."""
        return {name: x for name, x in vars(self).items() if name != "parameters"}

    def set_state(self, state: Any) -> None:
        vars(self).update(state)
