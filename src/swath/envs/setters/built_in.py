"""The parameters that any env has, because Swath applies them. An env's own of the same name comes first."""

from swath.envs.setters.routes import NOT_NEGATIVE, Route, Rule

OBSERVATION_NOISE, ACTION_NOISE = "observation_noise", "action_noise"
OBSERVATION_DELAY, ACTION_DELAY = "observation_delay", "action_delay"
RESET_SEED = "reset_seed"
DISTURBANCES = {OBSERVATION_NOISE: 0.0, ACTION_NOISE: 0.0, OBSERVATION_DELAY: 0, ACTION_DELAY: 0}
"""With their defaults."""
MAX_DELAY, SEEDS = 1000, 2**31


def _whole(most: int, what: str) -> Rule:
    words = f"{what} from 0 to {most:,}, as from {{integers: [0, 3]}}"
    return Rule(words, lambda value: NOT_NEGATIVE.holds(value) and value <= most and value == int(value), is_whole=True)


_DELAY = _whole(MAX_DELAY, "a whole number of steps")
_RULES = {OBSERVATION_NOISE: NOT_NEGATIVE, ACTION_NOISE: NOT_NEGATIVE, OBSERVATION_DELAY: _DELAY, ACTION_DELAY: _DELAY}
_RULES[RESET_SEED] = _whole(SEEDS - 1, "a whole number")
BUILT_IN = Route((), lambda values: None, unlisted=tuple(_RULES), rules=_RULES, defaults=DISTURBANCES)
