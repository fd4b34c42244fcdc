"""Update rules, and the groups of weights that each one moves."""

import inspect
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import pydantic

from swath.errors import InputError, suggest, whole_number
from swath.files.imports import import_object
from swath.files.references import PYTHON_ONLY, describe, describe_arguments, refuse_python_only
from swath.settings import Fraction, NonNegative, Positive, Settings

RATE, CRITIC_RATE = "learning_rate", "critic_learning_rate"
OTHER_RULE = (
    "the checkpoint has the state of another optimizer; put back the run's own, or start a new run with init_from"
)
_LIBRARIES = {"optax": "jax", "torch": "torch"}
_Beta = Annotated[Fraction, pydantic.Field(lt=1)]


class Adam(Settings):
    """The built-in rule. Its state is the same under either framework, and it moves all weights in one pass."""

    betas: tuple[_Beta, _Beta] = (0.9, 0.999)
    eps: Positive | None = None
    """By default the algorithm's own."""


class AdamW(Adam):
    weight_decay: NonNegative = 0.01


@dataclass(frozen=True)
class LibraryRule:
    """One of Optax's or `torch.optim`'s. It is given each weight as an array of its own shape."""

    make: Any
    """A name in the run's library, what makes the rule, or a finished Optax transformation."""
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.make.lower() if isinstance(self.make, str) else getattr(self.make, "__name__", "optax").lower()

    @property
    def framework(self) -> str | None:
        """The one that it needs, if that can be told before it is made."""
        owners = getattr(self.make, "__mro__", [self.make])
        homes = {str(getattr(each, "__module__", "")).partition(".")[0] for each in owners}
        homes |= {"torch"} if self._parameters[:1] in (["params"], ["parameters"]) else set()
        return next((_LIBRARIES[home] for home in homes & _LIBRARIES.keys()), None)

    @property
    def has_own_rate(self) -> bool:
        takes_rate = isinstance(self.make, str | type) or {"lr", RATE} & {*self._parameters}
        return not takes_rate or bool(self.arguments.keys() & {"lr", RATE})

    @property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(self.make).parameters) if callable(self.make) else []

    def found_in(self, library: str, known: Mapping[str, Any]) -> Any:
        refuse_python_only([self.make, self.arguments], "optimizer")
        if isinstance(self.make, str) and self.name not in known:
            raise InputError(f"{library} has no optimizer {self.make}; {suggest(self.name, known)}")
        return known[self.name] if isinstance(self.make, str) else self.make

    def refusal(self, error: Exception) -> InputError:
        return InputError(f"the optimizer {self.name} fails: {type(error).__name__}: {error}")


def read_rule(optimizer: Any) -> Adam | LibraryRule:
    """From a name, `module:name`, an object of Optax's or PyTorch's, or a mapping with its `name` and arguments."""
    arguments = dict(optimizer) if isinstance(optimizer, Mapping) else {"name": optimizer}
    make = arguments.pop("name", "adam")
    if isinstance(make, str):
        if PYTHON_ONLY in str(optimizer):  # a stored run's, which can be played but not resumed without it
            return LibraryRule(make, arguments)
        for key in () if ":" in make else arguments.keys() & {"lr", RATE}:
            raise InputError(f"optimizer.{key} belongs beside the optimizer, as algorithm.learning_rate")
        if built_in := {"adam": Adam, "adamw": AdamW}.get(make.lower()):
            try:
                return built_in(**arguments)
            except pydantic.ValidationError as error:
                first = error.errors()[0]
                cure = " For weight_decay, use adamw" * ("weight_decay" in arguments and built_in is Adam)
                raise InputError(
                    " ".join([f"the optimizer {make}:", *map(str, first["loc"]), first["msg"]]) + cure
                ) from None
        make = import_object(make) if ":" in make else make
    if isinstance(make, partial):
        bound = dict(zip(inspect.signature(make.func).parameters, make.args, strict=False))
        arguments, make = bound | make.keywords | arguments, make.func
    if hasattr(make, "param_groups"):
        raise InputError("this PyTorch optimizer is bound to other weights; pass its class, or a partial of it")
    if not (isinstance(make, str) or callable(make) or (hasattr(make, "init") and not arguments)):
        raise InputError(f"an optimizer is a name, or a rule of Optax or torch.optim, not {optimizer!r}")
    rule = LibraryRule(make, arguments)
    if callable(make) and rule.has_own_rate and rule.framework != "torch" and not arguments.keys() & {"lr", RATE}:
        raise InputError(f"the optimizer {rule.name} must take a learning_rate, or else be a function of params")
    return rule


def describe_rule(optimizer: Any) -> Any:
    """As a config file can hold it. What it cannot is marked as living only in Python."""
    if isinstance(rule := read_rule(optimizer), Adam) or isinstance(optimizer, str):
        return describe(optimizer)
    is_named = isinstance(rule.make, str) or callable(rule.make)
    name = describe(rule.make) if is_named else f"{PYTHON_ONLY}{type(rule.make).__name__}"
    if str(name).startswith(("optax.", "torch.optim.")):  # by its public name, since its module may move
        homes = ("optax", "optax.contrib", "torch.optim")
        home = next((x for x in homes if getattr(sys.modules.get(x), rule.make.__name__, None) is rule.make), None)
        name = f"{home}:{rule.make.__name__}" if home else name
    return {"name": name, **describe_arguments(rule.arguments)} if rule.arguments else name


@dataclass(frozen=True)
class WeightGroup:
    """A parameter group: weights with training settings of their own. A weight belongs to the first group that
    matches."""

    prefixes: str | Sequence[str]
    """The prefixes of the names of the group's weights, such as `actor/`. A `*` matches any text."""
    optimizer: Any = None
    """The group's optimizer. The default is the algorithm's."""
    learning_rate: str | float | None = None
    """The group's learning rate: a number, or the name of a scheduled setting. By default the weights keep their usual
    rate."""
    weight_decay: float | None = None
    """Decoupled weight decay, as in AdamW, with any optimizer. It replaces that of the built-in `adamw`."""
    every: int = 1
    """The group is updated once in this many gradient steps."""
    loss: Callable[..., Any] | None = None
    """A loss, written like the learner's, that trains only this group. It is computed only when the group is
    updated."""

    def __post_init__(self) -> None:
        whole_number(self.every, "a group's every", 1)
        rate = 0 if isinstance(self.learning_rate, str | None) else self.learning_rate
        if not all(isinstance(x, int | float) and 0 <= x < math.inf for x in (rate, self.weight_decay or 0)):
            raise InputError(f"a group's learning_rate and weight_decay are finite and not negative, unlike in {self}")


@dataclass(frozen=True)
class Move:
    """How the optimizer moves some of the weights."""

    names: tuple[str, ...]
    rule: Adam | LibraryRule
    rate: str | float | None = RATE
    """None if the rule has its own."""
    weight_decay: float = 0.0
    every: int = 1

    def rate_in(self, settings: Mapping[str, Any]) -> Any:
        if isinstance(self.rate, str) and self.rate not in settings:
            raise InputError(f"the settings have no {self.rate}; declare it as `{self.rate}: swath.Scheduled`")
        return settings[self.rate] if isinstance(self.rate, str) else self.rate
