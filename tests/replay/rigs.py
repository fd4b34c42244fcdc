"""Any algorithm's trainer and a sampler without the loop around them, and tiny whole runs."""

from dataclasses import replace

import numpy as np
from learning.rigs import shaken

import swath
from swath.learning.optimizer import Placement
from swath.networks.settings import NetworkSettings

EAGER = {"learning_starts": 0, "buffer_size": 512, "batch_size": 16, "gamma": 0.9}
PLAIN = {"n_step": 1, "normalize_values": False, "initial_entropy_weight": 1, "target_every": 250}
"""For targets that are easy to work out by hand."""


class Rig:
    """`name` is an algorithm's class. One that replays starts learning at once, with γ = 0.9."""

    def __init__(self, name, env, framework="torch", connectors=(), network=None, sampling=None, **options):
        factory = swath.WorkerFactory(env, **{"envs_per_worker": 2, "fragment_length": 4} | (sampling or {}))
        shape = NetworkSettings(**{"hidden": (8,), "memory_size": 5} | (network or {}))
        placement = Placement(framework, "cpu")
        setup = swath.Setup(factory.spaces()["default"], shape, connectors, placement, workers=factory.workers)
        kind = getattr(swath, name)
        self.algorithm = kind(**{key: x for key, x in (EAGER | PLAIN).items() if key in kind.model_fields} | options)
        self.trainer = self.algorithm.start(setup)
        self.learner, self.policy = self.trainer.learner, self.trainer.policy
        self.set_weights(shaken(self.learner.get_weights()))
        self.factory = replace(factory, lookback=self.trainer.lookback)
        self.sampler = swath.Sampler(self.factory, getattr(self.trainer, "behaviour", self.policy))

    def set_weights(self, weights, targets=None):
        """The slow copies get `targets`, or else the same."""
        state, layout = self.learner.get_state(), self.learner._layout
        slow = layout.pack(targets or weights)[: layout.target_size]
        state["optimizer"] |= {"weights": layout.pack(weights), "targets": slow}
        self.learner.set_state(state)

    def zeros(self):
        return {name: np.zeros_like(value) for name, value in self.learner.get_weights().items()}

    def settings(self, **changes):
        return {name: getattr(x, "start", x) for name, x in self.algorithm.schedulable().items()} | changes

    def sample(self, **settings):
        own = getattr(self.trainer, "agent_update", None)
        return self.sampler.sample(agent_update=own(self.settings(**settings)) if own else self.policy.get_weights())

    def update(self, batch=None, **settings):
        return self.trainer.update(self.sample(**settings) if batch is None else batch, self.settings(**settings))

    def errors(self, batch=None):
        """Each step's distance from its target, read from its priority. Needs `priority_exponent=1`."""
        self.update(batch, learning_rate=0.0)
        return masses(self.trainer.replay)

    def gradient(self):
        """By weight, after one step: Adam's running mean is then a tenth of it."""
        state = self.learner.get_state()["optimizer"]
        assert state["steps"] == 1
        return self.learner._layout.unpack(10 * state["mean"])


def masses(replay):
    return replay.get_state()["selection"]["masses"].copy()


def tiny(name, env, **config):
    """Three batches of 16 steps. The sections of `config` are merged with these."""
    replaying = {"learning_starts": 16, "buffer_size": 512, "batch_size": 8, "updates_per_step": 0.125, "burn_in": 1}
    base = {
        "algorithm": {"name": name, "sequence_length": 3} | ({} if name == "impala" else replaying),
        "network": {"hidden": [8], "memory_size": 4},
        "sampling": {"workers": 1, "envs_per_worker": 2, "fragment_length": 8},
        "stop": {"steps": 48},
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False},
    }
    sections = {key: value | config.pop(key, {}) for key, value in base.items()}
    return {"env": env, "preset": "none", "framework": "torch", "device": "cpu"} | sections | config


def train(out, name, env, hooks=(), **config):
    return swath.train(tiny(name, env, **config), out, hooks=hooks)


def recorder(batches):
    return swath.hook("after_sampling")(lambda run, batch: batches.append(batch))
