"""Policy distillation on the student's own rollouts, as in DAgger (Ross et al., 2011)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from swath import (
    Advice,
    Algorithm,
    Array,
    BoundModel,
    Count,
    EpisodeBatch,
    FilePath,
    Learner,
    Positive,
    Schedule,
    Scheduled,
    Setup,
    Trainer,
    Windows,
)


class Distill(Algorithm):
    """Policy distillation, as in DAgger: a student imitates a saved policy in the states that the student visits."""

    teacher: FilePath
    """The policy to imitate: a run folder, policy file or checkpoint. If the teacher sees the environment parameters,
    the student still does not."""
    teacher_name: str | None = None
    """The name of the policy to imitate, if `teacher` holds several."""
    learning_rate: Scheduled = Schedule(start=3e-3, end=0, then=3e-4)
    """The optimizer's learning rate."""
    epochs: Count = 4
    """The number of passes over each batch of experience."""
    minibatch_size: Count = 128
    """The number of steps in each minibatch."""
    max_grad_norm: Positive | None = 1.0
    """Gradients are clipped to this global norm. `null` turns clipping off."""
    sequence_length: Count = 16
    """With a recurrent network (`network.memory`), the number of steps that gradients flow back through."""
    extra_losses: tuple[Any, ...] = ()
    """Auxiliary losses to add to the algorithm's own. Each is a function of `(model, windows)`."""

    usual_steps: ClassVar[int] = 200_000
    defaults: ClassVar[dict[str, Any]] = {
        "connectors": ["normalize"],
        "network": {"activation": "relu", "log_std": -0.5},
        "sampling": {"fragment_length": 32},
    }

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """If the teacher sees the environment parameters, `network.critic_only` defaults to `[parameters]`."""
        own = given.get("algorithm", {})
        is_shown = own.get("teacher") and Advice(own["teacher"], own.get("teacher_name")).parameters
        return {"network": {"critic_only": ["parameters"]}} if is_shown else {}

    @property
    def shown_parameters(self) -> list[str]:
        return Advice(self.teacher, self.teacher_name).parameters

    def start(self, setup: Setup) -> Trainer:
        # The critic stays untrained. It is there so that PPO can go on from the student, with init_from.
        advice, model = Advice(self.teacher, self.teacher_name), setup.model("actor_critic")
        advice.require_spaces(model)
        learner = setup.learner(model, self.loss, extra_losses=self.extra_losses, max_grad_norm=self.max_grad_norm)
        return Student(self, learner, advice)

    def loss(self, model: BoundModel, steps: Windows, settings: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
        prediction = model(steps)
        log_prob = steps.mean(prediction.log_prob(steps["advice"]))
        return -log_prob, {"log_prob": log_prob}


class Student:
    def __init__(self, settings: Distill, learner: Learner, advice: Advice) -> None:
        self.learner, self.policy, self.close = learner, learner.policy, learner.close
        self._settings, self._advice, self.lookback = settings, advice, max(learner.lookback, advice.lookback)

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        passes = self._settings.model_dump(include={"epochs", "minibatch_size", "sequence_length"})
        return self.learner.fit(self.learner.load(batch.with_columns(advice=self._advice(batch))), settings, **passes)

    def get_state(self) -> dict[str, Any]:
        return {
            "learner": self.learner.get_state(),
            "advice": self._advice.get_state(),
            "teacher": self._advice.checksum,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.learner.set_state(state["learner"])
        is_same = state["teacher"] == self._advice.checksum
        self._advice.set_state(state["advice"] if is_same else {})
        self.inexact_resume = None if is_same else f"the teacher {self._settings.teacher} has other weights now"
