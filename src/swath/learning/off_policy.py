"""What off-policy algorithms have in common: the settings of replay, and a trainer on them."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pydantic

from swath import nested
from swath.connectors.rewards import NormalizeRewards
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.episodes.windows import Windows
from swath.errors import InputError
from swath.frameworks import load_framework, stop_gradient
from swath.learning.algorithm import Algorithm, Setup, Trainer
from swath.learning.exploration import ExplorationSettings
from swath.learning.extra_losses import ExtraLoss
from swath.learning.hindsight import Hindsight, Relabeller, with_goals_of_both_kinds
from swath.learning.learner import Learner
from swath.learning.losses import scalars
from swath.nested import Array, Frozen
from swath.networks.network import Network
from swath.networks.predictions import BoundModel
from swath.policies.explorers import Exploring
from swath.policies.network_policy import NetworkPolicy
from swath.replay.buffer import NoWindowError, ReplayBuffer
from swath.settings import Count, Fraction, NonNegative, Positive, Scheduled, Whole, switch

Inputs = Callable[[int, int], dict[str, Array]]
MAX_BURST = 32
"""The most updates that are drawn together, and so share one set of priorities."""
MAX_BURST_BYTES = 1 << 24


class OffPolicy(Algorithm, ExplorationSettings):
    """The base class of algorithms that learn from a replay buffer while an explorer acts. A subclass's `start` makes a
    learner and passes it to `trainer`."""

    learning_rate: Scheduled = 3e-4
    """The optimizer's learning rate."""
    batch_size: Count = 64
    """The minibatch size: the number of windows sampled from the replay buffer for each gradient step."""
    buffer_size: Count = 1_000_000
    """The capacity of the replay buffer, in steps."""
    learning_starts: Whole = 1000
    """The number of steps collected, with random actions, before the first update. With `init_from` the loaded policy
    acts instead, and the default is a tenth of the run's steps, at most 5,000."""
    updates_per_step: Positive = 0.25
    """The number of gradient steps for each env step (the update-to-data ratio)."""
    gamma: Fraction = 0.99
    """The discount factor."""
    n_step: Count = 1
    """The n of n-step returns: how many rewards are summed before bootstrapping."""
    prioritized: bool = False
    """Use prioritized experience replay."""
    priority_exponent: NonNegative = 0.6
    """The α of prioritized replay: 0 samples uniformly, and 1 in proportion to the TD errors."""
    importance_exponent: Scheduled = 0.4
    """The β of prioritized replay: 0 leaves the sampling bias uncorrected, and 1 corrects it fully."""
    sequence_length: Count = 16
    """With a recurrent network (`network.memory`), the number of steps in each window that the loss is computed on."""
    burn_in: Whole = 4
    """With a recurrent network, the minimum number of steps replayed before each window to refresh its stored state."""
    hindsight: Annotated[Hindsight | None, pydantic.BeforeValidator(switch)] = None
    """Use hindsight experience replay (HER) on a goal-conditioned env. Give `true`, or settings. `n_step` then defaults
    to 1 and `gamma` to 0.95."""
    replay_on_device: bool = False
    """Keep the replay buffer on the learner's device, such as a GPU."""
    extra_losses: tuple[Any, ...] = ()
    """Auxiliary losses to add to the algorithm's own. Each is a function of `(model, windows)`."""

    learns_from: ClassVar[tuple[str, ...]] = ("env", "dataset")
    usual_steps: ClassVar[int] = 100_000
    defaults: ClassVar[dict[str, Any]] = {
        "network": {"hidden": [256, 256], "activation": "relu"},
        "connectors": ["normalize"],
        "sampling": {"envs_per_worker": 1, "fragment_length": 32},
    }

    @pydantic.model_validator(mode="after")
    def _refuse_idle_exponents(self) -> Self:
        for name in () if self.prioritized else ("priority_exponent", "importance_exponent"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} does nothing unless prioritized is true; remove it")
        return self

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        settings = {"learning_starts": min(5000, steps // 10)} if given.get("init_from") else {}
        has_hindsight = given.get("algorithm", {}).get("hindsight") not in (None, False)
        return {"algorithm": settings | ({"n_step": 1, "gamma": 0.95} if has_hindsight else {})}

    @property
    def shares(self) -> tuple[str, ...]:
        return (*super().shares, "priority_exponent", "importance_exponent")

    def trainer(self, setup: Setup, learner: Learner, inputs: Inputs | None = None) -> Trainer:
        """Make a trainer that stores each batch in a replay buffer, and has `learner` take the gradient steps that are
        due. The loss gets padded windows, as `n_step` needs.

        With `prioritized`, the loss finds the importance weights in `settings["importance"]`, and must return the
        metric `errors`, one for each window. `inputs(updates, windows)` returns more entries for `settings`, as arrays
        with those two leading axes.
        """
        return ReplayTrainer(self, setup, learner, inputs)

    def steps_per_window(self, setup: Setup) -> int:
        """The number of steps in each window that the loss is computed on."""
        return 1 if setup.network.memory == "none" else self.sequence_length

    def regression(
        self, model: BoundModel, steps: Windows, estimates: Array, targets: Array, settings: dict[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        """The loss that moves critics' `estimates` towards `targets`, and its metrics. It sees to priorities."""
        xp = model.xp
        squares = steps.masked(0.5 * xp.sum(((estimates - stop_gradient(targets)) / model.value_scale) ** 2, axis=0))
        loss = steps.mean(squares * settings["importance"][:, None] if self.prioritized else squares)
        metrics = {"critic_loss": loss, "q_mean": steps.mean(stop_gradient(estimates)[0])}
        return loss, metrics | ({"errors": xp.max(xp.sqrt(stop_gradient(squares)), axis=1)} if self.prioritized else {})


class ReplayTrainer:
    """The trainer that `OffPolicy.trainer` makes. Pass `replay` to replace the buffer that the settings describe."""

    learner: Learner
    policy: NetworkPolicy
    replay: Any
    """The replay buffer."""
    _relabel: Relabeller | None = None

    def __init__(
        self, algorithm: OffPolicy, setup: Setup, learner: Learner, inputs: Inputs | None = None, replay: Any = None
    ) -> None:
        model, place = learner.model, learner.placement
        if replay is None:
            ops = load_framework(place.framework)
            device = (ops, ops.own_device(place.device)) if algorithm.replay_on_device else None
            size, alpha = algorithm.buffer_size, algorithm.priority_exponent
            replay = ReplayBuffer(size, algorithm.prioritized, setup.seed_for("replay"), alpha=alpha, device=device)
        self.algorithm, self.learner, self.replay = algorithm, learner, replay
        self._source = replay
        self._refuse_misfits()
        self._is_warm = setup.start_from is not None
        fits = (setup.dataset_steps or 0) <= algorithm.buffer_size
        self._whole = setup.dataset_steps if fits and not learner.connectors.connectors else None
        """The steps of a dataset that fits and is the same in each pass, and so need be stored only once."""
        self.policy, self.behaviour = learner.policy, Exploring(learner.policy, algorithm.explorer)
        self.lookback, self._workers, self._inputs = learner.connectors.lookback, setup.workers, inputs
        self._window, self._steps = algorithm.steps_per_window(setup) + algorithm.n_step - 1, 0
        self._past = {
            "lookback": model.pipeline.device_lookback,
            "burn_in": algorithm.burn_in if model.memory else None,
        }
        fields = {"observations": model.spaces.observation, "actions": model.action_space}
        row = {name: spaces.zeros(spaces.fields(space, name), 1) for name, space in fields.items()}
        replay.require_room(
            row | {"observations": model.pipeline.narrowed(row["observations"]), "rewards": np.zeros(1)}
        )
        rows = algorithm.batch_size * (self._window + model.lookback + 1)
        per_update = sum(leaf.nbytes for leaf in nested.leaves(row)) * rows
        self._burst = 1 << max(min(MAX_BURST, MAX_BURST_BYTES // per_update).bit_length() - 1, 0)
        if algorithm.hindsight is not None:
            self._relabel = Relabeller(algorithm.hindsight, setup.env, learner)

    def agent_update(self, settings: dict[str, float]) -> dict[str, Array]:
        amounts = self.algorithm.amounts(settings, self._workers)
        warming_up = self._steps < self.algorithm.learning_starts and not self._is_warm
        return Frozen(self.behaviour.update(amounts, warming_up), **self.learner.noisy_weights(self._steps))

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        """Add `self.observed(batch)` to `self.replay`, and then call `learn`."""
        if self._whole is None:
            self.replay.add(self.observed(batch))
        elif (is_new := len(self.replay) + np.cumsum(batch.chunks.length) <= self._whole).any():
            self.replay.add(self.observed(batch.select(is_new)))
        return self.learn(batch, settings)

    def observed(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Prepare real experience for the replay buffer: run the learner's connectors on it, and update the observation
        statistics."""
        stored = self.stored(self.learner.connectors(batch, for_replay=True))
        if self._relabel:
            self._relabel.check(batch)
        if (model := self.learner.model).counts_observations:
            table = with_goals_of_both_kinds(stored.table, model.pipeline) if self._relabel else stored.table
            self.learner.observe(table, stored.chunks)
        return stored

    def stored(self, batch: EpisodeBatch) -> EpisodeBatch:
        """Reduce a batch, real or imagined, to the columns that the learner reads, in the form that it reads them."""
        return for_replay(self.learner.model, batch)

    def learn(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        """Take the gradient steps that are due for this batch's env steps, and return their mean metrics."""
        before, self._steps, history = self._earned, self._steps + batch.num_steps, []
        due, beta = self._earned - before, settings.get("importance_exponent", 1.0)
        # Each shape takes seconds to compile. So draws are powers of two, and the first, which earns only a part of
        # the usual updates, is as large as those that follow.
        usual = 0 if before else int(batch.num_steps * self.algorithm.updates_per_step)
        while due:
            count = min(self._burst, 1 << max(due, usual).bit_length() - 1)
            due -= (taken := min(due, count))
            try:
                windows = self._draw(count, self.algorithm.batch_size, self._window, self._relabel, pad=True, beta=beta)
            except NoWindowError as error:  # no step has its whole past stored yet, or a shard has just been lost
                if len(self._source) == getattr(self._source, "capacity", None):
                    raise InputError(f"buffer_size is too small for these envs and this lookback: {error}") from None
                continue
            history.append(scalars(self._learn_from(windows, batch, settings, taken)))
        return _combined(history) | {"replay_size": len(self._source)}

    def get_state(self) -> dict[str, Any]:
        state = {"learner": self.learner.get_state(), "replay": self._source.get_state()}
        state |= {"counts": (self._steps, self._earned), "is_warm": self._is_warm}
        return state | ({"hindsight": self._relabel.get_state()} if self._relabel else {})

    def set_state(self, state: dict[str, Any]) -> None:
        self.learner.set_state(state["learner"])
        self._source.set_state(state["replay"])
        self._steps, self._is_warm = state["counts"][0], state.get("is_warm", False)
        if self._relabel and "hindsight" in state:
            self._relabel.set_state(state["hindsight"])

    def close(self) -> None:
        self.learner.close()
        if self._relabel:
            self._relabel.close()

    @property
    def _earned(self) -> int:
        """The updates for all steps so far, whatever the size of the batches that brought them."""
        return int(max(self._steps - self.algorithm.learning_starts, 0) * self.algorithm.updates_per_step + 1e-9)

    def _learn_from(
        self, windows: Windows, batch: EpisodeBatch, settings: dict[str, float], due: int
    ) -> dict[str, Any]:
        count, size = len(windows), self.algorithm.batch_size
        self.learner.count_rewards(windows, self.algorithm.gamma)
        inputs = self._inputs(count, size) if self._inputs else {}
        if type(inputs) is not dict or any(np.shape(x)[:2] != (count, size) for x in nested.leaves(inputs)):
            raise InputError("inputs(updates, windows) must return a dict of arrays with those first two axes")
        if self.algorithm.prioritized:
            weights = windows.weights.reshape(count, -1)  # type: ignore[union-attr]
            inputs["importance"] = weights / weights.max(axis=1, keepdims=True)
        extras = [self._draw_extra(extra, count, batch) for extra in self.learner.extra_losses]
        metrics = self.learner.learn(windows, settings, extras, inputs, steps=due)
        errors = metrics.pop("errors", None)
        if self.algorithm.prioritized:
            if errors is None or np.size(errors) != due * size:
                raise InputError(
                    'with prioritized, the loss must return (loss, {"errors": errors}), where errors has one '
                    f"number for each window: the shape ({size},)"
                )
            self._source.update_priorities(np.asarray(windows.indices)[: due * size], np.abs(errors).ravel() + 1e-6)
        return metrics

    def _draw(self, count: int, size: int, window: int, relabel: Relabeller | None = None, **options: Any) -> Windows:
        """`(count, size, window)`."""
        options |= self._past | ({"future": relabel.future} if relabel else {})
        drawn = self._source.sample(count * size, window, **options)
        drawn = self.learner.connectors.drawn(relabel(drawn) if relabel else drawn, self._source)
        rows, mask, span = (
            None if x is None else x.reshape(count, size, -1) for x in (drawn.rows, drawn.mask, drawn.span)
        )
        return Windows(drawn.columns, rows, mask, drawn.indices, drawn.weights, span, drawn.burn_in, drawn.is_full)

    def _draw_extra(self, extra: ExtraLoss, count: int, batch: EpisodeBatch) -> Windows | None:
        size = extra.count or self.algorithm.batch_size
        try:
            windows = self._draw(count, size + -size % self.learner.placement.learners, extra.window, uniform=True)
        except NoWindowError:
            windows = None
        self.learner.note_windows(extra, windows is not None, batch.chunks)
        return windows

    def _refuse_misfits(self) -> None:
        algorithm, learner = self.algorithm, self.learner
        if algorithm.extra_losses and not learner.extra_losses:
            raise InputError("this algorithm ignores extra_losses; its start must pass them to setup.learner")
        if any(isinstance(part, NormalizeRewards) for part in learner.connectors.connectors):
            raise InputError(
                "normalize_rewards would leave replay with rewards of many scales; leave it out, since "
                "normalize_values does its work, or use scale_rewards"
            )
        if learner.connectors.reads_replay and not isinstance(self._source, ReplayBuffer):
            raise InputError("a connector reads the replay buffer, and this algorithm draws from several")
        if algorithm.batch_size % learner.placement.learners:
            raise InputError(
                f"batch_size {algorithm.batch_size} cannot be shared by {learner.placement.learners} learners"
            )


def for_replay(model: Network, batch: EpisodeBatch) -> EpisodeBatch:
    batch.chunks.require_lookback(model.lookback)
    columns = model.pipeline.prepare(batch.table if model.pipeline.runs_on_host else batch.columns, batch.chunks)
    unread = ("frames", "versions", "t", "terminated", "truncated")
    columns = {name: column for name, column in columns.items() if name not in unread}
    return EpisodeBatch(columns, batch.chunks, {}, batch.observation_space, batch.action_space)


def _combined(history: list[dict[str, Any]]) -> dict[str, Any]:
    if len(history) < 2:
        return history[0] if history else {"gradient_steps": 0}
    means = {}
    for name in dict.fromkeys(name for each in history for name in each):
        values, steps = zip(*((each[name], each["gradient_steps"]) for each in history if name in each), strict=True)
        means[name] = float(np.average(values, weights=steps if any(steps) else None))
    return means | {"gradient_steps": sum(each["gradient_steps"] for each in history)}
