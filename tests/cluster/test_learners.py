"""Several learners on one machine."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch
from cluster.updates import CASES, assert_equals_one_learner, trainer_of, update
from sampling.probes import is_running

import swath

slow = pytest.mark.slow
UNDER_JAX = """
from cluster.updates import assert_equals_one_learner
for case in ("ppo", "dqn", "groups"):
    assert_equals_one_learner(case, "jax", 2)
"""


@pytest.mark.parametrize(
    ("case", "learners"),
    [
        ("groups", 2),
        pytest.param("ppo", 2, marks=slow),
        pytest.param("stop", 2, marks=slow),
        pytest.param("dqn", 3, marks=slow),
    ],
)
def test_torch_learners_update_as_one_would(case, learners):
    assert_equals_one_learner(case, "torch", learners)
    assert not torch.distributed.is_initialized()


@slow
def test_jax_learners_update_as_one_would():
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", UNDER_JAX], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@slow
def test_a_dead_learner_is_an_error_that_stops_the_others():
    trainer, batches = trainer_of("ppo", "torch", 3)
    with closing(trainer):
        update("ppo", trainer, batches[0])
        pids = [child.process.pid for child in trainer.learner.optimizer.backend.children.values()]
        os.kill(pids[1], signal.SIGKILL)
        with pytest.raises(swath.WorkerError, match=r"learner 2 failed: .*exit code -9"):
            update("ppo", trainer, batches[1])
        assert not any(map(is_running, pids))
        assert trainer.learner.get_state()["optimizer"]["steps"] == 4


@slow
def test_an_error_in_another_learners_loss_is_shown():
    def fragile(model, windows, driver=os.getpid()):  # noqa: B008
        return model.xp.mean(model(windows).values) * (1 / (os.getpid() == driver))

    algorithm = CASES["ppo"][0].model_copy(update={"extra_losses": (fragile,)})
    trainer, batches = trainer_of("ppo", "torch", 2, algorithm=algorithm)
    with closing(trainer), pytest.raises(swath.WorkerError, match=r"(?s)learner 1 failed: ZeroDivision.*in fragile"):
        update("ppo", trainer, batches[0])
