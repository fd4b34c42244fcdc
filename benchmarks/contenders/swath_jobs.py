"""Swath: training through `swath.train`, sampling through `Sampler` with the default 64×64 network."""

import os
import tempfile
import tracemalloc
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import swath
from contenders.envs import Constant, crowd
from contenders.meter import allocated_mib, private_mib, seconds_of_python
from swath.envs.group import DEFAULT
from swath.networks.network import Network
from swath.policies.network_policy import NetworkPolicy


def sample(meter, env, envs, fragment, workers=1, backend="local", connectors=(), **options):
    factory = swath.WorkerFactory(env, workers, envs // workers, fragment, **options)
    with swath.Sampler(factory, _policy(factory, connectors), backend) as sampler:
        meter.repeat(lambda: sampler.sample().num_steps)


def ppo(meter, minibatch, epochs, lstm=None, **common):
    algorithm = {"name": "ppo", "epochs": epochs, "minibatch_size": minibatch, "normalize_rewards": False}
    algorithm, network = algorithm | {"normalize_values": False}, {"activation": "tanh"}
    if lstm is None:
        _train(meter, algorithm, network, **common)
    else:
        algorithm["sequence_length"] = common["fragment"]
        _train(meter, algorithm, network | {"memory": "lstm", "memory_size": lstm}, **common)


def off_policy(meter, algorithm, batch, updates, buffer, starts, hidden=None, **common):
    algorithm = algorithm | {"batch_size": batch, "buffer_size": buffer, "learning_starts": starts}
    algorithm["updates_per_step"] = updates / (common["envs"] * common["fragment"])
    network = {"hidden": hidden, "activation": "relu", "layer_norm": False} if hidden else {}
    _train(meter, algorithm | {"n_step": 1, "normalize_values": False}, network, starts=starts, **common)


# The same work as the peers do.
dqn = partial(off_policy, algorithm={"name": "dqn", "double": False, "explorer": "epsilon_greedy", "exploration": 0.05})
sac = partial(off_policy, algorithm={"name": "sac", "explorer": "stochastic"})


def sample_game(meter, env, envs, fragment):
    factory = swath.WorkerFactory(env, 1, envs, fragment)
    with swath.Sampler(factory, _policy(factory)) as sampler:

        def work():
            before = sampler.steps
            sampler.sample()
            return sampler.steps - before

        meter.repeat(work)


def sample_crowd(meter, agents, envs, fragment):
    """It counts the steps of agents."""
    sample(meter, partial(crowd, agents), envs, fragment)


def compare(meter, runs):
    with _runs(runs) as folder:
        meter.repeat(lambda: _compared(folder, runs))


def comparison_bytes(meter, runs):
    with _runs(runs) as folder:
        _compared(folder, runs)  # imports are no part of it
        meter.measure(lambda: _peak_bytes(partial(_compared, folder, runs)) / runs)


def tabular(meter, algorithm, **common):
    _train(meter, algorithm, {}, **common)


def windows(meter, envs, fragment, size):
    factory = swath.WorkerFactory("CartPole-v1", 1, envs, fragment, vector=True)
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        batch = sampler.sample()

    def work():
        _read(batch.select(slice(None)).windows(size))  # a new batch, so that nothing is cached
        return batch.num_steps

    meter.repeat(work)


def replay(meter, capacity, floats, batch, prioritized):
    buffer = swath.ReplayBuffer(capacity, prioritized=prioritized)
    factory = swath.WorkerFactory(partial(Constant, [floats], "float32"), 1, 16, 500)
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        episodes = sampler.sample()
    for _ in range(0, capacity, episodes.num_steps):
        buffer.add(episodes)
    rng = np.random.default_rng(0)

    def work():
        _read(drawn := buffer.sample(batch))
        if prioritized:
            buffer.update_priorities(drawn.indices, rng.random(batch) + 0.01)
        return 1

    meter.repeat(work)


def replay_bytes(meter, capacity, shape, history, fragment):
    factory = swath.WorkerFactory(partial(Constant, shape, "uint8"), 1, 1, fragment, lookback=history - 1)

    def fill(steps):
        with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
            buffer = swath.ReplayBuffer(capacity)
            while sampler.steps < steps:
                buffer.add(sampler.sample())
        return buffer

    def take():
        tracemalloc.start()
        buffer = fill(capacity)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return held / len(buffer)

    fill(1)  # imports are no part of the buffer
    meter.measure(take)


def env_bytes(meter, env, envs, fragment):
    """The most that a sampler and its batch take, for each env."""

    _sample_twice(env, 1, fragment)  # imports are no part of the sampler
    meter.measure(lambda: _peak_bytes(partial(_sample_twice, env, envs, fragment)) / envs)


def agent_bytes(meter, agents, envs, fragment):
    work = partial(_sample_twice, partial(crowd, agents), envs, fragment)
    work()
    meter.measure(lambda: _peak_bytes(work) / (envs * agents))


def run_memory(meter, training, steps, **settings):
    """The memory of a training run that has taken so many steps."""
    {"ppo": ppo, "dqn": dqn}[training](_MemoryAfter(meter, steps), **settings)


def worker_memory(meter, env, workers):
    class Known(swath.Worker):
        def pid(self):
            return os.getpid()

    factory = swath.WorkerFactory(env, workers, worker_class=Known)
    with swath.Sampler(factory, _policy(factory), "process") as sampler:
        sampler.sample()
        meter.measure(lambda: max(map(private_mib, sampler.call("pid"))))


def cold_start(meter, env):
    def take():
        with tempfile.TemporaryDirectory() as out:
            wrapper = 'env.wrappers=["contenders.envs:ExitAtFirstStep"]'
            return seconds_of_python("-m", "swath", "train", "--env", env, "--set", wrapper, "--out", out)

    meter.measure(take)


class _Timing:
    """It ticks after sampling, which needs the new weights, so no update can still be under way."""

    def __init__(self, meter, starts):
        self._meter, self._starts = meter, starts

    def after_sampling(self, run, batch):
        if run.env_steps > self._starts:
            self._meter.tick(batch.num_steps)


class _MemoryAfter:
    """It takes a meter's place in a job, and holds the job still once the steps are done."""

    def __init__(self, meter, steps):
        self._meter, self._left = meter, steps

    def tick(self, count):
        self._left -= count
        if self._left <= 0:
            self._meter.measure(allocated_mib)


def _train(
    meter,
    algorithm,
    network,
    env,
    envs,
    fragment,
    framework="jax",
    vector=False,
    workers=1,
    backend="local",
    starts=0,
    overlap=False,
):
    config = {
        "env": {"id": env, "vector": vector},
        "framework": framework,
        "device": "cpu",
        "algorithm": algorithm,
        "network": network,
        "sampling": {
            "backend": backend,
            "workers": workers,
            "envs_per_worker": envs // workers,
            "fragment_length": fragment,
            "overlap": overlap,
        },
        "stop": {"steps": 10**9},
        "logging": {"tensorboard": False},
    }
    if not env.startswith("ALE/"):  # whose preset holds the preprocessing and the network
        config |= {"preset": "none", "connectors": []}
    with tempfile.TemporaryDirectory() as out:
        swath.train(config, out, hooks=[_Timing(meter, starts)])


def _sample_twice(env, envs, fragment):
    factory = swath.WorkerFactory(env, 1, envs, fragment)
    with swath.Sampler(factory, _policy(factory)) as sampler:
        sampler.sample()
        sampler.sample()


def _peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@contextmanager
def _runs(count):
    """A folder of short runs, with five seeds for each learning rate."""
    with tempfile.TemporaryDirectory() as folder:
        for index in range(count):
            algorithm = {"name": "q_learning", "learning_rate": 1 / (2 + index // 5)}
            config = {"env": "Taxi-v4", "algorithm": algorithm, "seed": index % 5, "stop": {"steps": 1600}}
            quick = {"sampling": {"fragment_length": 16}, "evaluation": {"episodes": 2}, "preset": "none"}
            swath.train(config | quick, Path(folder, str(index)))
        yield folder


def _compared(folder, runs):
    swath.compare(folder)
    return runs


def _policy(factory, connectors=()):
    model = Network(factory.spaces()[DEFAULT], connectors=connectors)
    trained, statistics = model.initial_weights(np.random.default_rng(0))
    return NetworkPolicy(model, trained | statistics)


def _read(windows):
    """Fields are gathered only when they are read."""
    return windows.observations, windows.actions, windows.rewards, windows.next_observations, windows.terminated
