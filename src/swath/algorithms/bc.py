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
    """Behaviour cloning: maximize the likelihood of a dataset's actions."""

    learning_rate: Scheduled = 1e-3
    """The optimizer's learning rate."""
    epochs: Count = 1
    """The number of passes over each batch before the next is read from the dataset."""
    minibatch_size: Count = 128
    """The number of steps in each minibatch."""
    entropy_weight: Scheduled = 0.0
    """The coefficient of the entropy bonus in the loss."""
    max_grad_norm: Positive | None = 1.0
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    sequence_length: Count = 16
    """With a recurrent network (`network.memory`), the number of steps that gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Auxiliary losses to add to the algorithm's own. Each is a function of `(model, windows)`."""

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
