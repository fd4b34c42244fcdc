"""`Learner`: trains a model on a loss, under JAX or PyTorch."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.learner import LearnerPipeline
from swath.envs import streams
from swath.episodes import rows
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError, LearningError, suggest, whole_number
from swath.files.signatures import require_function
from swath.frameworks import framework_of
from swath.learning.extra_losses import float_weights, make_extra_losses
from swath.learning.losses import Loss as Loss
from swath.learning.losses import TotalLoss
from swath.learning.minibatches import cycle, deal, next_power_of_two, padded
from swath.learning.optimizer import Layout, Objective, make_optimizer
from swath.learning.warm_starts import fitting, is_acting
from swath.nested import Array, Nested, Weights
from swath.networks.network import Model
from swath.networks.predictions import BoundModel
from swath.policies.network_policy import NetworkPolicy

log = logging.getLogger("swath")


@dataclass(frozen=True)
class Placement:
    """Where a learner runs."""

    framework: str = "jax"
    device: str = "auto"
    learners: int = 1
    acting_device: str = "cpu"
    cluster: Mapping[str, Any] | None = None
    """The options of the Ray backend, if it is in use."""


@dataclass(frozen=True)
class Loaded:
    """A batch that has been through the learner's connectors and is on its device."""

    batch: EpisodeBatch
    columns: dict[str, Nested]
    on_device: dict[str, Nested]
    capacity: int
    """The rows of `on_device`, which is padded so that few shapes are compiled."""


@dataclass(frozen=True)
class Minibatches:
    """Windows of `columns` for each of a number of steps: arrays are `(steps, N, ...)`."""

    columns: dict[str, Nested]
    rows: Array
    mask: Array | None
    """None if there is no padding."""
    inputs: dict[str, Array] = field(default_factory=dict)
    """Whatever else the loss needs for each window, such as its noise. It finds them among its settings."""
    span: Array | None = None
    """As in `Windows`."""


