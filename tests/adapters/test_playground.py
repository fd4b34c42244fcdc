import copy

import jax
import mujoco
import numpy as np

import swath
from swath.envs.adapters.playground import Env


def changed(model, mass_scale, gravity):
    model = copy.copy(model)
    model.body_mass *= mass_scale
    model.body_inertia *= np.reshape(mass_scale, (-1, 1))
    model.opt.gravity[2] = -gravity
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def test_cartpole_obeys_mujoco_with_each_episodes_physics_and_starts_anew():
    env = {"id": "playground/CartpoleBalance", "kwargs": {"episode_length": 5}}
    parameters = {"mass_scale": {"uniform": [0.3, 3]}, "gravity": {"uniform": [2, 30]}}
    with swath.Sampler(swath.WorkerFactory(env, 1, 2, 10, parameters=parameters), swath.RandomPolicy()) as sampler:
        episodes = sampler.sample().episodes()
    assert [(len(each), each.is_truncated) for each in episodes] == [(5, True)] * 4
    assert len({each.get_observations(0).tobytes() for each in episodes}) == 4
    original = Env("CartpoleBalance")._env.mj_model
    for episode in episodes:
        data = mujoco.MjData(model := changed(original, **episode.parameters))
        place, cosine, sine, *speeds = episode.get_observations(0)
        data.qpos, data.qvel = [place, np.arctan2(sine, cosine)], speeds
        for data.ctrl in episode.get_actions():
            mujoco.mj_step(model, data)
        np.testing.assert_allclose(episode.get_observations(-1)[3:], data.qvel, atol=2e-4)


def test_what_follows_from_the_masses_is_what_mujoco_works_out():
    env = Env("HopperStand")
    original, scales = env._env.mj_model, np.ones(env._env.mj_model.nbody)
    scales[original.body("thigh").id] = 4
    expected = changed(original, scales, 9.81)
    found = jax.jit(env._changes)({"thigh_mass_scale": 4.0})
    for name in ("body_mass", "body_inertia", "body_subtreemass", "body_invweight0", "dof_invweight0"):
        assert not np.allclose(getattr(original, name), getattr(expected, name))
        np.testing.assert_allclose(found[name], getattr(expected, name), rtol=1e-3, err_msg=name)
