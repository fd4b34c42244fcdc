"""Ceilings: the envs alone, on random actions drawn beforehand, with nothing stored."""

import importlib
import multiprocessing
from dataclasses import replace
from itertools import repeat

import gymnasium
import numpy as np

_work = None


def sample(meter, env, envs, fragment, vector=False, checked=True):
    """`checked` keeps the two checking wrappers of `gymnasium.make`. Swath keeps them on one env of each worker."""
    meter.repeat(_vector(env, envs, fragment) if vector else _separate(env, envs, fragment, checked))


def sample_in_processes(meter, env, envs, fragment, workers):
    """Like a synchronous sampler's, each process waits for the others after every fragment."""
    with multiprocessing.get_context("fork").Pool(workers, _start, (env, envs // workers, fragment)) as pool:
        meter.repeat(lambda: sum(pool.map(_step, repeat(None, workers), chunksize=1)))


def sample_game(meter, env, envs, fragment):
    games = [importlib.import_module(env).parallel_env() for _ in range(envs)]
    for seed, game in enumerate(games):
        game.reset(seed=seed)
    agents = games[0].possible_agents
    actions = [{agent: games[0].action_space(agent).sample() for agent in agents} for _ in range(fragment)]

    def work():
        for each in actions:
            for game in games:
                game.step(each)
                if not game.agents:
                    game.reset()
        return envs * fragment

    meter.repeat(work)


def _start(*settings):
    global _work
    _work = _separate(*settings)


def _step(_):
    return _work()


def _separate(name, count, fragment, checked=True):
    spec = replace(gymnasium.spec(name), order_enforce=checked, disable_env_checker=not checked)
    envs = [gymnasium.make(spec) for _ in range(count)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
        env.action_space.seed(seed)
    actions = [[env.action_space.sample() for env in envs] for _ in range(fragment)]

    def work():
        for row in actions:
            for env, action in zip(envs, row, strict=True):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
        return count * fragment

    return work


def _vector(name, count, fragment):
    envs = gymnasium.make_vec(name, count, "vector_entry_point")
    envs.reset(seed=0)
    envs.action_space.seed(0)
    actions = [envs.action_space.sample() for _ in range(fragment)]

    def work():
        resets = 0
        for row in actions:
            _, _, terminated, truncated, _ = envs.step(row)
            resets += np.count_nonzero(terminated | truncated)
        return count * fragment - int(resets)  # each ending costs a step that only resets

    return work
