"""`Learner`: trains a model on a loss, under JAX or PyTorch."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from swath import nested, seeds
from swath.connectors.learner import LearnerPipeline
from swath.episodes import rows
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError, suggest, whole_number
from swath.files.signatures import require_function
from swath.frameworks import framework_of
from swath.learning import value_scale, warm_starts
from swath.learning.extra_losses import ExtraLoss, make_extra_losses
from swath.learning.frameworks import make_optimizer
from swath.learning.groups import framework_for, members, plan_moves
from swath.learning.losses import FACTORS, INPUTS, Loss, TotalLoss
from swath.learning.minibatches import cycle, deal, next_power_of_two, padded
from swath.learning.optimizer import Layout, Objective, Placement, require_number, take_steps
from swath.learning.rules import LibraryRule, WeightGroup
from swath.nested import Array, Nested, Weights
from swath.networks.network import COUNTED, RESERVED, VALUE_SUMS, Network
from swath.networks.parts import float_weights
from swath.networks.predictions import BoundModel
from swath.networks.weight_noise import WeightNoise
from swath.policies.network_policy import NetworkPolicy

log = logging.getLogger("swath")


@dataclass(frozen=True)
class Options:
    """What `setup.learner` takes beside the model and the loss."""

    optimizer: Any = "adam"
    adam_epsilon: float = 1e-8
    max_grad_norm: float | None = None
    groups: Sequence[WeightGroup] = ()
    weights: Weights | None = None
    statistics: Weights | None = None
    targets: Sequence[str] = ()
    target_every: int = 1
    target_tau: float = 1.0
    extra_losses: Sequence[Any] = ()
    noisy: bool = False


@dataclass(frozen=True)
class Loaded:
    """A batch that has been through the learner's connectors and is on its device."""

    batch: EpisodeBatch
    columns: dict[str, Nested]
    on_device: dict[str, Nested]
    capacity: int
    """The rows of `on_device`, which is padded so that few shapes are compiled."""


