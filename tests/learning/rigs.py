"""PPO's trainer and a sampler without the loop around them, and tiny whole runs."""

from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium import ObservationWrapper, spaces
from toy_envs import MaskedEnv, SpacesEnv

import swath
from swath.episodes import rows
from swath.frameworks import load_framework
from swath.learning.optimizer import Placement
from swath.networks.predictions import BoundModel
from swath.networks.settings import NetworkSettings

VECTOR = spaces.Box(-2, 2, (3,), np.float32)
IMAGE = spaces.Box(0, 255, (6, 6, 2), np.uint8)
NESTED = spaces.Dict(
    {
        "z": VECTOR,
        "a": spaces.Tuple([spaces.Discrete(4, start=5), spaces.MultiBinary(2)]),
        "m": spaces.MultiDiscrete([2, 3], start=[1, -1]),
        "s": spaces.Box(-1, 1, (), np.float64),
    }
)
NESTED_ACTIONS = spaces.Dict(
    {
        "turn": spaces.Box(-1, 1, (2,), np.float32),
        "pick": spaces.Tuple([spaces.Discrete(3, start=2), spaces.MultiBinary(2)]),
        "grid": spaces.MultiDiscrete([2, 5, 3]),
    }
)
HISTORY = {"history": {"observations": 3, "actions": 2, "rewards": 1}}


def env_of(observations=VECTOR, actions=None, length=6):
    return partial(SpacesEnv, observations, actions or spaces.Discrete(3), length)


class WithParts(ObservationWrapper):
    """A masked env with the random fields of `NESTED` beside its own."""

    def __init__(self, source="observation"):
        super().__init__(MaskedEnv(source=source, start=3))
        own = self.env.observation_space
        self.observation_space = spaces.Dict({"parts": NESTED, **(own if source == "observation" else {"own": own})})

    def observation(self, observation):
        parts = self.observation_space["parts"]
        parts.seed(int(self.np_random.integers(2**31)))
        return {"parts": parts.sample(), **(observation if isinstance(observation, dict) else {"own": observation})}


def shaken(weights, size=0.3, seed=0):
    """A new policy is nearly uniform whatever it sees, so wrong inputs would go unnoticed."""
    rng = np.random.default_rng(seed)

    def shake(name, value):
        noise = rng.normal(0, size, value.shape).astype(np.float32)
        if name.endswith((".count", "/sums")) or value.dtype.kind != "f":
            return value
        if name.endswith((".std", "running_var", "value_scale/scale")):
            return value * np.exp(noise)
        return value + noise / (np.prod(value.shape[:-1]) / 8 + 1) ** 0.5

    return {name: shake(name, value).astype(value.dtype) for name, value in weights.items()}


class Rig:
    def __init__(self, env, framework="torch", connectors=(), network=None, fragment_length=4, envs=2, **ppo):
        factory = swath.WorkerFactory(env, envs_per_worker=envs, fragment_length=fragment_length)
        shape = NetworkSettings(**{"hidden": (8,), "memory_size": 5} | (network or {}))
        setup = swath.Setup(factory.spaces()["default"], shape, connectors, Placement(framework, "cpu"))
        self.ppo = swath.PPO(**ppo)
        self.settings = {name: getattr(x, "start", x) for name, x in self.ppo.schedulable().items()}
        weights = self.ppo.start(setup).policy.get_weights()
        self.trainer = self.ppo.start(replace(setup, start_from=shaken(weights)))
        self.learner, self.policy = self.trainer.learner, self.trainer.policy
        self.factory = replace(factory, lookback=self.trainer.lookback)
        self.sampler = swath.Sampler(self.factory, self.policy)

    def sample(self, **options):
        return self.sampler.sample(agent_update=self.policy.get_weights(), **options)

    def update(self, batch=None, **settings):
        return self.trainer.update(self.sample() if batch is None else batch, self.settings | settings)

    def predict(self, function, batch):
        """`function(model, steps)` for each step, as the learner computes it."""
        return self.learner.predict(function, self.learner.load(batch))[batch.chunks.step_rows]

    def unrolled_log_probs(self, batch, length):
        """For each step, with memory carried along runs of `length` steps."""
        data, (at, mask) = self.learner.load(batch), rows.lanes(batch.chunks, length)

        def compute(weights, columns, at, mask):
            return log_probs(BoundModel(self.learner.model, weights), swath.Windows(columns, at, mask))

        ops, put = load_framework(self.learner.placement.framework), self.learner.optimizer.put
        result = ops.compiled(compute)(put(self.learner.get_weights()), data.on_device, put(at), put(mask))
        return ops.to_numpy(result)[mask]

    def gradient(self):
        """After one step: Adam's running mean is then a tenth of it."""
        state = self.learner.get_state()["optimizer"]
        assert state["steps"] == 1
        return 10 * state["mean"]


def log_probs(model, steps):
    return model(steps).log_prob(steps.actions)


def train(out, env, hooks=(), **config):
    """Two updates on 16 steps each, unless `config` says otherwise. Its sections are merged with these."""
    tiny = {
        "algorithm": {"epochs": 1, "minibatch_size": 8},
        "network": {"hidden": [8]},
        "sampling": {"envs_per_worker": 2, "fragment_length": 8},
        "stop": {"steps": 32},
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False},
    }
    sections = {key: value | config.pop(key, {}) for key, value in tiny.items()}
    config = {"env": env, "preset": "none", "framework": "torch"} | sections | config
    return swath.train({key: value for key, value in config.items() if value is not None}, out, hooks=hooks)
