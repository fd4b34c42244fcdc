"""Automatic domain randomization (OpenAI, 2019): ranges that grow as far as the policy can cope."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any, Self

import numpy as np
import pydantic

from swath.envs.setters.built_in import RESET_SEED
from swath.episodes.batch import EpisodeSummary
from swath.errors import InputError
from swath.parameters.distributions import (
    ChoiceParameter,
    IntegersParameter,
    LogUniformParameter,
    UniformParameter,
    is_number,
)
from swath.parameters.teaching import Level, Teacher, Varied
from swath.settings import Count, Fraction, Number, Settings

log = logging.getLogger("swath")
SIDES = "low", "high"


class ADRSettings(Settings):
    """Automatic domain randomization. Each parameter's range starts at the env's own value, and can grow as far as the
    range in `environment_parameters`."""

    low: Number
    """A range narrows at one bound when the mean return of episodes played at that bound is below this."""
    high: Number
    """A range widens at one bound when the mean return of episodes played at that bound is above this."""
    episodes: Count = 4
    """The number of episodes at a bound that are averaged before it may move."""
    moves: Count = 12
    """The number of moves that take a bound from the env's own value to its outer limit."""
    share: Fraction = 0.5
    """The share of episodes that test a bound, by setting one parameter to it."""
    behavior: str | None = None
    """With several policies, the name of the one whose returns count. By default, the return of a multi-agent episode
    is the mean over its agents."""

    @pydantic.model_validator(mode="after")
    def _require_order(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low is {self.low:g} and high is {self.high:g}; they are returns, so swap them")
        if not self.share:
            raise ValueError("with a share of 0 no bound would be tried, and so none would move")
        return self


class ADR(Teacher):
    def __init__(self, settings: ADRSettings) -> None:
        self._settings, self._is_explained = settings, False

    def start(self) -> None:
        ladders = {name: _ladders(name, each, self._settings.moves) for name, each in self.parameters.items()}
        self._ladders = {name: each for name, each in ladders.items() if each}
        """By parameter and side: the values that its bound can have, from the env's own outwards."""
        if not self._ladders:
            raise InputError(
                "adr has nothing to vary; give environment_parameters its outer limits, as in length: "
                "{uniform: [0.1, 5]}, or with log_uniform, integers or a choice of numbers"
            )
        self._rungs = {(name, side): 0 for name in self._ladders for side in SIDES}
        self._returns: dict[tuple[str, str], list[float]] = {bound: [] for bound in self._rungs}

    def choose(self, rng: np.random.Generator, count: int) -> Sequence[Level]:
        columns = {name: self._draw(name, rng, count) for name in self._ladders}
        bounds = [(name, side) for name, side in self._rungs if len(self._ladders[name][side]) > 1]
        for index in np.flatnonzero(rng.random(count) < self._settings.share):
            name, side = bounds[rng.integers(len(bounds))]
            columns[name][index] = self._bound(name, side)
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def observe(self, episodes: Sequence[EpisodeSummary]) -> None:
        """An episode that began before a bound moved is no longer at it, and so does not count."""
        settings, games = self._settings, dict[tuple[int, str], list[EpisodeSummary]]()
        for each in episodes:
            if settings.behavior is None or each.policy in (None, settings.behavior):
                games.setdefault((each.env, each.id_), []).append(each)
        for (name, side), returns in self._returns.items():
            value = self._bound(name, side)
            returns += [fmean(x.return_ for x in own) for own in games.values() if own[0].parameters.get(name) == value]
            if len(returns) >= settings.episodes:
                rung = self._rungs[name, side] + (fmean(returns) > settings.high) - (fmean(returns) < settings.low)
                self._rungs[name, side] = min(max(rung, 0), len(self._ladders[name][side]) - 1)
                returns.clear()
        self._is_explained |= any(self._rungs.values())
        if self.progress > 0.5 and not self._is_explained:
            self._is_explained, cure = True, "lower teacher.high; among rivals, name one policy as teacher.behavior"
            log.warning(
                "adr has moved no bound in half of the run, as no mean return is above %g; %s", settings.high, cure
            )

    def metrics(self) -> dict[str, float]:
        return {f"{name}/{side}": self._bound(name, side) for name, side in self._rungs}

    def get_state(self) -> Any:
        return {bound: (self._bound(*bound), returns) for bound, returns in self._returns.items()}

    def set_state(self, state: Any) -> None:
        for name, side in state.keys() & self._rungs.keys():
            value, self._returns[name, side] = state[name, side]
            self._rungs[name, side] = int(np.abs(np.subtract(self._ladders[name][side], value)).argmin())

    def _bound(self, name: str, side: str) -> Any:
        return self._ladders[name][side][self._rungs[name, side]]

    def _draw(self, name: str, rng: np.random.Generator, count: int) -> list[Any]:
        limits, low, high = self.parameters[name].distribution, self._bound(name, "low"), self._bound(name, "high")
        if isinstance(limits, ChoiceParameter):
            within: Any = ChoiceParameter([x for x, _ in limits.support if low <= x <= high])
        else:
            within = type(limits)(low, high)  # type: ignore[call-arg]
        return Varied(None, within).draw(rng, count)


def _ladders(name: str, varied: Varied, moves: int) -> dict[str, list[Any]] | None:
    limits, ends = varied.distribution, sorted({end for each in varied.ranges for end in each}, key=str)
    is_range = type(limits) in (UniformParameter, LogUniformParameter, IntegersParameter, ChoiceParameter)
    if not is_range or name == RESET_SEED or not all(map(is_number, ends)) or len(ends) < 2:
        return None
    own: Any = varied.default
    if not is_number(own):
        raise InputError(f"adr starts {name} at the env's own value, and finds none; make it an attribute of the env")
    if isinstance(limits, ChoiceParameter):
        first = min(ends, key=lambda x: abs(x - own))
        return {
            "low": sorted((x for x in ends if x <= first), reverse=True),
            "high": sorted(x for x in ends if x >= first),
        }
    first = min(max(own, min(ends)), max(ends))

    def towards(limit: float) -> list[Any]:
        """In equal ratios where there can be any, since a limit may be a hundred times the env's own value."""
        values = (np.geomspace if first * limit > 0 else np.linspace)(first, limit, moves + 1)
        values = values.round().astype(int) if isinstance(limits, IntegersParameter) else values
        return values[:1].tolist() if math.isclose(first, limit) else list(dict.fromkeys(values.tolist()))

    return {"low": towards(min(ends)), "high": towards(max(ends))}
