"""Importing this gives JAX a stand-in for a GPU: a default backend that notes when it is opened."""

import os

import jax
import jax.extend.backend
import optax
from jaxlib import xla_client
from learning.rigs import IMAGE, env_of

import swath

opened = []


def _open():
    opened.append(None)
    if "BROKEN_GPU" in os.environ:
        raise RuntimeError("the driver is too old")
    return xla_client.make_cpu_client(num_devices=3)


jax.extend.backend.register_backend_factory("fake", _open, priority=1000, fail_quietly=False)


def images():
    """Workers import this module for it."""
    return env_of(IMAGE)()


@swath.hook("after_step")
def require_closed(worker, event):
    assert not opened


def linear():
    def init(key, x):
        return {"w": jax.random.normal(key, (x.shape[1], 4))}

    return init, lambda weights, x: x @ weights["w"] + jax.numpy.ones(4)


def noisy(learning_rate):
    return optax.chain(optax.add_noise(0.01, 0.5, 0), optax.sgd(learning_rate))
