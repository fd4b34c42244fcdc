"""What a connector is."""

from collections.abc import Callable
from typing import Any, Literal, TypeVar, get_args

from swath.errors import InputError, suggest

Place = Literal["env_to_model", "model_to_env", "learner", "replay"]
Function = TypeVar("Function", bound=Callable[..., Any])
MAX_LOOKBACK = 10_000


def connector(
    *, lookback: int = 0, place: Place = "env_to_model", on_episodes: bool = False, pure: bool = False
) -> Callable[[Function], Function]:
    """A decorator that declares how a function is used as a connector. A class sets attributes of the same names.

    | place | it takes | it gives |
    |---|---|---|
    | `env_to_model` | observations `(B, ...)`; with lookback, a `Recent` | inputs `(B, ...)` |
    | `env_to_model`, `on_episodes` | an `Episode` with that lookback | the input for its last observation |
    | `model_to_env` | actions `(B, ...)` | actions |
    | `learner` | an `EpisodeBatch`; or, `on_episodes`, an `Episode` | the same |
    | `replay` | `Windows`, each time that they are drawn | the same |

    A class may also have `setup(observation_space, action_space)`. A `model_to_env` connector is compiled with a
    `JaxEnv` only if it is `pure`: it keeps no state, and draws no random numbers.
    """

    def declare(function: Function) -> Function:
        vars(function).update(lookback=lookback, place=place, on_episodes=on_episodes, pure=pure)
        check_connector(function)
        return function

    return declare


def place_of(part: Any) -> Place:
    return getattr(part, "place", "env_to_model")


def is_for_learner(part: Any) -> bool:
    """Whether it leaves acting alone, and so is no part of a policy."""
    return place_of(part) in ("learner", "replay")


def lookback_of(part: Any) -> int:
    return getattr(part, "lookback", 0)


def on_episodes(part: Any) -> bool:
    return getattr(part, "on_episodes", False)


def is_own(part: Any) -> bool:
    """Whether the user wrote it."""
    return not getattr(part, "__module__", "").startswith("swath.")


def name_of(part: Any) -> str:
    return str(getattr(part, "__name__", type(part).__name__))


def check_connector(part: Any) -> None:
    name, place, lookback = name_of(part), place_of(part), lookback_of(part)
    if not callable(part):
        raise InputError(f"a connector is a name, a function or a callable object, not {part!r}")
    if place not in get_args(Place):
        raise InputError(f"the connector {name} has the unknown place {place}; {suggest(place, get_args(Place))}")
    if not isinstance(lookback, int) or not 0 <= lookback <= MAX_LOOKBACK:
        raise InputError(f"the connector {name} needs a whole lookback from 0 to {MAX_LOOKBACK:,}, not {lookback!r}")
    if place in ("model_to_env", "replay") and (lookback or on_episodes(part)):
        seen = "windows" if place == "replay" else "actions"
        raise InputError(f"the connector {name} is {place}, so it sees {seen} alone: no lookback or episodes")
