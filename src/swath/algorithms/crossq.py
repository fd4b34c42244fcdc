"""CrossQ (Bhatt et al., 2024): SAC whose critics have batch renormalization in place of target networks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

from swath import (
    MLP,
    SAC,
    Array,
    BoundModel,
    Count,
    Critics,
    Prediction,
    Windows,
    clip,
    map_leaves,
    n_step,
    namespace,
    stop_gradient,
)

MOMENTUM, EPSILON, WARM_UP = 0.99, 1e-3, 100_000
"""Of the renormalization, which is plain batch normalization for its first `WARM_UP` updates."""


class Renormalized:
    """Stacked MLPs with batch renormalization (Ioffe, 2017) before each dense layer."""

    def __init__(self, sizes: Sequence[int], count: int, activation: str) -> None:
        self._mlp, self.size = MLP("", sizes, activation, count=count), sizes[-1]
        self._shapes = [(count, 1, size) for size in sizes[:-1]]

    def initial_weights(self, rng: np.random.Generator) -> dict[str, Array]:
        return self._mlp.initial_weights(rng) | self._filled(gain=1, offset=0)

    def initial_statistics(self) -> dict[str, Array]:
        return self._filled(mean=0, variance=1) | {"updates": np.zeros(())}

    def __call__(self, weights: dict[str, Array], x: Array) -> Array:
        """With the running statistics."""
        return self.fit(weights, x, None)[0]

    def fit(self, weights: dict[str, Array], x: Array, mask: Array | None) -> tuple[Array, dict[str, Array]]:
        """With the statistics of the inputs where `mask` is true. It also gives the new running ones."""
        xp, axes, x = namespace(x), x.shape[:-1], x.reshape(1, -1, x.shape[-1])
        written, is_warm = {"updates": weights["updates"] + 1}, weights["updates"] >= WARM_UP
        for i in range(len(self._shapes)):
            x, mean, variance = self._mlp.activate(x) if i else x, weights[f"{i}/mean"], weights[f"{i}/variance"]
            if mask is None:
                x = (x - mean) / xp.sqrt(variance + EPSILON)
            else:
                shares = xp.astype(mask, x.dtype).reshape(-1, 1) / xp.sum(mask)
                own_mean = xp.sum(shares * x, axis=1, keepdims=True)
                own_variance = xp.sum(shares * (x - own_mean) ** 2, axis=1, keepdims=True)
                own, running = xp.sqrt(own_variance + EPSILON), xp.sqrt(variance + EPSILON)
                r = xp.where(is_warm, clip(own / running, 1 / 3, 3.0), 1.0)
                d = xp.where(is_warm, clip((own_mean - mean) / running, -5.0, 5.0), 0.0)
                x = (x - own_mean) * (stop_gradient(r) / own) + stop_gradient(d)
                written[f"{i}/mean"] = MOMENTUM * mean + (1 - MOMENTUM) * own_mean
                written[f"{i}/variance"] = MOMENTUM * variance + (1 - MOMENTUM) * own_variance
            x = (x * weights[f"{i}/gain"] + weights[f"{i}/offset"]) @ weights[f"{i}/weight"] + weights[f"{i}/bias"]
        return x.reshape(-1, *axes, self.size), written

    def _filled(self, **values: float) -> dict[str, Array]:
        return {f"{i}/{k}": np.full(shape, x, "f") for i, shape in enumerate(self._shapes) for k, x in values.items()}


class RenormalizedCritics(Critics):
    def build(self, input_size: int, hidden: Sequence[int], **layers: Any) -> Renormalized:
        return Renormalized([input_size, *hidden, 1], self.count, layers["activation"])


class CrossQ(SAC):
    """SAC with batch renormalization in its critics, and no target networks."""

    optimizer: Any = {"name": "adam", "betas": (0.5, 0.999)}  # noqa: RUF012
    tau: Literal[1] = 1
    """This is fixed at 1, because CrossQ has no target network."""
    policy_delay: Count = 3

    q_critics: ClassVar[Critics] = RenormalizedCritics(2, reads_actions=True)
    has_targets: ClassVar[bool] = False

    def critic_loss(
        self, model: BoundModel, windows: Windows, settings: dict[str, Array], now: Prediction
    ) -> tuple[Array, dict[str, Array]]:
        """Q(s, a) → r + γ (min Q(s', a') - α log π(a' | s')), with both pairs in one batch and so in one pass."""
        xp, (steps, returns, discounts, later) = model.xp, n_step(windows, self.n_step, self.gamma)
        later_actions, later_log_probs = model.frozen(later).policy.draw(settings["later_noise"])

        def beside(*arrays: Array) -> Array:
            return xp.concat(arrays, axis=1)

        both = replace(steps, rows=beside(steps.rows, later.rows), mask=beside(steps.mask, later.mask))
        estimates = model(both).fit_critics("q", map_leaves(beside, steps.actions, later_actions))
        size = steps.rows.shape[1]
        soft_values = xp.min(estimates[..., size:], axis=0) - self.alpha(model) * later_log_probs
        return self.regression(model, steps, estimates[..., :size], returns + discounts * soft_values, settings)
