"""An algorithm that needs no framework, and a hook that fails or dawdles on request. Jobs import them from here."""

import os
import time

import numpy as np
from toy_envs import CountingEnv

import swath
from swath.policies.network_policy import NetworkPolicy


class Idle(swath.Algorithm):
    learning_rate: float = 0.1

    def start(self, setup):
        if self.learning_rate > 1:
            raise swath.InputError("that is too fast")
        return Idler(setup.model())


class Idler:
    def __init__(self, model):
        self.policy = NetworkPolicy(model, model.initial_weights(np.random.default_rng(0))[0])

    def update(self, batch, settings):
        return {"pid": os.getpid()}

    def get_state(self):
        return {}

    def set_state(self, state):
        pass


class Obey:
    """After a run's second update, it does what the run's file `orders` says."""

    def after_update(self, run):
        orders = run.folder / "orders"
        order = orders.read_text() if orders.exists() and run.iterations == 2 else None
        if order == "raise":
            raise RuntimeError("as ordered")
        if order == "die":
            os._exit(3)
        if order in ("wait", "linger", "pause"):
            (run.folder / "pid.partial").write_text(str(os.getpid()))
            (run.folder / "pid.partial").rename(run.folder / "pid")
            while not run.interrupted and orders.read_text() == order:
                time.sleep(0.02)
        if order == "linger":
            (run.folder / "lingering").touch()
            time.sleep(1)


def takes_anything(a):
    return CountingEnv()
