"""What one batch costs each part of an IMPALA run on Ray: the inputs of the sizing model in docs/clusters.md.

    python benchmarks/sizing.py

Times are CPU time over all of a process's threads. Ray runs as a private cluster, on loopback alone.
"""

import os
import pickle
import time
from contextlib import closing
from itertools import islice

import gymnasium
import numpy as np

import swath
from swath.learning.optimizer import Placement
from swath.sampling.backends.cluster import connect


class Pictures(gymnasium.Env):
    """Frames of Atari's usual size, which cost nothing to make."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 1), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = self.np_random.integers(256, size=(84, 84, 1), dtype=np.uint8)
        return self.frame, {}

    def step(self, action):
        return self.frame, 0.0, self.np_random.random() < 0.001, False, {}


class Timed(swath.Worker):
    def seconds(self):
        return time.process_time()


def measure(env, connectors, fragment_length, batches):
    factory = swath.WorkerFactory(env, 2, 16, fragment_length, worker_class=Timed)
    setup = swath.Setup(factory.spaces()["default"], connectors=connectors, placement=Placement("torch", "cpu"))
    algorithm = swath.IMPALA()
    trainer, steps = algorithm.start(setup), 16 * fragment_length
    with swath.Sampler(factory, trainer.policy, "ray") as sampler:
        sampler.sample(agent_update=(weights := trainer.policy.get_weights()))
        workers, driver = sum(sampler.call("seconds")), time.process_time()
        for batch in islice(sampler.stream(), batches):  # noqa: B007
            sampler.publish(weights)
        driver, workers = time.process_time() - driver, sum(sampler.call("seconds")) - workers
    trainer.update(batch, algorithm.schedulable())
    learner = time.process_time()
    for _ in range(batches // 10):
        trainer.update(batch, algorithm.schedulable())
    return {
        "steps per batch": steps,
        "bytes per step": len(pickle.dumps(batch, 5)) / steps,
        "weights, kB": len(pickle.dumps(weights, 5)) / 1e3,
        "worker, ms per batch": 1e3 * workers / (batches + factory.workers),
        "driver, ms per batch": 1e3 * driver / batches,
        "learner, ms per batch": 1e3 * (time.process_time() - learner) / (batches // 10),
    }


def main():
    os.environ.pop("RAY_ADDRESS", None)
    os.environ["OMP_NUM_THREADS"] = "1"
    with closing(connect()):
        vectors = measure("CartPole-v1", ["normalize"], 128, 300)
        pictures = measure(Pictures, [{"history": {"observations": 4}}], 32, 40)
    print(f"{'':24}{'CartPole':>10}{'pictures':>10}")
    for name in vectors:
        print(f"{name:24}{vectors[name]:10.1f}{pictures[name]:10.1f}")


if __name__ == "__main__":
    main()
