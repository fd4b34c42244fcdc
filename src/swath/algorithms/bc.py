"""Behaviour cloning (Pomerleau, 1989): make the recorded actions likely."""

from typing import Any, ClassVar

from swath import (
    Algorithm,
    Array,
    BoundModel,
    Count,
    EpisodeBatch,
    Learner,
    Positive,
    Scheduled,
    Setup,
    Trainer,
    Windows,
)


class BC(Algorithm):
    """Behaviour cloning: make a dataset's actions likely."""

    learning_rate: Scheduled = 1e-3
    epochs: Count = 1
    """Passes over each batch, before the next is read."""
    minibatch_size: Count = 128
    """In steps."""
    entropy_weight: Scheduled = 0.0
    max_grad_norm: Positive | None = 1.0
    sequence_length: Count = 16
    """With memory: how many steps gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Functions of `(model, windows)` to add to the loss."""

    defaults: ClassVar[dict[str, Any]] = {"connectors": ["normalize"]}
    learns_from: ClassVar[tuple[str, ...]] = ("dataset",)

    def start(self, setup: Setup) -> Trainer:
        # The critic stays untrained. It is there so that PPO or IMPALA can go on from a clone, with init_from.
        model = setup.model("actor_critic")
        learner = setup.learner(model, self.loss, extra_losses=self.extra_losses, max_grad_norm=self.max_grad_norm)
        return setup.trainer(learner, self.update)

    def update(self, learner: Learner, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        data = learner.load(batch)
        return learner.fit(
            data, settings, epochs=self.epochs, minibatch_size=self.minibatch_size, sequence_length=self.sequence_length
        )

    def loss(self, model: BoundModel, steps: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        prediction = model(steps)
        log_prob, entropy = steps.mean(prediction.log_prob(steps.actions)), steps.mean(prediction.entropy())
        return -log_prob - settings["entropy_weight"] * entropy, {"log_prob": log_prob, "entropy": entropy}
