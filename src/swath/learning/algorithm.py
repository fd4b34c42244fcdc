"""What the training loop asks of an algorithm, and what it gives one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, ClassVar, Protocol, Self

import pydantic

from swath import nested, seeds
from swath.connectors.registry import reward_normalizer
from swath.envs.group import Spaces
from swath.envs.recipes import EnvRecipe
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError, suggest
from swath.learning.exploration import ExplorationSettings
from swath.learning.learner import Learner, Options
from swath.learning.losses import Loss, scalars
from swath.learning.optimizer import Placement
from swath.learning.rules import RATE, LibraryRule, read_rule
from swath.nested import Frozen, Weights
from swath.networks.critics import Critics
from swath.networks.heads import is_bounded
from swath.networks.network import Network
from swath.networks.settings import NetworkSettings
from swath.policies.explorers import Exploring
from swath.settings import Schedule, Settings, scheduled, scheduled_or_none

Update = Callable[[Learner, EpisodeBatch, dict[str, float]], dict[str, Any]]


@dataclass(frozen=True)
class Setup:
    """The parts of a run that an algorithm builds on."""

    spaces: Spaces
    """The env's spaces, as `spaces.observation` and `spaces.action`."""
    network: NetworkSettings = NetworkSettings()  # noqa: RUF009
    """The `network` section of the config."""
    connectors: Sequence[Any] = ()
    placement: Placement = Placement()  # noqa: RUF009
    seed: int = 0
    start_from: Weights | None = None
    time_limit: int | None = None
    """The maximum episode length, if it is known."""
    workers: int = 1
    envs: int = 1
    """The total number of envs, over all workers."""
    optimizer: Any = "adam"
    has_critic_rate: bool = False
    env: EnvRecipe | None = None
    dataset_steps: int | None = None
    """The size of the dataset, if the run learns from one."""

    @property
    def has_bounded_actions(self) -> bool:
        """Whether every action is continuous and has finite bounds, as the head `squashed` needs."""
        return all(map(is_bounded, nested.leaves(spaces.fields(self.spaces.action, "action"))))

    def seed_for(self, purpose: str) -> int:
        """Derive a seed from the run's seed. Seeds for different purposes are independent."""
        return seeds.integer(self.seed, purpose)

    def model(
        self,
        head: Any = "actor_critic",
        more_connectors: Sequence[Any] = (),
        critics: Mapping[str, Critics] = {},
        normalize_values: bool = False,
        quantiles: int | None = None,
    ) -> Network:
        """Build a model from the config's connectors and network, with this `head` and any `critics`, by name.

        The built-in heads are `actor_critic`, `squashed`, `deterministic`, `q` and `dueling`. A custom `Head` replaces
        `actor_critic`, or the head that its `replaces` attribute names. With `normalize_values`, the network learns
        values and Q-values on a scale that follows the data, and still returns them in units of the reward. With
        `quantiles`, a Q-value is the mean of that many estimates.
        """
        settings = self.network
        if not isinstance(head, str):
            settings = replace(settings, head=settings.head or head)
            head = getattr(next(iter(head)) if isinstance(head, Mapping) else head, "replaces", "actor_critic")
        connectors = [*self.connectors, *more_connectors]
        seed = self.seed_for("network")
        return Network(self.spaces, settings, connectors, head, seed, critics, normalize_values, quantiles)

    def reward_normalizer(self, gamma: float, wanted: bool | None = None, clips: bool = True) -> list[Any]:
        """A list for `more_connectors` that holds `normalize_rewards` if it is `wanted`. By default it is, unless the
        config already scales or normalizes rewards."""
        return reward_normalizer(self.connectors, wanted, gamma, clips)

    def learner(self, model: Network, loss: Loss, **options: Any) -> Learner:
        """Make a learner that minimises `loss(model, windows, settings)`. That function returns a loss, or a loss and a
        dict of metrics.

        [Writing an algorithm](algorithms.md#learners) lists the options.
        """
        for name in options.keys() - (known := [each.name for each in fields(Options)]):
            raise InputError(f"a learner has no option {name}; {suggest(name, known)}")
        given = {name: getattr(self, name) for name in ("seed", "start_from", "time_limit", "has_critic_rate")}
        return Learner(model, loss, Options(**{"optimizer": self.optimizer} | options), self.placement, **given)

    def trainer(self, learner: Learner, update: Update, exploration: ExplorationSettings | None = None) -> "Trainer":
        """Make a trainer that acts with the learner's policy and calls `update(learner, batch, settings)` on each
        batch.

        If `exploration` settings are given, it acts through their explorer.
        """
        if exploration is None:
            return BatchTrainer(learner, update)
        return ExploringTrainer(learner, update, exploration, self.workers)


