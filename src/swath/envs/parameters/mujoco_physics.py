"""The gravity, masses, friction and damping of Gymnasium's MuJoCo envs."""

import weakref
from typing import Any

import numpy as np

from swath.envs.parameters.routes import NOT_NEGATIVE, NUMBER, POSITIVE, Route, Rule, Values


def mujoco_route(env: Any, is_flat: bool) -> Route:
    """`is_flat` says that the env moves in a level plane, where gravity does nothing."""
    if env not in _MODELS:
        _MODELS[env] = _Mujoco(env.model, env.data, is_flat)
    model = _MODELS[env]
    defaults = dict.fromkeys(model.rules, 1.0) | {"gravity": float(-model.gravity[2])}
    return Route(tuple(model.rules), model.apply, model.refused, rules=model.rules, defaults=defaults)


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
        self.rules: dict[str, Rule] = {}
        self.refused: dict[str, str] = {}

        collides = model.geom_contype[:, None] & model.geom_conaffinity
        can_touch = collides[model.geom_bodyid[:, None] != model.geom_bodyid].any()
        has_friction = model.npair or (can_touch and model.geom_condim.max() > 1)
        self.offer("gravity", NUMBER, not is_flat, "it moves in a level plane")
        self.offer("gravity_scale", NUMBER, self.gravity.any() and not is_flat, "gravity does not move it")
        self.offer("mass_scale", POSITIVE, True, "")
        self.offer("friction_scale", NOT_NEGATIVE, has_friction, "none of its contacts has friction")
        self.offer("damping_scale", NOT_NEGATIVE, model.dof_damping.any(), "its joints have no damping")
        for index, body in enumerate(self.bodies):
            # A goal or a target only marks a place.
            if body not in ("", "world", "goal", "target"):
                moves = model.body_mass[index] and model.body_weldid[index]
                damped = model.dof_damping[model.dof_bodyid == index].any()
                self.offer(f"{body}_mass_scale", POSITIVE, moves, "that body is fixed or has no mass")
                self.offer(f"{body}_damping_scale", NOT_NEGATIVE, damped, "its joints have no damping")
                self.refused[f"{body}_friction_scale"] = (
                    "a contact takes the greater friction of its two sides; set friction_scale"
                )

    def offer(self, name: str, rule: Rule, has_effect: object, why_not: str) -> None:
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
