"""The gravity, masses, friction and damping of Gymnasium's MuJoCo envs."""

import math
import weakref
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from swath.envs.setters.routes import NOT_NEGATIVE, NUMBER, POSITIVE, Route, Rule, Values

# The arrays that hold each quantity. An older MuJoCo lacks some of them.
_QUANTITIES = {
    "mass_scale": ("body_mass", "body_inertia"),
    "friction_scale": ("geom_friction", "pair_friction", "flex_friction", "dof_frictionloss", "tendon_frictionloss"),
    "damping_scale": (
        *(f"{owner}_damping{terms}" for owner in ("dof", "tendon", "actuator") for terms in ("", "poly")),
        *("flex_damping", "flex_edgedamping"),
    ),
}


def mujoco_route(env: Any, is_planar: bool) -> Route:
    """`is_planar` says that the env moves in the x-y plane, where vertical gravity does nothing."""
    if env not in _MODELS:
        _MODELS[env] = ScaledModel(env.model, is_planar)
    model = _MODELS[env]
    apply = partial(model.apply, env.data)
    return Route(tuple(model.rules), apply, model.refused, rules=model.rules, defaults=model.defaults)


class ScaledModel:
    """Scales a MuJoCo model from its original values, which no reset restores.

    `mass_scale` (with inertia), `damping_scale` and `friction_scale` act on the whole model, and
    `torso_mass_scale` and the like on one body. `gravity` is a strength in m/s², of either sign; the direction
    stays the model's own.
    """

    def __init__(self, model: Any, is_planar: bool) -> None:
        self.model = model
        self.original = {
            quantity: {name: getattr(model, name).copy() for name in names if hasattr(model, name)}
            for quantity, names in _QUANTITIES.items()
        }
        self.gravity, self.overriding_friction = model.opt.gravity.copy(), model.opt.o_friction.copy()
        self.strength = math.hypot(*self.gravity)
        self.down = self.gravity / self.strength if self.strength else np.array([0, 0, -1])
        self.bodies = [model.body(index).name for index in range(model.nbody)]
        drives_joint = model.actuator_trntype <= 1  # mjTRN_JOINT and mjTRN_JOINTINPARENT
        driven = np.append(model.jnt_bodyid, 0)[np.where(drives_joint, model.actuator_trnid[:, 0], -1)]
        self.owners = {"body": np.arange(model.nbody), "dof": model.dof_bodyid, "actuator": driven}
        """By an array's prefix: the body of each row. All other rows are the world's, which is body 0."""
        self.values: dict[str, Any] = {}
        self.rules: dict[str, Rule] = {}
        self.refused: dict[str, str] = {}

        collides = model.geom_contype[:, None] & model.geom_conaffinity
        can_touch = collides[model.geom_bodyid[:, None] != model.geom_bodyid].any()
        has_friction = model.npair or model.nflex or (can_touch and model.geom_condim.max() > 1)
        has_friction = has_friction or model.dof_frictionloss.any() or model.tendon_frictionloss.any()
        damped = {
            int(body)
            for name, array in self.original["damping_scale"].items()
            for body in self.owners_of(name)[array.nonzero()[0]]
        }
        is_flat = is_planar and not self.gravity[:2].any()
        self.offer("gravity", NUMBER, not is_flat, "it moves in a level plane")
        self.offer("gravity_scale", NUMBER, self.strength and not is_flat, "gravity does not move it")
        self.offer("mass_scale", POSITIVE, True, "")
        self.offer("friction_scale", NOT_NEGATIVE, has_friction, "none of its contacts or joints has friction")
        self.offer("damping_scale", NOT_NEGATIVE, damped, "its joints have no damping")
        for index, body in enumerate(self.bodies):
            # A goal or a target only marks a place.
            if body not in ("", "world", "goal", "target"):
                moves = model.body_mass[index] and model.body_weldid[index]
                self.offer(f"{body}_mass_scale", POSITIVE, moves, "that body is fixed or has no mass")
                self.offer(f"{body}_damping_scale", NOT_NEGATIVE, index in damped, "its joints have no damping")
                self.refused[f"{body}_friction_scale"] = (
                    "a contact takes the greater friction of its two sides; set friction_scale"
                )
        self.defaults = {name: round(self.strength, 9) if name == "gravity" else 1.0 for name in self.rules}

    def offer(self, name: str, rule: Rule, has_effect: object, why_not: str) -> None:
        if has_effect:
            self.rules[name] = rule
        else:
            self.refused[name] = why_not

    def owners_of(self, array: str) -> Any:
        return self.owners.get(array.partition("_")[0], np.zeros(len(getattr(self.model, array)), int))

    def apply(self, data: Any, values: Values) -> None:
        """Quantities that `values` do not name are left alone, since the env may set them itself."""
        import mujoco

        for name, value in values.items():
            self.rules[name].check(name, value)
        self.values.update(values)
        model, known = self.model, self.values
        if "gravity" in values or "gravity_scale" in values:
            gravity, strength = self.gravity, abs(known.get("gravity", self.strength))
            if not math.isclose(strength, self.strength):
                gravity = strength * self.down
            model.opt.gravity[:] = gravity * known.get("gravity_scale", 1)
        if "friction_scale" in values:
            model.opt.o_friction[:] = self.overriding_friction * known["friction_scale"]
        for name, array in self.scaled(values, known, np).items():
            getattr(model, name)[:] = array
        if any(name.endswith("mass_scale") for name in values):
            mujoco.mj_setConst(model, data)

    def scaled(self, changed: Collection[str], values: Values, xp: Any) -> dict[str, Any]:
        """The model's arrays that depend on the parameters `changed`, in the array namespace `xp`."""
        scaled: dict[str, Any] = {}
        for quantity, arrays in self.original.items():
            if any(name.endswith(quantity) for name in changed):
                factors = values.get(quantity, 1) * xp.asarray(
                    [values.get(f"{b}_{quantity}", 1.0) for b in self.bodies]
                )
                scaled |= {name: (original.T * factors[self.owners_of(name)]).T for name, original in arrays.items()}
        return scaled


# Kept for as long as the env lives, so that binding it again still scales from the first values.
_MODELS: weakref.WeakKeyDictionary[Any, ScaledModel] = weakref.WeakKeyDictionary()
