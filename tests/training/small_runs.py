"""Runs that take a moment, and ways to look at what they leave. Other processes import this too."""

import json
import os
import subprocess
import sys
import zlib
from pathlib import Path

import gymnasium
import numpy as np

import swath
from swath.files.writing import write_document
from swath.policies.network_policy import NetworkPolicy

TESTS = Path(__file__).parents[1]


class Stir(swath.Algorithm):
    """Learns nothing and needs no framework, but any change in its experience changes every weight."""

    learning_rate: swath.Scheduled = 0.1
    ballast: int = 0
    """Bytes to add to each checkpoint, times the number of updates."""

    def start(self, setup):
        return Stirrer(self, setup)


class Stirrer:
    def __init__(self, algorithm, setup):
        model = setup.model()
        trained, statistics = model.initial_weights(np.random.default_rng(setup.seed))
        self.policy, self.names = NetworkPolicy(model, trained | statistics), sorted(trained)
        self.ballast, self.updates = algorithm.ballast, 0

    def update(self, batch, settings):
        weights, self.updates = self.policy.get_weights(), self.updates + 1
        steps = [batch.columns[name][batch.chunks.step_rows] for name in ("observations", "actions", "rewards")]
        rng = np.random.default_rng([zlib.crc32(column.tobytes()) for column in steps])
        for name in self.names:
            weights[name] = weights[name] + settings["learning_rate"] * rng.normal(size=weights[name].shape)
        self.policy.set_weights({name: value.astype(np.float32) for name, value in weights.items()})
        return {"update": self.updates}

    def get_state(self):
        ballast = np.zeros(self.ballast * self.updates, np.uint8)
        return {"weights": self.policy.get_weights(), "updates": self.updates, "ballast": ballast}

    def set_state(self, state):
        self.policy.set_weights(state["weights"])
        self.updates = state["updates"]


class Walk(gymnasium.Env):
    """A random walk that ends after `length` steps. `fault` happens at the env's `at`-th step in all."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=11, fault=None, at=3):
        self.length, self.fault, self.at, self.total = length, fault, at, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.start(), 0
        return np.array([self.x], np.float32), {}

    def start(self):
        return self.np_random.normal()

    def step(self, action):
        self.x, self.t, self.total = self.x + int(action) + self.np_random.normal(), self.t + 1, self.total + 1
        fault = self.fault if self.total == self.at else None
        if fault == "raise":
            raise RuntimeError("the axle broke")
        if fault == "print":
            print("from Python")
            os.write(1, b"from C\n")
        observation = np.full(2 if fault == "shape" else 1, np.nan if fault == "nan" else self.x, np.float32)
        reward = np.inf if fault == "reward" else float(action)
        return observation, reward, self.t >= self.length, False, {"t": self.t, "word": "hello"}


class Remembering(Walk):
    """Starts where the last episode ended, so only its own state can restore it."""

    x = 0.0

    def start(self):
        return self.x

    def get_state(self):
        return {"x": self.x, "t": self.t}

    def set_state(self, state):
        self.x, self.t = state["x"], state["t"]


class Unseeded(Walk):
    def start(self):
        return np.random.default_rng().normal()


def text_env():
    env = Walk()
    env.action_space = gymnasium.spaces.Text(4)
    return env


def toy(name="Walk", **kwargs):
    return {"id": f"{__name__}:{name}", "kwargs": kwargs}


def counting(**kwargs):
    return {"id": "toy_envs:CountingEnv", "kwargs": kwargs}


def small(env="CartPole-v1", steps=64, **changes):
    """A config whose updates come every 16 steps. A section in `changes` is laid over the one here."""
    config = {
        "env": env,
        "preset": "none",
        "algorithm": {"name": f"{__name__}:Stir"},
        "network": {"hidden": [8]},
        "sampling": {"envs_per_worker": 2, "fragment_length": 8},
        "stop": {"steps": steps},
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False},
    }
    return config | {key: config.get(key, {}) | x if isinstance(x, dict) else x for key, x in changes.items()}


def small_ppo(env="CartPole-v1", steps=64, algorithm=None, **changes):
    ppo = {"name": "ppo", "epochs": 2, "minibatch_size": 8, "sequence_length": 4} | (algorithm or {})
    return small(env, steps, algorithm=ppo, **{"framework": "torch", "device": "cpu"} | changes)


def write_config(path, config):
    path.write_text(write_document(config))
    return path


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def untimed_metrics(folder):
    return [{key: x for key, x in line.items() if "second" not in key} for line in metrics(folder)]


def weights(folder):
    """In a form that compares bit for bit."""
    return {name: value.tobytes() for name, value in swath.load_policy(folder).get_weights().items()}


def checkpoints(folder):
    return {int(path.stem[5:]): path for path in sorted(folder.glob("checkpoints/step-*"))}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def start_python(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (TESTS, Path(swath.__file__).parents[1])))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **pipes, **options)


def run_python(*arguments, status=0, **options):
    """Standard output and standard error of a new interpreter that must exit with `status`."""
    with start_python(*arguments, **options) as process:
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return output, errors
