"""Who is given which GPU. Ray's are only numbers here, and PyTorch is told that the driver has one."""

import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

LEARNERS = """
import os, pathlib, sys, tempfile, ray, torch
from sampling.probes import eventually
from swath.frameworks import torch_ops
from swath.learning.torch_learners import Learners
from swath.sampling.backends.cluster import on_loopback

torch_ops.find_device = lambda name: torch.device("cuda")
torch.cuda.device_count = lambda: 3
with tempfile.TemporaryDirectory(dir="/tmp") as home:
    with on_loopback(pathlib.Path(home)):
        ray.init("local", num_cpus=2, num_gpus=3, include_dashboard=False, _temp_dir=home)
    if sys.argv[1]:
        os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1]
    learners = Learners(None, None, "auto", 3, {})
    asked = [each.handle.__ray_call__.remote(lambda _: ray.get_gpu_ids()) for each in learners.backend.actors.values()]
    print(sorted(int(gpu) for gpus in ray.get(asked) for gpu in gpus))
    learners.close()
    assert eventually(lambda: ray.available_resources().get("GPU") == 3)
    ray.shutdown()
"""


@pytest.mark.parametrize(("visible", "others"), [("", [1, 2]), ("1,0", [0, 2])])
def test_no_learner_is_given_the_drivers_gpu(visible, others):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    variables.pop("CUDA_VISIBLE_DEVICES", None)
    done = subprocess.run([sys.executable, "-c", LEARNERS, visible], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{others}\n"), done.stderr
