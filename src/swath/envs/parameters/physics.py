"""The physical parameters of Gymnasium's own envs, and the quantities that follow from them.

Observation and action spaces keep the bounds that the env was built with.
"""

import math
import warnings
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from swath.envs.parameters.distributions import Value
from swath.errors import InputError

Values = Mapping[str, Value]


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
    rules: Mapping[str, "_Rule"] = field(default_factory=dict)
    defaults: Values = field(default_factory=dict)


@dataclass(frozen=True)
class _Rule:
    """What a value must be for the simulation to make sense."""

    words: str
    holds: Callable[[Any], bool]

    def check(self, name: str, value: Value) -> None:
        if not self.holds(value):
            raise InputError(f"the environment parameter {name} must be {self.words}, but is {value!r}")


NUMBER = _Rule("a number", lambda value: not isinstance(value, str) and math.isfinite(value))
_POSITIVE = _Rule("above 0", lambda value: not isinstance(value, str) and 0 < value < math.inf)
_NEGATIVE = _Rule("below 0", lambda value: NUMBER.holds(value) and value < 0)
_NOT_NEGATIVE = _Rule("0 or more", lambda value: NUMBER.holds(value) and value >= 0)


def _one_of(*choices: Value) -> _Rule:
    return _Rule(" or ".join(map(str, choices)), choices.__contains__)


@dataclass(frozen=True)
class _Classic:
    """An env whose physics is in its attributes. `derive` brings the rest up to date after a change."""

    attributes: Mapping[str, _Rule]
    options: tuple[str, ...] = ()
    derive: Callable[[Any, Values], None] | None = None
    refused: Mapping[str, str] = field(default_factory=dict)

    def apply(self, env: Any, values: Values) -> None:
        for name, value in values.items():
            self.attributes[name].check(name, value)
            setattr(env, name, value)
        if self.derive:
            self.derive(env, values)


def _cart_pole(env: Any, values: Values) -> None:
    env.total_mass = env.masspole + env.masscart
    env.polemass_length = env.masspole * env.length


def _pendulum(env: Any, values: Values) -> None:
    if "max_torque" in values and env.max_torque > (limit := env.action_space.high[0]):
        warnings.warn(f"max_torque above {limit} adds nothing, as the action space ends there", stacklevel=1)


def _acrobot(env: Any, values: Values) -> None:
    if "LINK_LENGTH_1" in values and "LINK_COM_POS_1" not in values:
        env.LINK_COM_POS_1 = env.LINK_LENGTH_1 / 2


def _lunar_lander(env: Any, values: Values) -> None:
    if "enable_wind" not in values and ("wind_power" in values or "turbulence_power" in values):
        env.enable_wind = True


_FIXED = "Gymnasium has it as a fixed number in the dynamics"
_CART_POLE = _Classic(
    dict.fromkeys(["masscart", "length", "tau", "x_threshold", "theta_threshold_radians"], _POSITIVE)
    | {"masspole": _NOT_NEGATIVE, "gravity": NUMBER, "force_mag": NUMBER}
    | {"kinematics_integrator": _one_of("euler", "semi-implicit", "semi-implicit euler")},
    ("low", "high"),
    _cart_pole,
    {
        "total_mass": "it follows from masscart and masspole; set those",
        "polemass_length": "it follows from masspole and length; set those",
    },
)
_CAR = {"max_speed": _POSITIVE} | dict.fromkeys(
    ["min_position", "max_position", "goal_position", "goal_velocity"], NUMBER
)
# By class name, so that no env's module is imported, and subclasses are found through their parents.
_CLASSICS = {
    "CartPoleEnv": _CART_POLE,
    "CartPoleVectorEnv": _CART_POLE,
    "PendulumEnv": _Classic(
        {"g": NUMBER, "max_torque": _NOT_NEGATIVE} | dict.fromkeys(["m", "l", "dt", "max_speed"], _POSITIVE),
        ("x_init", "y_init"),
        _pendulum,
        {"gravity": "it calls that g", "mass": "it calls that m", "length": "it calls that l"},
    ),
    "AcrobotEnv": _Classic(
        dict.fromkeys(["LINK_LENGTH_1", "LINK_MASS_1", "LINK_MASS_2", "LINK_MOI"], _POSITIVE)
        | dict.fromkeys(["LINK_COM_POS_1", "LINK_COM_POS_2", "torque_noise_max"], _NOT_NEGATIVE)
        | dict.fromkeys(["MAX_VEL_1", "MAX_VEL_2", "dt"], _POSITIVE)
        | {"book_or_nips": _one_of("book", "nips")},
        ("low", "high"),
        _acrobot,
        {"LINK_LENGTH_2": "it only changes the picture; set LINK_COM_POS_2", "gravity": _FIXED},
    ),
    "MountainCarEnv": _Classic({"force": NUMBER, "gravity": NUMBER} | _CAR, ("low", "high")),
    "Continuous_MountainCarEnv": _Classic(
        {"power": NUMBER} | _CAR, ("low", "high"), refused={"gravity": _FIXED, "force": "it calls that power"}
    ),
    "LunarLander": _Classic(
        {"gravity": _NEGATIVE, "enable_wind": _one_of(True, False)}
        | dict.fromkeys(["wind_power", "turbulence_power"], NUMBER),
        derive=_lunar_lander,
        refused=dict.fromkeys(["MAIN_ENGINE_POWER", "SIDE_ENGINE_POWER"], _FIXED),
    ),
    "BipedalWalker": _Classic({"hardcore": _one_of(True, False)}),
}


