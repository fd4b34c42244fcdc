"""`playground/CartpoleBalance`: MuJoCo Playground's tasks on MJX, without its wrappers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial, reduce
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from swath.envs.functional.protocol import AdaptedEnv
from swath.envs.setters.mujoco_physics import ScaledModel
from swath.errors import require
from swath.nested import Array

with redirect_stdout(sys.stderr):
    registry = require("mujoco_playground", extra="playground").registry
    mjx = require("mujoco.mjx", extra="playground")

_FROM_MASSES = "body_subtreemass", "body_invweight0", "dof_invweight0", "tendon_invweight0"


def names() -> list[str]:
    return list(registry.ALL_ENVS)


def source(name: str) -> Callable[..., AdaptedEnv]:
    return partial(Env, name)


class Env(AdaptedEnv):
    """The arguments override the task's config, by dotted keys. Its parameters are those of Gymnasium's MuJoCo envs."""

    def __init__(self, name: str, /, **overrides: Any) -> None:
        self._env = env = registry.load(name, config_overrides={"impl": "jax"} | overrides)
        self._repeat = env._config.action_repeat
        self.max_episode_length = -(-env._config.episode_length // self._repeat)
        self.action_space = gymnasium.spaces.Box(-1, 1, (env.action_size,))
        first = jax.eval_shape(env.reset, jax.random.key(0)).obs
        boxes = jax.tree.map(lambda x: gymnasium.spaces.Box(-np.inf, np.inf, x.shape), first)
        self.observation_space = gymnasium.spaces.Dict(boxes) if isinstance(boxes, dict) else boxes
        self.metadata = {"render_fps": 1 / (env.dt * self._repeat)}
        self._physics = physics = ScaledModel(env.mj_model, is_planar=False)
        self.parameters, self.parameter_rules, self.refused = physics.defaults, physics.rules, physics.refused
        names = "opt.gravity", *_FROM_MASSES, *(name for each in self._physics.original.values() for name in each)
        arrays = {name: reduce(lambda x, key: getattr(x, key, None), name.split("."), env.mjx_model) for name in names}
        self._originals = {name: x for name, x in arrays.items() if isinstance(x, jax.Array)}

    def reset(self, key: Array, parameters: dict[str, Any]) -> tuple[Any, Any]:
        with self._changed(changes := self._changes(parameters)) as env:
            state = env.reset(key)
        return (state, self._originals | changes), state.obs

    def step(self, key: Array, state: Any, action: Array, parameters: dict[str, Any]) -> tuple[Any, ...]:
        (state, arrays), reward, done = state, jnp.zeros(()), jnp.zeros((), bool)
        with self._changed({name: arrays[name] for name in self._changes(parameters)}) as env:
            for _ in range(self._repeat):
                state = env.step(state, action)
                reward, done = reward + jnp.where(done, 0.0, state.reward), done | (state.done != 0)
        return (state, arrays), state.obs, reward, done, dict(state.metrics)

    def render(self, state: Any) -> Array:
        return self._env.render([state[0]])[0]

    def _changes(self, parameters: dict[str, Any]) -> dict[str, Array]:
        """The arrays of the model that differ from its own. A step reads them from the state."""
        model, physics = self._env.mjx_model, self._physics
        varied: dict[str, Any] = {name: x for name, x in parameters.items() if isinstance(x, jax.Array)}
        scaled = physics.scaled(varied, varied, jnp)
        changes = {name: x for name, x in scaled.items() if name in self._originals}
        if varied.keys() & {"gravity", "gravity_scale"}:
            strength = abs(varied.get("gravity", physics.strength)) * varied.get("gravity_scale", 1)
            changes["opt.gravity"] = strength * jnp.asarray(physics.down)
        if "body_mass" in changes:
            before, after = _following_from_masses(model), _following_from_masses(model.tree_replace(changes))
            changes |= {x: getattr(model, x) * jnp.where(before[x] > 0, after[x] / before[x], 1.0) for x in before}
        return changes

    @contextmanager
    def _changed(self, changes: dict[str, Array]) -> Iterator[Any]:
        original = self._env.mjx_model
        self._env._mjx_model = original.tree_replace(changes)  # as Playground's own randomization does
        try:
            yield self._env
        finally:
            self._env._mjx_model = original


def _following_from_masses(model: Any) -> dict[str, Array]:
    """What `mj_setConst` works out, which MJX lacks, up to constant factors. The weights set how stiff contacts are."""
    data = mjx.make_data(model)
    for stage in (mjx.kinematics, mjx.com_pos, mjx.tendon, mjx.crb):
        data = stage(model, data)
    inverse = jnp.linalg.inv(mjx.full_m(model, data))

    def weights(jacobians: Array) -> Array:
        return jnp.einsum("...ik,ij,...jk->...", jacobians, inverse, jacobians)

    by_body: Any = jax.vmap(lambda point, body: jnp.stack(mjx.jac(model, data, point, body)))
    # The three axes of a ball joint share a weight, and so do each half of a free joint's six.
    groups = 2 * model.dof_jntid + (np.arange(model.nv) - model.jnt_dofadr[model.dof_jntid]) // 3
    subtrees = np.eye(model.nbody)
    for body in range(model.nbody - 1, 0, -1):
        subtrees[model.body_parentid[body]] += subtrees[body]
    return {
        "body_subtreemass": subtrees @ model.body_mass,
        "body_invweight0": weights(by_body(data.xipos, np.arange(model.nbody))),
        "dof_invweight0": (groups[:, None] == groups) @ jnp.diag(inverse),
        "tendon_invweight0": weights(data._impl.ten_J[..., None]),
    }
