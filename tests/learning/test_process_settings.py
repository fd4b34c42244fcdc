"""Training leaves the process's settings as the user had them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from replay.rigs import tiny

import swath

UNDER_JAX = """
import sys
import jax, optax
from learning.rigs import train

before = dict(jax.config.values)
train(sys.argv[1], "CartPole-v1", framework="jax", device="cpu", learners=2)
assert {name: jax.config.values[name] for name in before} == before
assert len(jax.devices("cpu")) == 1
"""


def test_jax_keeps_its_dispatch_and_its_devices(tmp_path):
    paths = [str(Path(__file__).parents[1]), str(Path(swath.__file__).parents[1])]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([sys.executable, "-c", UNDER_JAX, tmp_path], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_loss_may_use_arrays_that_the_user_put_on_a_jax_device(tmp_path):
    import jax

    three = jax.device_put(np.float32(3), jax.devices()[0])

    def loss(model, steps, settings):
        return steps.mean(model(steps).outputs[..., 0] ** 2), {"six": three * settings["two"].mean()}

    class Own(swath.OffPolicy):
        def start(self, setup):
            def inputs(updates, windows):
                return {"two": jax.device_put(np.full((updates, windows), 2.0), three.device)}

            return self.trainer(setup, setup.learner(setup.model("q"), loss), inputs)

    config = tiny("dqn", "CartPole-v1", framework="jax") | {"algorithm": Own(learning_starts=0)}
    assert swath.train(config, tmp_path).metrics["six"] == 6
