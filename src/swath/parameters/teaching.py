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
    """An automatic curriculum, which chooses the environment parameters of the next episodes. It runs in the main
    process, and is called after every update.

    This base class chooses nothing, so every parameter is drawn from the config's distributions.
    """

    parameters: Mapping[str, Varied]
    """The config's environment parameters that have no curriculum, by name. They are set before `start` is called."""
    progress = 0.0
    """The run's progress, from 0 to 1 over its horizon."""
    lessons: tuple[int, ...] | None = None
    """The current lesson of each curriculum."""

    def start(self) -> None:
        """Called once, before any state is restored."""

    def choose(self, rng: np.random.Generator, count: int) -> Sequence[Level]:
        """Return `count` levels: mappings from parameter names to values, always with the same names. Some may not be
        played, and one may be played twice."""
        return ()

    def observe(self, episodes: Sequence[EpisodeSummary]) -> None:
        """Receive the episodes that have ended since the last call, which may be none. Each has its `parameters`."""

    def metrics(self) -> Mapping[str, float]:
        """Return metrics to log. Their names get the prefix `teacher/`."""
        return {}

    def get_state(self) -> Any:
        """Return the teacher's state for a checkpoint, as plain data. By default it is all attributes but
        `parameters`."""
        return {name: x for name, x in vars(self).items() if name != "parameters"}

    def set_state(self, state: Any) -> None:
        vars(self).update(state)
