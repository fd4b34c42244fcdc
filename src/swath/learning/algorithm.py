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
from swath.nested import Weights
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
    network: NetworkSettings = NetworkSettings()  # noqa: RUF009
    """The config's section of that name."""
    connectors: Sequence[Any] = ()
    placement: Placement = Placement()  # noqa: RUF009
    seed: int = 0
    start_from: Weights | None = None
    time_limit: int | None = None
    """The longest that an episode can be, if that is known."""
    workers: int = 1
    envs: int = 1
    """Over all workers."""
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
        """A seed that follows from the run's, and is independent of those for other purposes."""
        return seeds.integer(self.seed, purpose)

    def model(
        self,
        head: Any = "actor_critic",
        more_connectors: Sequence[Any] = (),
        critics: Mapping[str, Critics] = {},
        normalize_values: bool = False,
        quantiles: int | None = None,
    ) -> Network:
        """The config's connectors and network, under a head and with any `critics`, by name.

        The built-in heads are `actor_critic`, `squashed`, `deterministic`, `q` and `dueling`. A `Head` of your own
        takes the place of `actor_critic`, or of the one that its attribute `replaces` names. With
        `normalize_values`, the network learns values and Q-values in units that follow the data, and still gives
        them in those of the rewards. With `quantiles`, a Q-value is the mean of so many estimates.
        """
        settings = self.network
        if not isinstance(head, str):
            settings = replace(settings, head=settings.head or head)
            head = getattr(next(iter(head)) if isinstance(head, Mapping) else head, "replaces", "actor_critic")
        connectors = [*self.connectors, *more_connectors]
        seed = self.seed_for("network")
        return Network(self.spaces, settings, connectors, head, seed, critics, normalize_values, quantiles)

    def reward_normalizer(self, gamma: float, wanted: bool | None = None, clips: bool = True) -> list[Any]:
        """For `more_connectors`: `normalize_rewards`, by default unless the config scales or normalizes rewards."""
        return reward_normalizer(self.connectors, wanted, gamma, clips)

    def learner(self, model: Network, loss: Loss, **options: Any) -> Learner:
        """Minimises `loss(model, windows, settings)`, which returns a loss, or a loss and a dict of metrics.

        [Writing an algorithm](algorithms.md#learners) lists the options.
        """
        for name in options.keys() - (known := [each.name for each in fields(Options)]):
            raise InputError(f"a learner has no option {name}; {suggest(name, known)}")
        given = {name: getattr(self, name) for name in ("seed", "start_from", "time_limit", "has_critic_rate")}
        return Learner(model, loss, Options(**{"optimizer": self.optimizer} | options), self.placement, **given)

    def trainer(self, learner: Learner, update: Update, exploration: ExplorationSettings | None = None) -> "Trainer":
        """Acts with the learner's policy, and gives each batch to `update(learner, batch, settings)`.

        With settings of `exploration`, it acts through their explorer.
        """
        if exploration is None:
            return BatchTrainer(learner, update)
        return ExploringTrainer(learner, update, exploration, self.workers)


class Trainer(Protocol):
    """An algorithm at work. It may also have:

    - `lookback`: the steps that it needs before each chunk, beyond the policy's own (by default its `learner`'s);
    - `behaviour` and `agent_update(settings)`: what workers act with, if not `policy` and its weights;
    - `sink(worker, name, batch)`, which runs in the workers and gives the batch to send on;
    - `inexact_resume`: why `set_state` could not restore everything;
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
        self.get_state, self.set_state, self.close = learner.get_state, learner.set_state, learner.close

    def agent_update(self, settings: dict[str, float]) -> Weights:
        return self.policy.weights

    def update(self, batch: EpisodeBatch, settings: dict[str, float]) -> dict[str, Any]:
        return scalars(self._update(self.learner, batch, settings))


class ExploringTrainer(BatchTrainer):
    def __init__(self, learner: Learner, update: Update, exploration: ExplorationSettings, workers: int) -> None:
        super().__init__(learner, update)
        self.behaviour = Exploring(self.policy, exploration.explorer)
        self._exploration, self._workers = exploration, workers

    def agent_update(self, settings: dict[str, float]) -> Weights:
        return self.behaviour.update(self._exploration.amounts(settings, self._workers))


def _checked_rule(optimizer: Any) -> Any:
    try:
        read_rule(optimizer)
    except InputError as error:
        raise ValueError(str(error)) from None
    return optimizer


class Algorithm(Settings):
    """An algorithm's settings. A subclass lists them as fields and has `start`."""

    optimizer: Annotated[Any, pydantic.AfterValidator(_checked_rule)] = "adam"
    """`adam`, `adamw` or any rule of Optax or `torch.optim`, as a name or `{name: adamw, weight_decay: 0.01}`."""
    critic_learning_rate: Annotated[float | Schedule | None, pydantic.PlainValidator(scheduled_or_none)] = None
    """For the layers that only critics use. By default `learning_rate`."""

    defaults: ClassVar[dict[str, Any]] = {}
    """Its own defaults for the rest of the config."""
    usual_steps: ClassVar[int] = 1_000_000
    """The length that its defaults are made for, in a run that has no horizon."""
    asynchronous: ClassVar[bool] = False
    """Whether workers go on sampling while it learns."""

    learns_from: ClassVar[tuple[str, ...]] = ("env",)
    """Whether its experience may come from the `env`, a `dataset`, or either."""
    uses_framework: ClassVar[bool] = True
    """Whether it learns under JAX or PyTorch."""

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
