"""The vocabulary of typed settings: checked numbers, schedules, and a model that refuses unknown keys."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import BeforeValidator, Field, PlainValidator
from pydantic_core import PydanticCustomError

from swath.errors import suggest


class Settings(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, validate_default=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            if key not in cls.model_fields:
                context = {"key": key, "hint": suggest(key, cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key {key}; {hint}", context)
        return data


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def switch(value: Any) -> Any:
    """For a section that may be just `true` or `false`."""
    return {} if value is True else None if value is False else value


Number = Annotated[float, BeforeValidator(_not_boolean)]
"""A setting that is a finite number."""
Positive = Annotated[Number, Field(gt=0)]
"""A setting that is above 0."""
NonNegative = Annotated[Number, Field(ge=0)]
"""A setting that is 0 or more."""
Fraction = Annotated[Number, Field(ge=0, le=1)]
"""A setting from 0 to 1."""
Whole = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
"""A setting that is a whole number, 0 or more."""
Count = Annotated[Whole, Field(ge=1)]
"""A setting that is a whole number, 1 or more."""


class Schedule(Settings):
    """A linear schedule from `start` to `end`, over `steps` or else over a `fraction` of the run's horizon."""

    start: NonNegative
    """The value at step 0."""
    end: NonNegative
    """The value at the end of the schedule."""
    steps: Count | None = None
    """The length of the schedule, in env steps."""
    fraction: Annotated[Fraction, Field(gt=0)] = 1.0
    """The length of the schedule as a fraction of the horizon, if `steps` is not given."""
    then: NonNegative | None = None
    """The value once the schedule has ended. By default it stays at `end`."""

    def at(self, steps: int, horizon: int | None) -> float:
        share = min(steps / (self.steps or self.fraction * (horizon or 1)), 1.0)
        return self.then if share == 1 and self.then is not None else self.start * (1 - share) + self.end * share


_NON_NEGATIVE = pydantic.TypeAdapter[float](Annotated[NonNegative, Field(allow_inf_nan=False)])


def scheduled(value: Any) -> float | Schedule:
    """Chosen by the value's form, so that an error is about one alternative and not both."""
    return (
        Schedule.model_validate(value)
        if isinstance(value, Mapping | Schedule)
        else _NON_NEGATIVE.validate_python(value)
    )


def scheduled_or_none(value: Any) -> float | Schedule | None:
    return None if value is None else scheduled(value)


Scheduled = Annotated[float | Schedule, PlainValidator(scheduled)]
"""A number or a `Schedule`. Hooks may change such a setting while the run goes on."""


def fixed_path(path: Any) -> Any:
    """A path that means the same from any working directory. Whatever names no file stays as it is."""
    if not path or not isinstance(path, str | os.PathLike):
        return path
    whole = Path(path).expanduser().absolute()
    return os.fspath(whole if whole.exists() else path)


FilePath = Annotated[str, BeforeValidator(fixed_path)]
"""A setting that names a file or a folder, and is stored as an absolute path."""
