"""`MixedReplay`: real and imagined experience, drawn from together."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from swath import nested
from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.nested import Nested
from swath.replay.buffer import ReplayBuffer


@dataclass
class MixedReplay:
    """Samples from a real and an imagined replay buffer as one, with `real_share` of the windows real. Its saved state
    is only that of `imagined`, since the model of the env saves `real`."""

    real: ReplayBuffer
    imagined: ReplayBuffer
    real_share: float

    def __len__(self) -> int:
        return len(self.real)

    def require_room(self, example: dict[str, Nested]) -> None:
        for buffer in (self.real, self.imagined):
            buffer.require_room(example)

    def sample(self, count: int, window: int, **options: Any) -> Windows:
        """Real windows lie evenly among the others, so that every minibatch cut from these has its share."""
        is_real = np.diff(np.floor(np.arange(count + 1) * self.real_share + 1e-9)) > 0
        if options.get("uniform") or is_real.all():  # an extra loss's windows may be longer than any rollout
            return self.real.sample(count, window, **options)
        imagined = self.imagined.sample(count - is_real.sum(), window, **options)
        if not is_real.any():
            return imagined
        real = self.real.sample(is_real.sum(), window, **options)
        for name in real.columns.keys() - imagined.columns.keys() - {"env_t"}:  # a game's clock, which no loss reads
            raise InputError(f"real steps have the column {name}, which a model cannot imagine")
        columns = nested.concatenate([imagined.columns, real.columns])
        rows, mask = np.empty((count, window), real.rows.dtype), np.empty((count, window), bool)
        rows[~is_real], mask[~is_real] = imagined.rows, imagined.mask
        rows[is_real], mask[is_real] = real.rows + len(imagined.columns["rewards"]), real.mask
        return Windows(columns, rows, mask)

    def get_state(self) -> dict[str, Any]:
        return self.imagined.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.imagined.set_state(state)
