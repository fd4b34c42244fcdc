"""`Replaying`: a learner fed from replay, at a fixed ratio of updates to steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.rewards import NormalizeRewards
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.learning.learner import Learner, Minibatches
from swath.learning.losses import scalars
from swath.nested import Array
from swath.networks.network import Model
from swath.replay.buffer import NoWindowError

MAX_BURST = 32
"""The most updates that are drawn together, and so share one set of priorities."""
MAX_BURST_BYTES = 1 << 24


@dataclass
class Ratio:
    """Holds the updates to `per_step` for each step after the first `starts`, whatever the size of batches."""

    per_step: float
    starts: int
    steps: int = 0
    updates: int = 0

    def due(self, new_steps: int) -> int:
        self.steps += new_steps
        total = int(max(self.steps - self.starts, 0) * self.per_step + 1e-9)
        count, self.updates = max(total - self.updates, 0), total
        return count


class Replaying:
    """The loss gets padded windows of `window` steps, and their `importance` weights among its settings.

    If it returns the metric `errors`, one for each window, those become the priorities. `inputs(count, size)`
    gives any more that it needs, such as noise.
    """

    def __init__(
        self,
        learner: Learner,
        replay: Any,
        ratio: Ratio,
        *,
        batch_size: int,
        window: int,
        burn_in: int = 0,
        prioritized: bool = False,
        inputs: Callable[[int, int], dict[str, Array]] | None = None,
    ) -> None:
        model = learner.model
        if any(isinstance(part, NormalizeRewards) for part in learner.connectors.connectors):
            raise InputError("normalize_rewards would leave replay with rewards of many scales; use scale_rewards")
        if batch_size % learner.placement.learners:
            raise InputError(f"batch_size {batch_size} cannot be shared by {learner.placement.learners} learners")
        self.learner, self.replay, self.ratio = learner, replay, ratio
        self._size, self._window, self._prioritized, self._inputs = batch_size, window, prioritized, inputs
        self._past = {"lookback": model.pipeline.device_lookback, "burn_in": burn_in if model.memory else None}
        fields = {"observations": model.spaces.observation, "actions": model.action_space}
        row = {name: spaces.zeros(spaces.fields(space, name), 1) for name, space in fields.items()}
        replay.require_room(
            row | {"observations": model.pipeline.narrowed(row["observations"]), "rewards": np.zeros(1)}
        )
        per_update = sum(leaf.nbytes for leaf in nested.leaves(row)) * batch_size * (window + model.lookback + 1)
        self._burst = 1 << max(min(MAX_BURST, MAX_BURST_BYTES // per_update).bit_length() - 1, 0)

    @property
    def warming_up(self) -> bool:
        return self.ratio.steps < self.ratio.starts

    def add(self, batch: EpisodeBatch) -> None:
        """Store new experience, and count it in the statistics."""
        stored = for_replay(self.learner.model, self.learner.connectors(batch))
        if self.learner.model.has_statistics:
            self.learner.observe(stored.table, stored.chunks)
        self.replay.add(stored)

    def learn(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        """Take the updates that this batch's steps have earned. Returns their mean metrics."""
        due, history, beta = self.ratio.due(batch.num_steps), [], settings.get("importance_exponent", 1.0)
        while due:
            count = min(self._burst, 1 << due.bit_length() - 1)  # powers of two: few shapes to compile
            due -= count
            try:
                windows = self._draw(count * self._size, self._window, pad=True, beta=beta)
            except NoWindowError as error:  # no step has its whole past stored yet, or a shard has just been lost
                if len(self.replay) == getattr(self.replay, "capacity", None):
                    raise InputError(f"buffer_size is too small for these envs and this lookback: {error}") from None
                continue
            inputs = self._inputs(count, self._size) if self._inputs else {}
            if type(inputs) is not dict or any(np.shape(x)[:2] != (count, self._size) for x in nested.leaves(inputs)):
                raise InputError("inputs(updates, windows) must return a dict of arrays with those first two axes")
            if self._prioritized:
                weights = windows.weights.reshape(count, -1)  # type: ignore[union-attr]
                inputs["importance"] = weights / weights.max(axis=1, keepdims=True)
            extras = [self._draw_extra(extra, count, batch) for extra in self.learner.extra_losses]
            metrics = self.learner.learn(_stacked(windows, count, inputs), settings, extras)
            errors = metrics.pop("errors", None)
            if self._prioritized:
                if errors is None or np.size(errors) != count * self._size:
                    raise InputError(
                        'with prioritized, the loss must return (loss, {"errors": errors}), where errors has one '
                        f"number for each window: the shape ({self._size},)"
                    )
                self.replay.update_priorities(windows.indices, np.abs(errors).ravel() + 1e-6)
            history.append(scalars(metrics))
        return _combined(history) | {"replay_size": len(self.replay)}

    def get_state(self) -> dict[str, Any]:
        counts = self.ratio.steps, self.ratio.updates
        return {"learner": self.learner.get_state(), "replay": self.replay.get_state(), "counts": counts}

    def set_state(self, state: dict[str, Any]) -> None:
        self.learner.set_state(state["learner"])
        self.replay.set_state(state["replay"])
        self.ratio.steps = state["counts"][0]
        self.ratio.due(0)  # if the ratio has been changed, that applies from here on

    def _draw(self, count: int, window: int, **options: Any) -> Windows:
        return self.replay.sample(count, window, **self._past, **options)  # type: ignore[no-any-return]

    def _draw_extra(self, extra: Any, count: int, batch: EpisodeBatch) -> Minibatches | None:
        size = extra.count or self._size
        try:
            windows = self._draw(count * (size + -size % self.learner.placement.learners), extra.window, uniform=True)
        except NoWindowError:
            windows = None
        self.learner.note_windows(extra, windows is not None, batch.chunks)
        return None if windows is None else _stacked(windows, count, {})


def for_replay(model: Model, batch: EpisodeBatch) -> EpisodeBatch:
    """A batch with just the columns that the learner reads, in the form that it reads them."""
    batch.chunks.require_lookback(model.lookback)
    columns = model.pipeline.prepare(batch.table if model.pipeline.runs_on_host else batch.columns, batch.chunks)
    unread = ("frames", "versions", "t", "terminated", "truncated")
    columns = {name: column for name, column in columns.items() if name not in unread}
    return EpisodeBatch(columns, batch.chunks, {}, batch.observation_space, batch.action_space)


def _stacked(windows: Windows, count: int, inputs: dict[str, Array]) -> Minibatches:
    arrays = windows.rows, windows.mask, windows.span
    rows, mask, span = (None if x is None else x.reshape(count, -1, x.shape[1]) for x in arrays)
    return Minibatches(windows.columns, rows, None if windows.is_full else mask, inputs, span)


def _combined(history: list[dict[str, Any]]) -> dict[str, Any]:
    if len(history) < 2:
        return history[0] if history else {"gradient_steps": 0}
    steps = [each["gradient_steps"] for each in history]
    shared = [name for name in history[-1] if all(name in each for each in history)]
    means = {name: float(np.average([each[name] for each in history], weights=steps)) for name in shared}
    return means | {"gradient_steps": sum(steps)}
