"""`Route`: a way into a simulator, and the rules for the values that take it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from swath.errors import InputError

Value = bool | int | float | str
Values = Mapping[str, Value]


@dataclass(frozen=True)
class Rule:
    """What a value must be for the simulation to make sense."""

    words: str
    holds: Callable[[Any], bool]
    is_whole: bool = False

    def check(self, name: str, value: Value) -> None:
        if not self.holds(value):
            raise InputError(f"the environment parameter {name} must be {self.words}, but is {value!r}")


NUMBER = Rule("a number", lambda value: not isinstance(value, str) and math.isfinite(value))
POSITIVE = Rule("above 0", lambda value: not isinstance(value, str) and 0 < value < math.inf)
NEGATIVE = Rule("below 0", lambda value: NUMBER.holds(value) and value < 0)
FLAG = Rule("true or false", lambda value: not (isinstance(value, str) and value.lower() in ("no", "off", "false")))
"""These words are text in YAML 1.2, and Python takes any text for true."""
NOT_NEGATIVE = Rule("0 or more", lambda value: NUMBER.holds(value) and value >= 0)


def one_of(*choices: Value) -> Rule:
    return Rule(" or ".join(map(str, choices)), choices.__contains__)


@dataclass(frozen=True, eq=False)
class Route:
    """A way into a simulator.

    `names` is None if it takes any name, and `apply` is None if the values go in `reset`'s options. It also
    takes the `unlisted` names, without offering them. `refused` tells why a likely name would do nothing.
    `rules` say which values make sense, and `defaults` give those that no attribute shows.
    """

    names: tuple[str, ...] | None
    apply: Callable[[dict[str, Value]], object] | None
    refused: Mapping[str, str] = field(default_factory=dict)
    unlisted: tuple[str, ...] = ()
    rules: Mapping[str, Rule] = field(default_factory=dict)
    defaults: Values = field(default_factory=dict)
    holder: Any = None
    """The object whose plain attributes these are, which its own `reset` could set back."""
    cure: str | None = None
    """For an env that takes no parameters, if the usual advice would be wrong."""
