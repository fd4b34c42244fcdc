"""`gymnax/CartPole-v1`: gymnax's envs, without their own resetting."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from swath.envs.functional.protocol import AdaptedEnv
from swath.envs.setters.classic import gymnasium_rules
from swath.errors import InputError, require
from swath.nested import Array

gymnax = require("gymnax", extra="gymnax")

_LIMIT = "max_steps_in_episode"
_DERIVED: dict[str, dict[str, Callable[[dict[str, Any]], Any]]] = {
    "CartPole": {
        "total_mass": lambda p: p["masscart"] + p["masspole"],
        "polemass_length": lambda p: p["masspole"] * p["length"],
    }
}
"""By class: what gymnax stores beside the parameters that it follows from."""


def names() -> list[str]:
    return list(gymnax.registered_envs)


def source(name: str) -> Callable[..., AdaptedEnv]:
    return partial(Env, name)


class Env(AdaptedEnv):
    """An argument that names one of the env's `params` sets its default. The others go to `gymnax.make`."""

    def __init__(self, name: str, /, **kwargs: Any) -> None:
        fields = {each.name for each in dataclasses.fields(gymnax.make(name)[1])} if kwargs else set()
        self._env, params = gymnax.make(name, **{key: x for key, x in kwargs.items() if key not in fields})
        self._kind, self._first = type(self._env).__name__, params
        for key in kwargs.keys() & _DERIVED.get(self._kind, {}).keys():
            raise InputError(f"{key} follows from the masses and the length; set those")
        self._params = params = params.replace(**{key: x for key, x in kwargs.items() if key in fields})
        as_gymnasium = gymnax.environments.spaces.gymnax_space_to_gym_space
        self.observation_space = as_gymnasium(self._env.observation_space(params))
        self.action_space = as_gymnasium(self._env.action_space(params))
        self.max_episode_length = getattr(params, _LIMIT)

        refused = dict.fromkeys(_DERIVED.get(self._kind, ()), "it follows from the masses and the length; set those")
        refused[_LIMIT] = "set it under env.kwargs"
        self.parameters = {key: x for key, x in vars(params).items() if key not in refused}
        refused |= dict.fromkeys(self._unread(), "nothing in the env reads it")
        self.parameters, self.refused = {key: x for key, x in self.parameters.items() if key not in refused}, refused
        self.parameter_rules = {
            key: x for key in self.parameters if (x := gymnasium_rules(f"{self._kind}Env").get(key))
        }

    def reset(self, key: Array, parameters: dict[str, Any]) -> tuple[Any, Array]:
        observation, state = self._env.reset_env(key, self._with(parameters))
        return state, observation

    def step(self, key: Array, state: Any, action: Array, parameters: dict[str, Any]) -> tuple[Any, ...]:
        observation, state, reward, terminated, _ = self._env.step_env(key, state, action, self._with(parameters))
        return state, observation, reward, terminated

    def _with(self, parameters: dict[str, Any]) -> Any:
        derived = {name: rule(parameters) for name, rule in _DERIVED.get(self._kind, {}).items()}
        if self._kind == "Acrobot":  # as in Gymnasium's, the centre of mass moves with the link, unless it is set
            share = self._first.link_com_pos_1 / self._first.link_length_1
            if parameters["link_com_pos_1"] is self._first.link_com_pos_1:
                derived["link_com_pos_1"] = share * parameters["link_length_1"]
        return self._params.replace(**parameters | derived)

    def _unread(self) -> list[str]:
        """The floats that no result depends on. Varying one would be recorded, and do nothing."""
        floats = {name: x for name, x in sorted(self.parameters.items()) if isinstance(x, float)}

        def play(values: dict[str, Any]) -> Any:
            key, action = jax.random.key(0), np.zeros(self.action_space.shape or (), self.action_space.dtype)
            parameters = {**self.parameters, **values}
            return self.step(key, self.reset(key, parameters)[0], jax.numpy.asarray(action), parameters)

        trace: Any = jax.make_jaxpr(play)
        program = trace(floats).jaxpr
        read = {id(x) for equation in program.eqns for x in equation.invars} | set(map(id, program.outvars))
        return [name for name, variable in zip(floats, program.invars, strict=True) if id(variable) not in read]
