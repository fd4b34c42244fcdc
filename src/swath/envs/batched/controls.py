"""How a vector env takes environment parameters, and gives and takes its state."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper

from swath.envs.setters.built_in import DISTURBANCES, RESET_SEED
from swath.envs.setters.classic import gymnasium_rules
from swath.envs.setters.routes import Route
from swath.nested import Array

_CURE = "give this vector env a method set_parameters(values, envs), or use Gymnasium's separate envs of the task"
_REFUSED = {
    RESET_SEED: "a vector env takes one seed for all its copies; use separate envs, or level_replay's seeds: false"
}


class Controls:
    """`stateful` has `get_state` and `set_state`, and is None if the env's state cannot be read."""

    def __init__(self, env: Any, name: str) -> None:
        self.swath_name, core = name, env.unwrapped
        is_stock = type(core).__module__ == "gymnasium.envs.classic_control.cartpole"
        layers = [*_layers(env), *([_CartPoles(core)] if is_stock else [])]
        self._taker = next((each for each in layers if hasattr(type(each), "set_parameters")), None)
        outermost = layers[-1] if env is core else env
        self.stateful = outermost if hasattr(outermost, "get_state") and hasattr(outermost, "set_state") else None

    @property
    def parameter_route(self) -> Route:
        names = getattr(self._taker, "parameter_names", None) if self._taker else ()
        own = {key: getattr(self._taker, key) for key in ("rules", "defaults") if isinstance(self._taker, _CartPoles)}
        return Route(None if names is None else tuple(names), None, _REFUSED, cure=_CURE, **own)

    def set_parameters(self, values: dict[str, Array], envs: Array) -> None:
        names = getattr(self._taker, "parameter_names", ())
        if own := {name: x for name, x in values.items() if name not in DISTURBANCES or name in names}:
            self._taker.set_parameters(own, envs)  # type: ignore[union-attr]


class _CartPoles:
    """Gymnasium's vector CartPole, whose arithmetic works as well with an array for each constant."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.rules = {name: x for name, x in gymnasium_rules("CartPoleEnv").items() if name != "kinematics_integrator"}
        self.parameter_names, self.defaults = list(self.rules), {name: getattr(env, name) for name in self.rules}

    def set_parameters(self, values: dict[str, Array], envs: Array) -> None:
        env = self._env
        for name, own in values.items():
            setattr(env, name, np.full(env.num_envs, getattr(env, name), float))
            getattr(env, name)[envs] = own
        env.total_mass, env.polemass_length = env.masspole + env.masscart, env.masspole * env.length

    def get_state(self) -> dict[str, Array]:
        return {name: getattr(self._env, name) for name in ("state", "steps", "prev_done")}

    def set_state(self, state: dict[str, Array]) -> None:
        vars(self._env).update(state)


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, VectorWrapper):
        yield from _layers(env.env)
