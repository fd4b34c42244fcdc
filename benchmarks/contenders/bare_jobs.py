"""Ceilings: the envs alone, on random actions drawn beforehand, with nothing stored."""

import importlib
import multiprocessing
from functools import partial
from itertools import pairwise, repeat

import gymnasium
import numpy as np

_work = None


def sample(meter, env, envs, fragment, vector=False):
    if vector:
        meter.repeat(_vector(gymnasium.make_vec(env, envs, "vector_entry_point"), fragment))
    meter.repeat(_separate(env, envs, fragment))


def sample_in_processes(meter, env, envs, fragment, workers):
    """Like a synchronous sampler's, each process waits for the others after every fragment."""
    with multiprocessing.get_context("fork").Pool(workers, _start, (env, envs // workers, fragment)) as pool:
        meter.repeat(lambda: sum(pool.map(_step, repeat(None, workers), chunksize=1)))


def pool(meter, env, envs, fragment):
    import envpool

    meter.repeat(_vector(envpool.make_gymnasium(env.partition("/")[2], num_envs=envs, seed=0), fragment))


def scan(meter, env, envs, fragment):
    """Unlike the others, this has Swath's default policy, and keeps what a one-file PPO keeps of each step."""
    import gymnax
    import jax

    simulator, params = gymnax.make(env.partition("/")[2])
    key = jax.random.key(0)
    observations, states = jax.vmap(simulator.reset, (0, None))(jax.random.split(key, envs), params)
    shapes = pairwise([observations.shape[1], 64, 64, simulator.num_actions])
    weights = [(jax.random.normal(key, shape) * 0.01, jax.numpy.zeros(shape[1])) for shape in shapes]

    def step(weights, carry, _):
        key, observations, states = carry
        key, acting, stepping = jax.random.split(key, 3)
        x = observations
        for weight, bias in weights[:-1]:
            x = jax.numpy.tanh(x @ weight + bias)
        logits = x @ weights[-1][0] + weights[-1][1]
        actions = jax.random.categorical(acting, logits)
        log_probs = jax.numpy.take_along_axis(jax.nn.log_softmax(logits), actions[:, None], axis=1)
        results = jax.vmap(simulator.step, (0, 0, 0, None))(jax.random.split(stepping, envs), states, actions, params)
        return (key, *results[:2]), (observations, actions, log_probs, *results[2:5])

    run = jax.jit(lambda weights, carry: jax.lax.scan(partial(step, weights), carry, length=fragment))
    carry = key, observations, states
    while True:
        carry, _ = jax.block_until_ready(run(weights, carry))
        meter.tick(envs * fragment)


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


def _separate(name, count, fragment):
    envs = [gymnasium.make(name) for _ in range(count)]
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


def _vector(envs, fragment):
    count, space = len(envs.reset()[0]), envs.single_action_space
    space.seed(0)
    actions = [np.array([space.sample() for _ in range(count)]) for _ in range(fragment)]

    def work():
        resets = 0
        for row in actions:
            _, _, terminated, truncated, _ = envs.step(row)
            resets += np.count_nonzero(terminated | truncated)
        return count * fragment - int(resets)  # each ending costs a step that only resets

    return work