class Trainer(Protocol):
    """The object that learns from each batch, which `Algorithm.start` returns. It may also have:

    - `lookback`: the steps that it needs before each chunk, beyond the policy's own (by default its `learner`'s);
    - `behaviour` and `agent_update(settings)`: what workers act with, if not `policy` and its weights;
    - `sink(worker, name, batch)`, which runs in the workers and gives the batch to send on;
    - `inexact_resume`: why `set_state` could not restore everything;
    - `close()`.
    """

    policy: Any
    """The policy that is evaluated and saved."""

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        """Learn from a new batch, and return metrics. `settings` has the current values of the schedulable settings."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...


class BatchTrainer:
    def __init__(self, learner: Learner, update: Update) -> None:
        self.learner, self.policy, self.lookback, self._update = learner, learner.policy, learner.lookback, update
        self.get_state, self.set_state, self.close = learner.get_state, learner.set_state, learner.close

    def agent_update(self, settings: dict[str, float]) -> Weights:
        return Frozen(self.policy.weights)

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        return scalars(self._update(self.learner, batch, settings))


class ExploringTrainer(BatchTrainer):
    def __init__(self, learner: Learner, update: Update, exploration: ExplorationSettings, workers: int) -> None:
        super().__init__(learner, update)
        self.behaviour = Exploring(self.policy, exploration.explorer)
        self._exploration, self._workers = exploration, workers

    def agent_update(self, settings: dict[str, float]) -> Weights:
        return Frozen(self.behaviour.update(self._exploration.amounts(settings, self._workers)))


def _checked_rule(optimizer: Any) -> Any:
    try:
        read_rule(optimizer)
    except InputError as error:
        raise ValueError(str(error)) from None
    return optimizer


class Algorithm(Settings):
    """The base class of algorithms. A subclass lists its hyperparameters as fields, and implements `start`."""

    optimizer: Annotated[Any, pydantic.AfterValidator(_checked_rule)] = "adam"
    """The optimizer: `adam`, `adamw` or any from Optax or `torch.optim`. Give its name, or a mapping such as
    `{name: adamw, weight_decay: 0.01}`."""
    critic_learning_rate: Annotated[float | Schedule | None, pydantic.PlainValidator(scheduled_or_none)] = None
    """The learning rate of the layers that only the critics use. The default is `learning_rate`."""

    defaults: ClassVar[dict[str, Any]] = {}
    """The algorithm's defaults for the other sections of the config."""
    usual_steps: ClassVar[int] = 1_000_000
    """The length that its defaults are made for, in a run that has no horizon."""
    asynchronous: ClassVar[bool] = False
    """Whether workers go on sampling while the algorithm learns."""

    learns_from: ClassVar[tuple[str, ...]] = ("env",)
    """Where the algorithm's experience may come from: `env`, `dataset`, or both."""
    uses_framework: ClassVar[bool] = True
    """Whether the algorithm needs a deep-learning framework, JAX or PyTorch. Tabular ones do not."""

    @pydantic.model_validator(mode="after")
    def _refuse_idle_optimizer(self) -> Self:
        for name, field in () if self.uses_framework else Algorithm.model_fields.items():
            if getattr(self, name) != field.default:
                raise ValueError(f"{name} does not apply, since this algorithm takes no gradient steps")
        return self

    @classmethod
    def defaults_for(cls, steps: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """Further defaults, which follow from the run's length and from the config that it is `given`, as a dict.

        A subclass's own `defaults`, and the defaults of its fields, override them.
        """
        return {}

    def start(self, setup: Setup) -> Trainer:
        """Build the model, the learner and the trainer for one policy of a run."""
        raise NotImplementedError

    def schedulable(self) -> dict[str, float | Schedule]:
        """The settings that schedules and hooks may change. An optimizer with a rate of its own takes no other."""
        rule = read_rule(self.optimizer)
        return {
            name: value
            for name, field in type(self).model_fields.items()
            if any(getattr(each, "func", None) in (scheduled, scheduled_or_none) for each in field.metadata)
            and (value := getattr(self, name)) is not None
            and not (name == RATE and isinstance(rule, LibraryRule) and rule.has_own_rate)
        }