def physics_of(env: Any) -> list[Route]:
    """The routes into one of Gymnasium's envs or a subclass of it; none for any other object."""
    parents = [cls.__name__ for cls in type(env).__mro__ if cls.__module__.startswith("gymnasium.envs.")]
    if "MujocoEnv" in parents:
        if env not in _MODELS:
            _MODELS[env] = _Mujoco(env.model, env.data, is_flat=parents[0] in ("ReacherEnv", "SwimmerEnv"))
        model = _MODELS[env]
        defaults = dict.fromkeys(model.rules, 1.0) | {"gravity": float(-model.gravity[2])}
        return [Route(tuple(model.rules), model.apply, model.refused, rules=model.rules, defaults=defaults)]
    for parent in parents:
        if classic := _CLASSICS.get(parent):
            rules = classic.attributes
            calm = {} if getattr(env, "enable_wind", True) else {"wind_power": 0.0, "turbulence_power": 0.0}
            attributes = Route(tuple(rules), partial(classic.apply, env), classic.refused, rules=rules, defaults=calm)
            return [attributes, Route(classic.options, None)]
    return []


class _Mujoco:
    """Scales a MuJoCo model from its original values, which no reset restores.

    `mass_scale` (with inertia), `damping_scale` and `friction_scale` act on the whole model, and
    `torso_mass_scale` and the like on one body. `gravity` is in m/s², and pulls down with either sign.
    """

    ARRAYS = ("body_mass", "body_inertia", "dof_damping", "tendon_damping", "geom_friction", "pair_friction")

    def __init__(self, model: Any, data: Any, is_flat: bool) -> None:
        self.model, self.data = model, data
        self.original = {name: getattr(model, name).copy() for name in self.ARRAYS}
        self.gravity = model.opt.gravity.copy()
        self.bodies = [model.body(index).name for index in range(model.nbody)]
        self.values: dict[str, Any] = {}
        self.rules: dict[str, _Rule] = {}
        self.refused: dict[str, str] = {}

        collides = model.geom_contype[:, None] & model.geom_conaffinity
        can_touch = collides[model.geom_bodyid[:, None] != model.geom_bodyid].any()
        has_friction = model.npair or (can_touch and model.geom_condim.max() > 1)
        self.offer("gravity", NUMBER, not is_flat, "it moves in a level plane")
        self.offer("gravity_scale", NUMBER, self.gravity.any() and not is_flat, "gravity does not move it")
        self.offer("mass_scale", _POSITIVE, True, "")
        self.offer("friction_scale", _NOT_NEGATIVE, has_friction, "none of its contacts has friction")
        self.offer("damping_scale", _NOT_NEGATIVE, model.dof_damping.any(), "its joints have no damping")
        for index, body in enumerate(self.bodies):
            # A goal or a target only marks a place.
            if body not in ("", "world", "goal", "target"):
                moves = model.body_mass[index] and model.body_weldid[index]
                damped = model.dof_damping[model.dof_bodyid == index].any()
                self.offer(f"{body}_mass_scale", _POSITIVE, moves, "that body is fixed or has no mass")
                self.offer(f"{body}_damping_scale", _NOT_NEGATIVE, damped, "its joints have no damping")
                self.refused[f"{body}_friction_scale"] = (
                    "a contact takes the greater friction of its two sides; set friction_scale"
                )

    def offer(self, name: str, rule: _Rule, has_effect: object, why_not: str) -> None:
        if has_effect:
            self.rules[name] = rule
        else:
            self.refused[name] = why_not

    def per_body(self, name: str) -> Any:
        return self.values.get(name, 1) * np.array([self.values.get(f"{b}_{name}", 1.0) for b in self.bodies])

    def apply(self, values: Values) -> None:
        import mujoco

        for name, value in values.items():
            self.rules[name].check(name, value)
        self.values.update(values)
        model, known = self.model, self.values
        gravity = np.array([0, 0, -abs(known["gravity"])]) if "gravity" in known else self.gravity
        model.opt.gravity[:] = gravity * known.get("gravity_scale", 1)
        mass = self.per_body("mass_scale")
        factors = {
            "body_mass": mass,
            "body_inertia": mass[:, None],
            "dof_damping": self.per_body("damping_scale")[model.dof_bodyid],
            "tendon_damping": known.get("damping_scale", 1),
            "geom_friction": known.get("friction_scale", 1),
            "pair_friction": known.get("friction_scale", 1),
        }
        for name, factor in factors.items():
            getattr(model, name)[:] = self.original[name] * factor
        if any(name.endswith("mass_scale") for name in values):
            mujoco.mj_setConst(model, self.data)


# Kept for as long as the env lives, so that binding it again still scales from the first values.
_MODELS: weakref.WeakKeyDictionary[Any, _Mujoco] = weakref.WeakKeyDictionary()
