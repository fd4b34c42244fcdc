"""Scripts that start a private cluster, or join a running one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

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


def output_of(script, folder, *arguments, **variables):
    (folder / "script.py").write_text(script)
    variables["PYTHONPATH"] = str(Path(__file__).parents[1])
    command = [sys.executable, "script.py", *arguments]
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
