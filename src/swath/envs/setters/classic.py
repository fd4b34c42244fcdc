"""The physical parameters of Gymnasium's own envs, and the quantities that follow from them.

Observation and action spaces keep the bounds that the env was built with.
"""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from swath.envs.setters.mujoco_physics import mujoco_route
from swath.envs.setters.routes import NEGATIVE, NOT_NEGATIVE, NUMBER, POSITIVE, Route, Rule, Values, one_of


@dataclass(frozen=True)
class _Classic:
    """An env whose physics is in its attributes.

    `derive` brings the rest up to date after a change. It gets the new values, and those that the env began with.
    """

    attributes: Mapping[str, Rule]
    options: tuple[str, ...] = ()
    derive: Callable[[Any, Values, Any], None] | None = None
    refused: Mapping[str, str] = field(default_factory=dict)

    def apply(self, env: Any, first: Values, values: Values) -> None:
        for name, value in values.items():
            self.attributes[name].check(name, value)
            setattr(env, name, value)
        if self.derive:
            self.derive(env, values, first)


def _cart_pole(env: Any, values: Values, first: Any) -> None:
    if values.keys() & {"masspole", "masscart"}:
        env.total_mass = env.masspole + env.masscart
    if values.keys() & {"masspole", "length"}:
        env.polemass_length = env.masspole * env.length


def _pendulum(env: Any, values: Values, first: Any) -> None:
    if "max_torque" in values and env.max_torque > (limit := env.action_space.high[0]):
        warnings.warn(f"max_torque above {limit} adds nothing, as the action space ends there", stacklevel=1)


def _acrobot(env: Any, values: Values, first: Any) -> None:
    if "LINK_LENGTH_1" in values and "LINK_COM_POS_1" not in values:
        env.LINK_COM_POS_1 = first["LINK_COM_POS_1"] * (env.LINK_LENGTH_1 / first["LINK_LENGTH_1"])


def _lunar_lander(env: Any, values: Values, first: Any) -> None:
    powers = [values[name] for name in ("wind_power", "turbulence_power") if name in values]
    if powers and "enable_wind" not in values:
        env.enable_wind = first["enable_wind"] or any(powers)


_FIXED = "Gymnasium has it as a fixed number in the dynamics"
_CART_POLE = _Classic(
    dict.fromkeys(["masscart", "length", "tau", "x_threshold", "theta_threshold_radians"], POSITIVE)
    | {"masspole": NOT_NEGATIVE, "gravity": NUMBER, "force_mag": NUMBER}
    | {"kinematics_integrator": one_of("euler", "semi-implicit", "semi-implicit euler")},
    ("low", "high"),
    _cart_pole,
    {
        "total_mass": "it follows from masscart and masspole; set those",
        "polemass_length": "it follows from masspole and length; set those",
    },
)
_CAR = {"max_speed": POSITIVE} | dict.fromkeys(
    ["min_position", "max_position", "goal_position", "goal_velocity"], NUMBER
)
# By class name, so that no env's module is imported, and subclasses are found through their parents.
_CLASSICS = {
    "CartPoleEnv": _CART_POLE,
    "PendulumEnv": _Classic(
        {"g": NUMBER, "max_torque": NOT_NEGATIVE} | dict.fromkeys(["m", "l", "dt", "max_speed"], POSITIVE),
        ("x_init", "y_init"),
        _pendulum,
        {"gravity": "it calls that g", "mass": "it calls that m", "length": "it calls that l"},
    ),
    "AcrobotEnv": _Classic(
        dict.fromkeys(["LINK_LENGTH_1", "LINK_MASS_1", "LINK_MASS_2", "LINK_MOI"], POSITIVE)
        | dict.fromkeys(["LINK_COM_POS_1", "LINK_COM_POS_2", "torque_noise_max"], NOT_NEGATIVE)
        | dict.fromkeys(["MAX_VEL_1", "MAX_VEL_2", "dt"], POSITIVE)
        | {"book_or_nips": one_of("book", "nips")},
        ("low", "high"),
        _acrobot,
        {"LINK_LENGTH_2": "it only changes the picture; set LINK_COM_POS_2", "gravity": _FIXED},
    ),
    "MountainCarEnv": _Classic({"force": NUMBER, "gravity": NUMBER} | _CAR, ("low", "high")),
    "Continuous_MountainCarEnv": _Classic(
        {"power": NUMBER} | _CAR, ("low", "high"), refused={"gravity": _FIXED, "force": "it calls that power"}
    ),
    "LunarLander": _Classic(
        {"gravity": NEGATIVE, "enable_wind": one_of(True, False)}
        | dict.fromkeys(["wind_power", "turbulence_power"], NUMBER),
        derive=_lunar_lander,
        refused=dict.fromkeys(["MAIN_ENGINE_POWER", "SIDE_ENGINE_POWER"], _FIXED),
    ),
    "BipedalWalker": _Classic({"hardcore": one_of(True, False)}),
}


def gymnasium_rules(class_name: str) -> Mapping[str, Rule]:
    """Those of one of Gymnasium's classes, for a port of it that has the same names."""
    return _CLASSICS[class_name].attributes if class_name in _CLASSICS else {}


def physics_of(env: Any) -> list[Route]:
    """The routes into one of Gymnasium's envs or a subclass of it; none for any other object."""
    parents = [cls.__name__ for cls in type(env).__mro__ if cls.__module__.startswith("gymnasium.envs.")]
    if "MujocoEnv" in parents:
        return [mujoco_route(env, is_planar=parents[0] in ("ReacherEnv", "SwimmerEnv"))]
    for parent in parents:
        if classic := _CLASSICS.get(parent):
            rules = classic.attributes
            first = getattr(env, "_first_parameters", None) or {name: getattr(env, name, None) for name in rules}
            env._first_parameters = first  # since it may be bound again, after its values have changed
            calm = {} if first.get("enable_wind", True) else {"wind_power": 0.0, "turbulence_power": 0.0}
            apply = partial(classic.apply, env, first)
            return [
                Route(tuple(rules), apply, classic.refused, rules=rules, defaults=calm),
                Route(classic.options, None),
            ]
    return []