class Learner:
    """Holds a model's weights and takes gradient steps on a loss, under JAX or PyTorch. `Setup.learner` makes one."""

    def __init__(
        self,
        model: Model,
        loss: Loss,
        placement: Placement = Placement(),
        *,
        seed: int = 0,
        weights: Weights | None = None,
        start_from: Weights | None = None,
        extra_losses: Sequence[Any] = (),
        time_limit: int | None = None,
        targets: Sequence[str] = (),
        **objective: Any,
    ) -> None:
        require_function(loss, "a loss", "model", "windows", "settings")
        options = ("max_grad_norm", "adam_epsilon", "target_every", "target_tau", "targets", "weights", "extra_losses")
        for name in objective.keys() - options:
            raise InputError(f"a learner has no option {name}; {suggest(name, options)}")
        placement = replace(placement, framework=model.encoder.framework or placement.framework)
        self.model, self.placement = model, placement
        self.connectors = LearnerPipeline(model.learner_connectors, model.pipeline.lookback > 0)
        self.extra_losses = make_extra_losses(extra_losses)
        self.time_limit = time_limit
        for extra in self.extra_losses:
            if extra.window > (time_limit or extra.window):
                raise InputError(
                    f"the extra loss {extra.name} has a window of {extra.window}, "
                    f"longer than any episode: they end after {time_limit} steps"
                )
        self.rng = streams.generator(seed, "minibatches")
        rng = streams.generator(seed, "weights")
        trained, self._statistics = model.initial_weights(rng)
        self._policy_names = [*trained, *self._statistics]
        private = [extra.own_weights(model, rng) for extra in self.extra_losses]
        for more in (float_weights(weights or {}, "weights"), *private):
            for name in more.keys() & (trained | self._statistics).keys():
                raise InputError(f"two weights are named {name}")
            trained |= more
        self.policy = NetworkPolicy(model, self._for_policy(trained), placement.framework, placement.acting_device)
        if start_from is not None:
            start = fitting(start_from, trained)
            # Without one of the weights that it acted with, the earlier policy would be another function.
            acting = {name for name in start_from.keys() - trained.keys() if is_acting(name)} | {*self._policy_names}
            try:
                self.policy.set_weights({name: x for name, x in (start | start_from).items() if name in acting})
            except InputError as error:
                raise InputError(f"init_from does not fit this env, network and connectors: {error}") from None
            start |= self.policy.get_weights()
            trained, self._statistics = (
                {k: start.get(k, v) for k, v in d.items()} for d in (trained, self._statistics)
            )

        targets = tuple(map(str, targets if isinstance(targets, list | tuple) else [targets]))
        self._layout = Layout(trained, targets)
        self._loss = TotalLoss(model, loss, self.extra_losses, list(trained), set().union(*private))
        for prefix in set(targets) - {"encoder/", "critic_encoder/", "network/", "memory/"}:  # a model may lack these
            if not any(name.startswith(prefix) for name in trained):
                raise InputError(f"no weight's name begins with the target {prefix}; {suggest(prefix, trained)}")
        whole = Objective(self._loss, targets=targets, heavy=model.heavy, **objective)
        where = {"device": placement.device, "learners": placement.learners, "cluster": placement.cluster}
        self.optimizer = make_optimizer(placement.framework, whole, self._layout, self._layout.pack(trained), **where)
        self._predictors: dict[Any, Any] = {}
        # Only now, so that other learners' copies check nothing. The built-in losses are spared a second trace.
        is_built_in = str(getattr(getattr(loss, "func", loss), "__module__", "")).startswith("swath.")
        wanted = [not is_built_in, *(extra.weight for extra in self.extra_losses)]
        self._to_check = {self._loss.name(index) for index, each in enumerate(wanted) if each}
        self._loss.unchecked.update(self._to_check)
        self._without_windows: dict[str, set[int]] = {extra.name: set() for extra in self.extra_losses}

    @property
    def lookback(self) -> int:
        """The steps needed before each chunk, beyond those that the model needs."""
        return self.connectors.lookback + max((extra.window - 1 for extra in self.extra_losses), default=0)

    def get_weights(self) -> Weights:
        """All that is trained, whether or not the policy uses it, and the statistics."""
        return self._layout.unpack(self.optimizer.vector()) | self._statistics

    # Learning from one batch

    def load(self, batch: EpisodeBatch) -> Loaded:
        """Run the learner's connectors and move the batch to the device. The result's `batch` is what they gave."""
        batch = self.connectors(batch)
        columns = self.model.prepare(batch)
        capacity = next_power_of_two(max(batch.num_rows, self.model.lookback + 1))
        return Loaded(batch, columns, self.optimizer.put(padded(columns, capacity)), capacity)

    def predict(self, function: Callable[[BoundModel, Windows], Nested], data: Loaded) -> Nested:
        """`function(model, steps)` at every row, as NumPy columns. Pass the same function each time."""
        if function not in self._predictors:
            self._predictors[function] = partial(_at_rows, self.model, function)
        count, size = data.batch.num_rows, min(data.capacity, 256 if self.model.heavy else 1024)
        blocks = (np.arange(start, start + size) for start in range(0, count, size))
        parts = [self.optimizer.call(self._predictors[function], self._statistics, data.on_device, at) for at in blocks]
        return nested.take(
            nested.concatenate(framework_of(nested.leaves(parts[0])[0]).to_numpy(tuple(parts))), slice(count)
        )

    def fit(
        self,
        data: Loaded,
        settings: dict[str, float],
        *,
        epochs: int = 1,
        minibatch_size: int | None = None,
        sequence_length: int = 16,
        columns: dict[str, Array] | None = None,
    ) -> dict[str, Any]:
        """Shuffled passes over every step, after which the statistics count the batch. Returns mean metrics.

        The loss also finds `columns`, one entry per row. With memory, it gets runs of `sequence_length` steps.
        """
        chunks, steps = data.batch.chunks, data.batch.num_steps
        epochs, columns = whole_number(epochs, "epochs", 1), nested.map_leaves(np.asarray, columns or {})
        for name, column in nested.named_leaves(columns):
            if column.shape[:1] != (data.batch.num_rows,):
                needed = f"an entry for each of the batch's {data.batch.num_rows} rows, end rows included"
                raise InputError(f"the column {name} has the shape {column.shape}, and needs {needed}")
        size = minibatch_size or next_power_of_two(steps)
        if self.model.memory is None:
            chosen, mask = deal(steps, size, epochs, self.rng, self.placement.learners)
            at = chunks.step_rows[chosen]
        else:
            lanes, filled = rows.lanes(chunks, length := min(sequence_length, size))
            chosen, real = deal(
                len(lanes),
                size // length if minibatch_size else next_power_of_two(len(lanes)),
                epochs,
                self.rng,
                self.placement.learners,
            )
            at, mask = lanes[chosen], filled[chosen] & real[..., None]
        table = data.on_device | self.optimizer.put(padded(columns, data.capacity))
        extras = [self._windows_for(each, data, table, len(at), min(size, at[0].size)) for each in self.extra_losses]
        metrics = self.learn(Minibatches(table, at, None if mask.all() else mask), settings, extras)
        self.observe(data.columns, chunks)
        return metrics

    # Learning from given minibatches

    def learn(
        self, minibatches: Minibatches, settings: dict[str, float], extras: Sequence[Minibatches | None] = ()
    ) -> dict[str, Any]:
        """One gradient step per minibatch. `extras` has each extra loss's windows, or None to leave it out.

        Scalar metrics are averaged over the steps, and others keep one entry for each. If a step fails, the
        weights and Adam's state are those from before the first.
        """
        if "learning_rate" not in settings:
            raise InputError("the settings have no learning_rate; declare it as `learning_rate: swath.Scheduled`")
        groups = {i: each for i, each in enumerate([minibatches, *extras]) if each is not None}
        tables = {i: each.columns for i, each in groups.items() if not i or each.columns is not minibatches.columns}
        count, stacks = (
            len(minibatches.rows),
            {i: (each.rows, each.mask, each.inputs, each.span) for i, each in groups.items()},
        )
        stacks = stacks if count == next_power_of_two(count) else padded(stacks, next_power_of_two(count))
        undo = self.optimizer.keep()
        try:
            history = self.optimizer.run(self._statistics, tables, stacks, count, settings)
            stopped = history.pop("stop", [0])[-1] > 0
            metrics = {name: sum(x.tolist()) / len(x) if x.ndim == 1 else x for name, x in history.items()}
            vector = self.optimizer.vector()
            if not math.isfinite(metrics["loss"]) or not (math.isfinite(vector @ vector) or np.isfinite(vector).all()):
                shown = ", ".join(f"{name} {value:.3g}" for name, value in metrics.items() if isinstance(value, float))
                raise LearningError(f"an update was not finite ({shown}); lower the learning rate, or scale the data")
        except BaseException:
            undo()
            raise
        self.policy.adopt(self._for_policy(self._layout.unpack(vector)))
        return metrics | {"gradient_steps": len(history["loss"]) - int(stopped)}

    def observe(self, columns: dict[str, Nested], chunks: rows.Chunks) -> None:
        """Count a batch's prepared columns in the statistics."""
        self.set_statistics(self.model.updated_statistics(self.policy.weights, columns, chunks))

    def set_statistics(self, updated: Weights) -> None:
        if updated:
            self._statistics = self._statistics | updated
            self.policy.adopt(self.policy.weights | updated)

    def get_state(self) -> dict[str, Any]:
        return {
            "names": self._layout.names,
            "shapes": self._layout.shapes,
            "optimizer": self.optimizer.get_state(),
            "accepted": sorted(self._to_check - self._loss.unchecked),
            "statistics": self._statistics,
            "rng": self.rng.bit_generator.state,
            "connectors": self.connectors.get_state(),
            "without_windows": {name: sorted(envs) for name, envs in self._without_windows.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["names"] != self._layout.names or len(state["optimizer"]["weights"]) != sum(self._layout.sizes):
            shaping = "network, algorithm.dueling, algorithm.extra_losses or env.kwargs"
            raise InputError(f"the checkpoint's weights do not fit this network; put back the run's own {shaping}")
        self.optimizer.set_state(state["optimizer"])
        self._statistics, self.rng.bit_generator.state = state["statistics"], state["rng"]
        count = len(self.connectors.connectors)  # the last comes and goes with `normalize_rewards`
        self.connectors.set_state([*state["connectors"], *[None] * count][:count])
        self._without_windows = {name: set(envs) for name, envs in state["without_windows"].items()}
        self._loss.unchecked.difference_update(state.get("accepted", self._to_check))  # older runs go on unchecked
        self.policy.set_weights(self._for_policy(self.get_weights()))

    def close(self) -> None:
        self.optimizer.close()

    def _for_policy(self, trained: Weights) -> Weights:
        every = trained | self._statistics
        return {name: every[name] for name in self._policy_names}

    def _windows_for(self, extra: Any, data: Loaded, table: Nested, count: int, size: int) -> Minibatches | None:
        """An extra loss's share of each of `count` minibatches of `size` steps."""
        at, _ = rows.windows(data.batch.chunks, extra.window, extra.stride)
        self.note_windows(extra, len(at) > 0, data.batch.chunks)
        if len(at) == 0:
            return None
        width = extra.count or -(-size // extra.stride)
        chosen = cycle(len(at), count, width + -width % self.placement.learners, self.rng)
        return Minibatches(table, at[chosen], None)

    def note_windows(self, extra: Any, found: bool, chunks: rows.Chunks) -> None:
        """Refuse an extra loss that has had no window by the time that every env has finished an episode."""
        if found:
            self._without_windows.pop(extra.name, None)
        elif (ended := self._without_windows.get(extra.name)) is not None:
            ended.update(chunks.env[chunks.done].tolist())
            if ended.issuperset(chunks.env.tolist()):
                message = f"the extra loss {extra.name} has a window of {extra.window}, longer than any episode"
                if self.time_limit is None:
                    raise InputError(message)
                log.warning("%s so far; it is left out until episodes are that long", message)
                del self._without_windows[extra.name]


def _at_rows(model: Model, function: Any, weights: Weights, columns: dict[str, Nested], at: Array) -> Nested:
    result = function(BoundModel(model, weights), Windows(columns, at, at >= 0, is_full=True))
    if {tuple(getattr(leaf, "shape", ()))[:1] for leaf in nested.leaves(result)} != {tuple(at.shape)}:
        raise InputError("a function for predict must return arrays with an entry for each step")
    return result
