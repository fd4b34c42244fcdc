"""What `tune` may try: a distribution for each dotted key."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from swath.config.schema import Config
from swath.errors import InputError, require, suggest
from swath.parameters.distributions import is_number
from swath.settings import Schedule

optuna = require("optuna", extra="tune")

log = logging.getLogger("swath")
KINDS = "uniform", "log_uniform", "integers", "choice"
USUAL: dict[str, dict[str, list[Any]]] = {
    "learning_rate": {"log_uniform": [1e-4, 5e-3]},
    "gamma": {"choice": [0.9, 0.95, 0.98, 0.99, 0.995]},
    "gae_lambda": {"choice": [0.8, 0.9, 0.95, 0.98]},
    "q_lambda": {"choice": [0.3, 0.5, 0.65, 0.8, 0.9]},
    "clip_range": {"choice": [0.1, 0.2, 0.3]},
    "entropy_weight": {"log_uniform": [1e-4, 5e-2]},
    "epochs": {"choice": [2, 4, 10]},
    "minibatch_size": {"choice": [64, 128, 256, 512]},
    "batch_size": {"choice": [64, 128, 256]},
    "n_step": {"choice": [1, 3, 5]},
    "target_every": {"choice": [10, 50, 200]},
    "tau": {"log_uniform": [0.005, 0.1]},
    "expectile": {"choice": [0.6, 0.7, 0.8, 0.9]},
    "inverse_temperature": {"log_uniform": [0.5, 10]},
    "plan_length": {"choice": [10, 25, 40]},
}
"""By setting, for any algorithm that has it."""
TABULAR = {
    "learning_rate": {"log_uniform": [0.01, 1]},
    "gamma": USUAL["gamma"],
    "exploration": {"log_uniform": [0.01, 0.3]},
    "planning_steps": {"choice": [5, 10, 50]},
}


@dataclass(frozen=True)
class Space:
    given: dict[str, tuple[str, list[Any]]]
    """The kind and the arguments, by dotted key."""

    @staticmethod
    def of(given: Any, config: Config) -> "Space":
        if not isinstance(given := given or _usual(config), Mapping) or not given:
            raise InputError("there is nothing to tune; give a space, such as algorithm.gamma={choice: [0.9, 0.99]}")
        return Space({key: _read(key, each) for key, each in given.items()})

    @property
    def distributions(self) -> dict[str, Any]:
        """Optuna's. A choice is among places in its list, whose values may be lists themselves."""
        kinds = optuna.distributions
        return {
            key: kinds.CategoricalDistribution(range(len(x)))
            if kind == "choice"
            else (kinds.IntDistribution if kind == "integers" else kinds.FloatDistribution)(*x, kind == "log_uniform")
            for key, (kind, x) in self.given.items()
        }

    def settings(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """What Optuna has drawn, as values for the config, which are rounded to be read."""
        picked = {key: self.given[key][1][x] for key, x in drawn.items() if self.given[key][0] == "choice"}
        return {key: picked[key] if key in picked else self._rounded(key, x) for key, x in drawn.items()}

    def place_of(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse, for those of these settings that lie within the space."""
        places = {}
        for key, (kind, x) in self.given.items():
            if kind == "choice" and settings.get(key, ...) in x:
                places[key] = x.index(settings[key])
            elif kind != "choice" and is_number(settings.get(key)) and x[0] <= settings[key] <= x[1]:
                places[key] = settings[key]
        return places

    def _rounded(self, key: str, value: Any) -> Any:
        low, high = self.given[key][1]
        is_narrow = high - low < 0.2 * max(abs(low), abs(high))
        return value if isinstance(value, int) else min(max(float(f"{value:.{6 if is_narrow else 3}g}"), low), high)


def _usual(config: Config) -> dict[str, Any]:
    """A schedule keeps its shape, and has its start tuned. A setting that is off by default stays off."""
    if config.policies and any(each.algorithm != config.algorithm for each in config.policies.values() if each.learns):
        raise InputError("the policies have settings of their own, so give a space, with keys under policies")
    algorithm, space = config.algorithm, {}
    for name, distribution in (USUAL if algorithm.uses_framework else TABULAR).items():
        field = type(algorithm).model_fields.get(name)
        if field is not None and field.default and not (name == "tau" and field.default == 1):
            space[f"algorithm.{name}{'.start' * isinstance(getattr(algorithm, name), Schedule)}"] = distribution
    return space


def _read(key: Any, given: Any) -> tuple[str, list[Any]]:
    form = "such as {log_uniform: [1e-5, 1e-2]} or {choice: [64, 256]}"
    if not isinstance(key, str) or key.partition(".")[0] in ("seed", "stop", "evaluation", "environment_parameters"):
        raise InputError(f"{key} cannot be tuned, since it decides how trials are scored")
    if key.partition(".")[0] == "env" or key == "sampling.max_episode_length":
        log.warning("each trial is scored with its own %s; if that changes the rewards, the easiest task wins", key)
    if not isinstance(given, Mapping) or len(given) != 1:
        raise InputError(f"the space of {key} must be one distribution, {form}, not {given!r:.80}")
    [(kind, values)] = given.items()
    if kind not in KINDS:
        raise InputError(f"unknown distribution {kind} for {key}; {suggest(kind, KINDS)}")
    if not isinstance(values, list | tuple) or not values:
        raise InputError(f"{kind} for {key} takes a list, {form}")
    if kind != "choice":
        if len(values) != 2 or not all(map(is_number, values)) or not values[0] < values[1] < float("inf"):
            raise InputError(f"{kind} for {key} takes a low and a higher number, not {values}")
        if (kind == "log_uniform" and values[0] <= 0) or (kind == "integers" and any(x % 1 for x in values)):
            raise InputError(f"the bounds of {kind} for {key} must be {'whole' if kind == 'integers' else 'above 0'}")
    return kind, [int(x) if kind == "integers" else x for x in values]
