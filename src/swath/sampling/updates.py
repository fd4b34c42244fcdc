"""The messages that change a worker's envs."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from swath.envs.recipes import EnvRecipe
from swath.errors import InputError
from swath.parameters.plan import Plan, merge_plans


class Deal(NamedTuple):
    """A teacher's levels, which go round the envs of all workers in turn, and start again if they run out."""

    number: int
    """Envs go on where they were in one that they have had before."""
    names: list[str]
    levels: list[list[Any]]
    envs: int

    def places(self, envs: Any, turns: Any) -> Any:
        """Which levels these envs get, after so many resets each."""
        return (envs + turns * self.envs) % len(self.levels)


@dataclass(frozen=True)
class EnvUpdate:
    """A change to a worker's envs. Fields left as None stay as they are."""

    parameters: Any = None
    """Environment parameters by name, as values or distributions. They override the factory's, are drawn at each reset,
    and stay in force."""
    task: Any = None
    """A task to pass to each env's `set_task`."""
    env: Any = None
    """A new env to replace the current one. The factory's parameters and earlier updates do not apply to it."""
    reset: bool = True
    """Start new episodes at once, which cuts the running ones. Otherwise the update waits for each env's next reset."""
    lessons: tuple[int, ...] | None = field(default=None, kw_only=True)
    """The lesson of each of the factory's curricula."""
    deal: Deal | None = field(default=None, kw_only=True, repr=False)
    """What a teacher has chosen. It lies over the factory's parameters, and under `parameters`."""

    @staticmethod
    def of(update: Any) -> "EnvUpdate":
        """A mapping or a `Path` means parameters; an id or a function means another env."""
        if not isinstance(update, EnvUpdate):
            is_parameters = isinstance(update, Mapping | Plan | os.PathLike)
            update = EnvUpdate(parameters=update) if is_parameters else EnvUpdate(env=update)
        parameters = None if update.parameters is None else as_plan(update.parameters)
        if parameters and parameters.has_curriculum:
            raise InputError("only training can follow a curriculum; give values or distributions here")
        if parameters and parameters.interval:
            warnings.warn(
                "here parameters are drawn at each reset, so their resampling interval is not used", stacklevel=1
            )
            parameters = replace(parameters, interval=None)
        resolved: EnvUpdate = replace(
            update, parameters=parameters, env=None if update.env is None else EnvRecipe.of(update.env)
        )
        return resolved

    def then(self, later: "EnvUpdate | None") -> "EnvUpdate":
        """One update with the effect of this one followed by `later`."""
        if later is None:
            return self
        earlier = self if later.env is None else EnvUpdate(lessons=self.lessons)  # another env starts afresh
        changes = {name: value for name, value in vars(later).items() if value is not None}
        if earlier.parameters and later.parameters:
            changes["parameters"] = merge_plans(earlier.parameters, later.parameters)
        changes["reset"] = self.reset or later.reset
        return replace(earlier, **changes)


def as_plan(parameters: Any) -> Plan:
    """From a mapping as under `environment_parameters:`, or the path of a file."""
    if isinstance(parameters, Plan):
        return parameters
    # Workers only ever get plans, and need not load the readers.
    from swath.files.documents import Document
    from swath.parameters.reading import parse_plan, read_plan

    return read_plan(parameters) if isinstance(parameters, str | os.PathLike) else parse_plan(Document(parameters))
