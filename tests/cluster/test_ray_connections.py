"""Scripts that start a private cluster, or join a running one."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import swath

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]

PRIVATE = """
import ipaddress, os, pathlib, signal, gymnasium, psutil, ray, swath
from sampling.probes import Probe, eventually, is_running
from toy_envs import CountingEnv

class Mine(CountingEnv):
    def reset(self, **options):
        print("noise from an env", flush=True)
        return super().reset(**options)[0], {"home": os.environ["HOME"]}

gymnasium.register("Mine-v0", "__main__:Mine", kwargs={"reward": 7})
before = os.environ["HOME"], signal.getsignal(signal.SIGTERM)
first = swath.Sampler(swath.WorkerFactory("Mine-v0", worker_class=Probe), swath.RandomPolicy(), "ray")
factory = swath.WorkerFactory(lambda: Mine(reward=8), workers=3)
with swath.Sampler(factory, swath.RandomPolicy(), "ray", resources={"CPU": 1000}) as second:
    assert second.sample().steps().rewards.tolist() == [8] * 3 * 128
try:
    swath.Sampler(factory, swath.RandomPolicy(), "ray", resources={"simulator": 1})
except swath.InputError as error:
    print("needs 1 simulator" in str(error))

episode = first.sample().episodes()[0]
assert episode.get_rewards(0) == 7 and episode.get_infos(0)["home"] == before[0]
assert before == (os.environ["HOME"], signal.getsignal(signal.SIGTERM))
started = psutil.Process().children(recursive=True)
(head,) = [each for each in started if each.name() == "gcs_server"]
home = pathlib.Path(head.environ()["HOME"])
assert str(home) != before[0] and (home / "ray_bootstrap_config.yaml").exists()
servers = [psutil.Process(), head, psutil.Process(first.call("pid")[0])]
addresses = {end.ip for each in servers for link in each.net_connections() for end in (link.laddr, link.raddr) if end}
assert all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses), addresses

first.close()
assert not ray.is_initialized() and not home.exists()
assert eventually(lambda: not any(is_running(each.pid) for each in started))
print("done")
"""
JOINING = """
import sys, ray, swath
sys.path.insert(0, sys.argv[1])
import my_env, my_package.scores
del sys.path[0]  # like another machine, workers can now have these only from Ray

def rewards(env):
    with swath.Sampler(swath.WorkerFactory(env), swath.RandomPolicy(), "ray") as sampler:
        return set(sampler.sample().steps().rewards.tolist())

assert rewards("Local-v0") == {5} and not ray.is_initialized()

ray.init()
assert rewards("CartPole-v1") == {1} and ray.is_initialized()
print("done")
"""
MY_ENV = """
import gymnasium
from my_package.scores import SCORE
from toy_envs import CountingEnv

def make():
    return CountingEnv(reward=SCORE)

gymnasium.register("Local-v0", "my_env:make")
"""
SAMPLING = """
import os, sys, ray, swath
from toy_envs import CountingEnv

class Seeing(CountingEnv):
    def reset(self, **options):
        return super().reset(**options)[0], {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}

with swath.Sampler(swath.WorkerFactory(Seeing), swath.RandomPolicy(), "ray") as sampler:
    print(sampler.sample().episodes()[0].get_infos(0)["gpus"], sorted(ray.get_runtime_context().runtime_env))
"""
INSTALLED = """
import swath
with swath.Sampler(swath.WorkerFactory("CartPole-v1"), swath.RandomPolicy(), "ray") as sampler:
    print(sampler.sample().num_steps, "site-packages" in swath.__file__)
"""
SUBMITTING = """
import ray
ray.init(runtime_env={"py_modules": ["code/of_the_job.py"]})
print(ray.get_runtime_context().runtime_env["py_modules"][0], flush=True)
input()
"""
IN_A_JOB = """
import sys, swath
sys.path.insert(0, "code")
import own_env
del sys.path[0]

with swath.Sampler(swath.WorkerFactory(own_env.make), swath.RandomPolicy(), "ray") as sampler:
    print(set(sampler.sample().steps().rewards.tolist()))
"""
OWN_ENV = """
from toy_envs import CountingEnv

def make():
    from of_the_job import SCORE
    return CountingEnv(reward=SCORE)
"""


def output_of(script, folder, *arguments, launcher=(), first_path=(), **variables):
    (folder / "script.py").write_text(script)
    variables["PYTHONPATH"] = os.pathsep.join(
        map(str, [*first_path, Path(__file__).parents[1], Path(swath.__file__).parents[1]])
    )
    command = [*launcher, sys.executable, "script.py", *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_private_cluster_runs_a_scripts_own_envs_on_loopback_and_leaves_nothing(tmp_path):
    assert output_of(PRIVATE, tmp_path) == "True\ndone\n"


def test_local_modules_reach_a_joined_cluster_which_is_left_running(nodes, tmp_path):
    (package := tmp_path / "code" / "my_package").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "scores.py").write_text("SCORE = 5")
    (package.parent / "my_env.py").write_text(MY_ENV)
    assert output_of(JOINING, tmp_path, package.parent, RAY_ADDRESS=nodes.address).endswith("done\n")


def test_a_cluster_is_joined_when_there_is_no_module_to_upload(nodes, tmp_path):
    shutil.copytree(Path(swath.__file__).parent, (home := tmp_path / "site-packages") / "swath")
    assert output_of(INSTALLED, tmp_path, first_path=[home], RAY_ADDRESS=nodes.address) == "128 True\n"


def test_under_a_ray_job_workers_get_its_modules_and_the_drivers(nodes, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "of_the_job.py").write_text("SCORE = 9")
    (tmp_path / "code" / "own_env.py").write_text(OWN_ENV)
    variables, pipe = os.environ | {"RAY_ADDRESS": nodes.address}, subprocess.PIPE
    line = [sys.executable, "-c", SUBMITTING]
    with subprocess.Popen(line, cwd=tmp_path, env=variables, stdin=pipe, stdout=pipe, text=True) as submitter:
        job = json.dumps({"runtime_env": {"py_modules": [submitter.stdout.readline().strip()]}})
        printed = output_of(IN_A_JOB, tmp_path, RAY_ADDRESS=nodes.address, RAY_JOB_CONFIG_JSON_ENV_VAR=job)
        submitter.communicate("\n")
    assert printed == "{9.0}\n"


def test_under_uv_run_nothing_is_uploaded_to_a_private_cluster(tmp_path):
    # Ray knows `uv run` by the command line of an ancestor, so a shell of that name stands in for it.
    (tmp_path / "uv").symlink_to(shutil.which("bash"))
    (tmp_path / "run").write_text('"$@"; exit $?')
    with (tmp_path / "large.safetensors").open("wb") as file:
        file.truncate(600 * 2**20)
    assert output_of(SAMPLING, tmp_path, launcher=["./uv", "run"]) == "None []\n"


def test_a_private_cluster_hides_no_gpu_though_an_older_ray_would(tmp_path):
    printed = output_of(SAMPLING, tmp_path, CUDA_VISIBLE_DEVICES="0,1", RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="1")
    assert printed.startswith("0,1 ")
