import sys

import cloudpickle
import pettingzoo
import pytest
from games.plays import Duel, sample
from training.small_runs import run_python

import swath


def test_a_game_in_the_users_own_namespace_is_found_and_suggested():
    pettingzoo.register("parallel", "mine/duel-v0", Duel, kwargs={"steps": 2})
    try:
        assert sample("mine/duel-v0", episodes=1).chunks.length.tolist() == [2, 2]
        with pytest.raises(swath.InputError, match="did you mean mine/duel-v0"):
            swath.WorkerFactory("mine/dual-v0")
    finally:
        del pettingzoo.parallel_registry["mine/duel-v0"]


SCRIPT = """
import sys, threading
import gymnasium as gym, pettingzoo, swath
from games.plays import Duel
from toy_envs import CountingEnv

class Homemade(CountingEnv): ...
class Match(Duel): ...

gym.register("Homemade-v0", "__main__:Homemade", kwargs={"lengths": [3]})
gym.register("Unpicklable-v0", Homemade, kwargs={"lock": threading.Lock()})
gym.register("CartPole-v1", gym.spec("CartPole-v1").entry_point, max_episode_steps=2)
pettingzoo.register("parallel", "mine/match-v0", Match, kwargs={"steps": 4})
for env in (lambda: gym.make("Homemade-v0"), lambda: gym.make("CartPole-v1"), "mine/match-v0"):
    with swath.Sampler(swath.WorkerFactory(env), swath.RandomPolicy(), sys.argv[1]) as sampler:
        print("length", sampler.sample(episodes=1).chunks.length[0])
"""


@pytest.mark.parametrize("backend", ["process", pytest.param("ray", marks=pytest.mark.slow)])
def test_what_a_script_registers_reaches_the_workers(backend):
    output, _ = run_python("-c", SCRIPT, backend)
    assert [line for line in output.splitlines() if line.startswith("length")] == ["length 3", "length 2", "length 4"]


def test_a_game_given_as_a_module_goes_by_that_name_also_in_a_worker():
    factory = swath.WorkerFactory({"id": "mpe2.simple_spread_v4", "kwargs": {"N": 2}})
    sent = cloudpickle.loads(cloudpickle.dumps(factory))
    assert (sent.env.name, list(sent.agents())) == ("mpe2.simple_spread_v4", ["agent_0", "agent_1"])


@pytest.mark.parametrize(("env", "hint"), [("walks.py:Walk", "without .py"), ("walks.Walk", "did you mean walks:Walk")])
def test_an_env_in_a_local_file_that_is_named_wrongly_gets_the_right_form(env, hint, tmp_path, monkeypatch):
    (tmp_path / "walks.py").write_text("class Walk: ...")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(swath.InputError, match=hint):
        swath.WorkerFactory(env)


@pytest.mark.parametrize("env", ["gymnax/CartPole-v1", "pgx/go_9x9", "playground/CartpoleBalance", "envpool/Pong-v5"])
def test_a_missing_simulator_gets_one_line_with_the_install_command(env, monkeypatch):
    extra = env.partition("/")[0]
    monkeypatch.setitem(sys.modules, {"playground": "mujoco_playground"}.get(extra, extra), None)
    with pytest.raises(swath.InputError, match=rf"^[^\n]*pip install '\.\[{extra}\]'[^\n]*$"):
        swath.WorkerFactory(env)
