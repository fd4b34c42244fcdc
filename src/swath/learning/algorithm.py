"""What the training loop asks of an algorithm, and what it gives one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from swath.envs import streams
from swath.envs.group import Spaces
from swath.episodes.batch import EpisodeBatch
from swath.learning.learner import Learner, Loss, Placement
from swath.learning.losses import scalars
from swath.nested import Weights
from swath.networks.network import Head, Model, Network
from swath.settings import Schedule, Settings, scheduled

Update = Callable[[Learner, EpisodeBatch, dict[str, float]], dict[str, Any]]


@dataclass(frozen=True)
class Setup:
    """The parts of a run that an algorithm builds on."""

    spaces: Spaces
    network: Network = Network()  # noqa: RUF009
    connectors: Sequence[Any] = ()
    placement: Placement = Placement()  # noqa: RUF009
    seed: int = 0
    start_from: Weights | None = None
    time_limit: int | None = None
    """The longest that an episode can be, if that is known."""
    workers: int = 1
    envs: int = 1
    """Over all workers."""

    def model(self, head: Head = "actor_critic", more_connectors: Sequence[Any] = ()) -> Model:
        """The config's connectors, encoder and memory, under the head `actor_critic`, `squashed`, `q` or `dueling`."""
        seed = streams.integer(self.seed, "network")
        return Model(self.spaces, self.network, [*self.connectors, *more_connectors], head, seed)

    def learner(self, model: Model, loss: Loss, **options: Any) -> Learner:
        """Adam on `loss(model, windows, settings)`, which returns a loss, or a loss and a dict of metrics.

        The options are `max_grad_norm`, `adam_epsilon`, `extra_losses`, further `weights` to train, and `targets`:
        prefixes of the weights whose slow copies move `target_tau` of the way every `target_every` steps.
        """
        given: dict[str, Any] = {"seed": self.seed, "start_from": self.start_from, "time_limit": self.time_limit}
        return Learner(model, loss, self.placement, **options, **given)

    def trainer(self, learner: Learner, update: Update) -> "Trainer":
        """Acts with the learner's policy, and gives each batch to `update(learner, batch, settings)`."""
        return BatchTrainer(learner, update)


class Trainer(Protocol):
    """An algorithm at work. It may also have:

    - `lookback`: the steps that it needs before each chunk, beyond the policy's own (by default its `learner`'s);
    - `behaviour` and `agent_update(settings)`: what workers act with, if not `policy` and its weights;
    - `sink(worker, name, batch)`, which runs in the workers and gives the batch to send on;
    - `close()`.
    """

    policy: Any
    """What is evaluated and saved."""

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        """Learn from new experience, with the present values of the schedulable settings. Returns metrics."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


class BatchTrainer:
    def __init__(self, learner: Learner, update: Update) -> None:
        self.learner, self.policy, self.lookback, self._update = learner, learner.policy, learner.lookback, update

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        return scalars(self._update(self.learner, batch, settings))

    def get_state(self) -> dict[str, Any]:
        return self.learner.get_state()

    def set_state(self, state: dict[str, Any]) -> None:
        self.learner.set_state(state)

    def close(self) -> None:
        self.learner.close()


class Algorithm(Settings):
    """An algorithm's settings. A subclass lists them as fields and has `start`."""

    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for the rest of the config."""
    asynchronous: ClassVar[bool] = False
    """Whether workers go on sampling while it learns."""

    learns_from: ClassVar[tuple[str, ...]] = ("env",)
    """Whether its experience may come from the `env`, a `dataset`, or either."""
    uses_framework: ClassVar[bool] = True
    """Whether it learns under JAX or PyTorch."""

    def start(self, setup: Setup) -> Trainer:
        """Build the model, the learner and the trainer for one policy of a run."""
        raise NotImplementedError

    def schedulable(self) -> dict[str, float | Schedule]:
        """The settings that schedules and hooks may change."""
        return {
            name: getattr(self, name)
            for name, field in type(self).model_fields.items()
            if any(getattr(each, "func", None) is scheduled for each in field.metadata)
        }
