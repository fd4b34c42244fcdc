"""The built-in connector that makes a value of the infos a column."""

import warnings
from dataclasses import dataclass

import numpy as np

from swath.episodes.batch import EpisodeBatch
from swath.episodes.rows import RESERVED, STATE
from swath.errors import InputError, suggest


@dataclass
class InfoToColumn:
    """A column named `key`, with that value of the info that each step returned, or else the `default`."""

    key: str
    default: float | None = None
    place = "learner"

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or self.key in (*RESERVED, STATE, "log_probs", "raw_rewards"):
            raise InputError(f"info_column needs a key that is text and names no other column, not {self.key!r}")
        if not isinstance(self.default, int | float | None):
            raise InputError(f"info_column needs a number as its default, not {self.default!r}")

    def __call__(self, batch: EpisodeBatch) -> EpisodeBatch:
        rows, values = batch.infos.get(self.key, (np.zeros(0, int), np.zeros(0)))
        try:
            values = np.array(values.tolist() if values.dtype == object else values, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"the info's {self.key} must hold numbers of one shape, to be a column") from None
        if not np.isfinite(values).all():
            raise InputError(f"the info's {self.key} must be finite, to be a column")
        # A step's info comes with the next observation, and so lies one row on.
        column = np.full((batch.num_rows + 1, *values.shape[1:]), np.nan if self.default is None else self.default, "f")
        column[rows], column = values, column[1:]
        if np.isnan(column[batch.chunks.step_rows]).any():
            cure = "give info_column a default" if len(rows) else suggest(self.key, map(str, batch.infos))
            raise InputError(f"the info of a step has no {self.key}; {cure}")
        if not len(rows) and (hint := suggest(self.key, map(str, batch.infos))).endswith("?"):
            warnings.warn(f"no info has had {self.key}, so its column is all {self.default}; {hint}", stacklevel=1)
        column[batch.chunks.end_rows] = 0
        return batch.with_columns(**{self.key: np.nan_to_num(column)})
