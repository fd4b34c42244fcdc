"""Datasets from hand-written players, and tiny runs on them."""

import gymnasium
import numpy as np

import swath
from swath import nested


def play(env, episodes, choose=None, seed=0):
    """`choose(episode)` sees the episode so far. By default actions are random, and legal."""
    env = gymnasium.make(env) if isinstance(env, str) else env
    env.action_space.seed(seed)
    for number in range(episodes):
        episode = swath.Episode(observation_space=env.observation_space, action_space=env.action_space)
        episode.add_env_reset(*env.reset(seed=seed + number))
        while not episode.is_done:
            mask = getattr(env, "mask", None)
            action = choose(episode) if choose else env.action_space.sample(mask)
            observation, reward, terminated, truncated, info = env.step(action)
            episode.add_env_step(observation, action, reward, info, terminated=terminated, truncated=truncated)
        yield episode


def config(env, dataset, steps, algorithm=None, **more):
    return {
        "env": env,
        "dataset": dataset,
        "preset": "none",
        "framework": "torch",
        "algorithm": {"name": "bc"} | (algorithm or {}),
        "network": {"hidden": [16]},
        "sampling": {"envs_per_worker": 1, "fragment_length": 32},
        "stop": {"steps": steps},
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False},
    } | more


def assert_same(ours, theirs):
    """Nested values with the same fields, shapes and entries."""
    ours, theirs = (dict(nested.named_leaves(each)) for each in (ours, theirs))
    assert ours.keys() == theirs.keys()
    for name, value in ours.items():
        assert np.shape(value) == np.shape(theirs[name]), name
        np.testing.assert_array_equal(value, theirs[name], name)
