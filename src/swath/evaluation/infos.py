"""`InfoMeans`: averages of the values that episodes end with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from swath.episodes.infos import info_number


def figure(number: float, digits: int = 4) -> str:
    """At least so many significant digits, and no exponent for thousands."""
    return f"{number:,.0f}" if 10**digits - 1 < abs(number) < 1e12 else f"{number:,.{digits}g}"


class InfoMeans:
    """A flag is false where it is absent, so its mean is a share of all episodes. Any other is over those with it."""

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys, self.flags = keys, ["is_success"]  # which Gymnasium-Robotics gives as a float
        self.episodes = 0
        self.totals: dict[str, tuple[float, int]] = {}

    def numbers(self, info: dict[str, Any]) -> dict[str, float]:
        """Of one episode's last info."""
        given = {key: info_number(info, key) for key in self._keys if key in info}
        self.flags += [key for key in given if key not in self.flags and np.asarray(info[key]).dtype == bool]
        return {key: 0.0 for key in self._keys if key in self.flags} | given

    def add(self, info: dict[str, Any]) -> None:
        self.episodes += 1
        for key, number in self.numbers(info).items():
            total, count = self.totals.get(key, (0.0, 0))
            self.totals[key] = total + number, self.episodes if key in self.flags else count + 1

    @property
    def means(self) -> dict[str, float]:
        return {key: self.totals[key][0] / self.totals[key][1] for key in self._keys if key in self.totals}

    @property
    def counts(self) -> dict[str, int]:
        """For the means that are not over all episodes."""
        return {key: count for key, (_, count) in self.totals.items() if count < self.episodes}

    @property
    def metrics(self) -> dict[str, float]:
        return {f"info/{k}": x for k, x in self.means.items()} | {f"info_count/{k}": n for k, n in self.counts.items()}