class Learner:
    """Holds a model's weights and takes gradient steps on a loss, under JAX or PyTorch. `Setup.learner` makes one."""

    model: Network
    rng: np.random.Generator
    """The learner's seeded NumPy generator, which shuffles minibatches and is saved in checkpoints."""
    _counted: Weights
    """The statistics of observations and values, which are counted on the host."""

    def __init__(
        self,
        model: Network,
        loss: Loss,
        options: Options,
        placement: Placement,
        *,
        seed: int = 0,
        start_from: Weights | None = None,
        time_limit: int | None = None,
        has_critic_rate: bool = False,
    ) -> None:
        self.model, self.time_limit, self.rng = model, time_limit, seeds.generator(seed, "minibatches")
        self._seed = seed
        self.connectors = LearnerPipeline(model.learner_connectors, model.pipeline.lookback > 0)
        self.extra_losses = make_extra_losses(options.extra_losses)
        for extra in self.extra_losses:
            if extra.window > (time_limit or extra.window):
                raise InputError(
                    f"the extra loss {extra.name} has a window of {extra.window}, "
                    f"longer than any episode: they end after {time_limit} steps"
                )
        self._without_windows: dict[str, set[int]] = {extra.name: set() for extra in self.extra_losses}
        self._former_scale: Weights = {}
        """What the scale of the values goes back to if the next steps fail."""
        trained, written, private = self._first_weights(options, seed, start_from)

        self._loss = TotalLoss(model, loss, self.extra_losses, list(trained), private, list(written), self._noise)
        objective = self._objective(options, model.critic_prefixes if has_critic_rate else ())
        self._rules = [move.rule.name for move in objective.moves if isinstance(move.rule, LibraryRule)]
        module = model.inputs.module
        framework = framework_for(objective.moves, module.framework if module else None, placement.framework)
        self.placement = replace(placement, framework=framework)
        self._layout = Layout(trained, _targets(options.targets, trained), tuple(f"{name}/" for name in model.critics))
        self.policy = NetworkPolicy(model, self._of_policy(trained | written), framework, placement.acting_device)
        self.optimizer = make_optimizer(self.placement, objective, self._layout, trained, written)
        self._predictors: dict[Any, Any] = {}
        # Only now, so that other learners' copies check nothing. The built-in losses are spared a second trace.
        is_built_in = str(getattr(getattr(loss, "func", loss), "__module__", "")).startswith("swath.")
        wanted = [not is_built_in, *(extra.weight for extra in self.extra_losses)]
        self._to_check = {self._loss.name(index) for index, each in enumerate(wanted) if each}
        self._loss.unchecked.update(self._to_check)
        for term in self._group_losses:
            term.unchecked.add(term.name(0))

    @property
    def lookback(self) -> int:
        """The number of lookback steps that the learner needs before each chunk, beyond those that the model needs."""
        return self.connectors.lookback + max((extra.window - 1 for extra in self.extra_losses), default=0)

    def get_weights(self) -> Weights:
        """Return all trained weights, whether or not the policy uses them, and the statistics."""
        return nested.map_leaves(np.array, self.optimizer.weights() | self._counted)  # type: ignore[no-any-return]

    def noisy_weights(self, moment: int) -> Weights:
        """With `noisy`: those of the policy's weights that have noise, under a draw that follows from `moment`."""
        if self._noise is None:
            return {}
        factors = self._noise.draw(seeds.generator(self._seed, "weight noise", moment))
        return self._noise.applied(self.optimizer.weights(), factors)

    def load(self, batch: EpisodeBatch) -> Loaded:
        """Run the learner's connectors on a batch and move it to the device. The result's `batch` is their output."""
        batch = self.connectors(batch)
        columns = self.model.prepare(batch)
        capacity = next_power_of_two(max(batch.num_rows, self.model.lookback + 1))
        return Loaded(batch, columns, self.optimizer.put(padded(columns, capacity)), capacity)

    def predict(self, function: Callable[[BoundModel, Windows], Nested], data: Loaded) -> Nested:
        """Compute `function(model, steps)` for every row, as NumPy columns. Pass the same function object each time."""
        if function not in self._predictors:
            self._predictors[function] = partial(_at_rows, self.model, function)
        count, size = data.batch.num_rows, min(data.capacity, 256 if self.model.convolves else 1024)
        blocks = (np.arange(start, start + size) for start in range(0, count, size))
        parts = [self.optimizer.call(self._predictors[function], self._counted, data.on_device, at) for at in blocks]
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
        """Train on shuffled minibatches for `epochs` passes, then update the observation statistics. Returns mean
        metrics.

        `columns` are more columns for the loss to read, with one entry per row. With a recurrent network, the loss gets
        sequences of `sequence_length` steps.
        """
        chunks, steps, shares = data.batch.chunks, data.batch.num_steps, self.placement.learners
        epochs, columns = whole_number(epochs, "epochs", 1), nested.map_leaves(np.asarray, columns or {})
        for name, column in nested.named_leaves(columns):
            if column.shape[:1] != (data.batch.num_rows,):
                needed = f"an entry for each of the batch's {data.batch.num_rows} rows, end rows included"
                raise InputError(f"the column {name} has the shape {column.shape}, and needs {needed}")
        size = minibatch_size or next_power_of_two(steps)
        if self.model.memory is None:
            chosen, mask = deal(steps, size, epochs, self.rng, shares)
            at = chunks.step_rows[chosen]
        else:
            lanes, filled = rows.lanes(chunks, length := min(sequence_length, size))
            width = size // length if minibatch_size else next_power_of_two(len(lanes))
            chosen, real = deal(len(lanes), width, epochs, self.rng, shares)
            at, mask = lanes[chosen], filled[chosen] & real[..., None]
        table = data.on_device | self.optimizer.put(padded(columns, data.capacity))
        extras = [self._windows_for(each, chunks, table, len(at), min(size, at[0].size)) for each in self.extra_losses]
        metrics = self.learn(Windows(table, at, mask, is_full=mask.all()), settings, extras)
        self.observe(data.columns, chunks)
        return metrics

    def learn(
        self,
        windows: Windows,
        settings: dict[str, float],
        extras: Sequence[Windows | None] = (),
        inputs: dict[str, Array] | None = None,
        steps: int | None = None,
    ) -> dict[str, Any]:
        """One gradient step for each entry along the first axis of `windows`, which are `(steps, N, ...)`.

        `extras` has each extra loss's windows, or None to leave it out. The loss finds `inputs` among its settings.
        With `steps`, only that many entries are used.
        """
        given = {index: each for index, each in enumerate([windows, *extras]) if each is not None}
        tables = {i: each.columns for i, each in given.items() if not i or each.columns is not windows.columns}
        stacks = {i: each.places for i, each in given.items()} | ({INPUTS: inputs} if inputs else {})
        if self._noise:  # every learner gets the same, for the trained and the target network
            stacks[FACTORS] = self._noise.draw(self.rng, len(windows), 1, 2).repeat(self.placement.learners, axis=1)
        if (count := len(windows)) != next_power_of_two(count):
            stacks = padded(stacks, next_power_of_two(count))
        scale, self._former_scale = self._former_scale, {}
        try:
            metrics = take_steps(self.optimizer, self._counted, tables, stacks, steps or count, settings)
        except BaseException:
            self.set_statistics(scale)
            raise
        self.policy.follow(self._policy_weights)
        return metrics

    def observe(self, columns: dict[str, Nested], chunks: rows.Chunks) -> None:
        """Count a batch's prepared columns in the statistics."""
        if self.model.counts_observations:
            weights = self.policy.weights if self.model.inputs.module else self._counted
            self.set_statistics(self.model.updated_statistics(weights, columns, chunks))

    def count_targets(self, batch: EpisodeBatch, targets: Array) -> None:
        """With `normalize_values`: move the offset and scale of the state values towards those of these targets,
        one for each row of the batch."""
        if self.model.normalizes_values:
            self._rescale(value_scale.after_targets(self._counted, batch, targets))

    @property
    def awaits_signal(self) -> bool:
        """With `normalize_values`: whether `count_targets` has yet to see rewards vary or an episode terminate."""
        return self.model.normalizes_values and not self._counted[VALUE_SUMS][0]

    def count_rewards(self, windows: Windows, gamma: float) -> None:
        """With `normalize_values`: count these windows' rewards in the scale of the Q-values."""
        if self.model.normalizes_values:
            self._rescale(value_scale.after_rewards(self._counted, windows, gamma))

    def set_statistics(self, updated: Weights) -> None:
        if updated:
            self._counted = self._counted | updated
            self.policy.follow(self._policy_weights)

    def note_windows(self, extra: ExtraLoss, found: bool, chunks: rows.Chunks) -> None:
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

    def get_state(self) -> dict[str, Any]:
        return {
            "names": self._layout.names,
            "shapes": self._layout.shapes,
            "optimizer": self.optimizer.get_state(),
            "rules": self._rule_names,
            "accepted": sorted(self._to_check - self._loss.unchecked),
            "statistics": self._counted,
            "rng": self.rng.bit_generator.state,
            "connectors": self.connectors.get_state(),
            "without_windows": {name: sorted(envs) for name, envs in self._without_windows.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        state = warm_starts.upgraded(state, self._layout)
        saved = state["names"], len(state["optimizer"]["weights"]), sorted(state["optimizer"]["statistics"])
        if saved != (self._layout.names, sum(self._layout.sizes), sorted(self._loss.statistics)):
            shaping = "network, env.kwargs or the algorithm's dueling, noisy, quantiles or extra_losses"
            raise InputError(f"the checkpoint's weights do not fit this network; put back the run's own {shaping}")
        if state["statistics"].keys() != self._counted.keys():
            raise InputError("the checkpoint has other statistics; put back the run's own algorithm.normalize_values")
        if state["rules"] != self._rule_names:
            before, now = (" and ".join(dict.fromkeys(each)) or "adam" for each in (state["rules"], self._rule_names))
            raise InputError(
                f"the checkpoint has the state of {before}, and this run uses {now}; put back its optimizer, "
                "critic_learning_rate and framework, or start a new run with init_from"
            )
        self.optimizer.set_state(state["optimizer"])
        self._counted, self.rng.bit_generator.state = state["statistics"], state["rng"]
        self.connectors.set_state(state["connectors"])
        self._without_windows = {name: set(envs) for name, envs in state["without_windows"].items()}
        self._loss.unchecked.difference_update(state.get("accepted", self._to_check))  # older runs go on unchecked
        self.policy.set_weights(self._policy_weights())

    def close(self) -> None:
        self.optimizer.close()

    def _rescale(self, updated: Weights) -> None:
        self._former_scale = {name: self._counted[name] for name in updated}
        self.set_statistics(updated)

    @property
    def _rule_names(self) -> list[str]:
        return [f"{name} under {self.placement.framework}" for name in self._rules]

    def _policy_weights(self) -> Weights:
        return self._of_policy(self.optimizer.weights())

    def _of_policy(self, weights: Weights) -> Weights:
        every = weights | self._counted
        return {name: every[name] for name in self._policy_names}

    def _first_weights(
        self, options: Options, seed: int, start_from: Weights | None
    ) -> tuple[Weights, Weights, set[str]]:
        """Those that are trained, the statistics that a loss may write, and the names of the extra losses' own."""
        trained, written = self.model.initial_weights(rng := seeds.generator(seed, "weights"))
        self._policy_names = [*trained, *written]
        counted = {name: written.pop(name) for name in list(written) if name.startswith(COUNTED)}
        written = float_weights(written, "the statistics of parts")
        private = [extra.own_weights(self.model, rng) for extra in self.extra_losses]
        critics, their_statistics = self.model.initial_critic_weights(seeds.generator(seed, "critics"))
        self._noise = WeightNoise(trained) if options.noisy else None
        critics |= self._noise.initial_weights() if self._noise else {}
        for into, more in (
            *((trained, each) for each in (critics, float_weights(options.weights or {}, "weights"), *private)),
            *((written, each) for each in (their_statistics, float_weights(options.statistics or {}, "statistics"))),
        ):
            for name in more.keys() & {*trained, *written, *counted}:
                raise InputError(f"two weights are named {name}")
            into |= more
        if start_from is not None:
            start = warm_starts.taken_over(start_from, trained | written | counted, self._policy_names)
            trained, written, counted = (
                {k: start.get(k, x) for k, x in d.items()} for d in (trained, written, counted)
            )
        self._counted = counted
        return trained, written, set().union(*private)

    def _objective(self, options: Options, critics: tuple[str, ...]) -> Objective:
        require_number(options.adam_epsilon, "adam_epsilon")
        names, groups = self._loss.trained, options.groups
        if critics and not any(name.startswith(critics) for name in names):
            raise InputError("critic_learning_rate does not apply: this model has no critic apart from its actor")
        pairs = zip(groups, members(groups, names), strict=False)
        own = [(self._loss.of_group(group.loss, some), group.every) for group, some in pairs if group.loss]
        terms, self._group_losses = [(self._loss, 1), *own], [term for term, _ in own]
        for loss in (self._loss.loss, *filter(None, (group.loss for group in groups))):
            require_function(loss, "a loss", "model", "windows", "settings")
        moves = plan_moves(groups, names, options.optimizer, options.adam_epsilon, critics)
        convolves = self.model.convolves, self.model.convolves_natively
        return Objective(terms, moves, options.max_grad_norm, options.target_tau, options.target_every, *convolves)

    def _windows_for(
        self, extra: ExtraLoss, chunks: rows.Chunks, table: Nested, count: int, size: int
    ) -> Windows | None:
        """An extra loss's share of each of `count` minibatches of `size` steps."""
        at, _ = rows.windows(chunks, extra.window, extra.stride)
        self.note_windows(extra, len(at) > 0, chunks)
        if len(at) == 0:
            return None
        width = extra.count or -(-size // extra.stride)
        return Windows.at(table, at[cycle(len(at), count, width + -width % self.placement.learners, self.rng)])


def _targets(given: Any, weights: Weights) -> tuple[str, ...]:
    targets = tuple(map(str, given if isinstance(given, list | tuple) else [given]))
    for prefix in set(targets) - {*RESERVED}:  # a model may lack some of its usual parts
        if not any(name.startswith(prefix) for name in weights):
            raise InputError(f"no weight's name begins with the target {prefix}; {suggest(prefix, weights)}")
    return targets


def _at_rows(model: Network, function: Any, weights: Weights, columns: dict[str, Nested], at: Array) -> Nested:
    result = function(bound := BoundModel(model, weights), Windows.at(columns, at))
    if {tuple(getattr(leaf, "shape", ()))[:1] for leaf in nested.leaves(result)} != {tuple(at.shape)}:
        raise InputError("a function for predict must return arrays with an entry for each step")
    if bound.written:
        raise InputError("only a loss can write statistics, not a function for predict")
    return result
