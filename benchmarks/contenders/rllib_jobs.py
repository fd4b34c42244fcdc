"""RLlib, on a private cluster. The driver's environment variables keep it on loopback."""

import importlib
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env

from contenders.meter import private_mib

torch.set_num_threads(1)  # a second one slows so small a network down whenever the cores are shared


def sample(meter, env, envs, fragment):
    """One env runner in this process. It needs no cluster."""
    runner = SingleAgentEnvRunner(config=_config(env, envs, fragment))
    meter.repeat(lambda: sum(map(len, runner.sample(num_timesteps=envs * fragment))))


def ppo(meter, env, envs, fragment, minibatch, epochs, workers=0):
    config = _config(env, envs, fragment, workers).training(
        minibatch_size=minibatch, num_epochs=epochs, use_kl_loss=False
    )
    with _built(config) as algorithm:
        meter.repeat(lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"]))


def sample_game(meter, env, envs, fragment):
    """One env runner in this process, with one policy for all agents. It needs no cluster."""
    register_env("game", lambda _: ParallelPettingZooEnv(importlib.import_module(env).parallel_env()))
    config = (
        PPOConfig()
        .environment("game")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=envs)
        .multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh"))
    )
    runner = MultiAgentEnvRunner(config)
    meter.repeat(lambda: sum(episode.env_steps() for episode in runner.sample(num_timesteps=envs * fragment)))


def worker_memory(meter, env, workers):
    with _built(_config(env, workers, 128, workers)) as algorithm:

        def sampled(runner):
            runner.sample()
            return os.getpid()

        pids = algorithm.env_runner_group.foreach_env_runner(sampled, local_env_runner=False)
        meter.measure(lambda: max(map(private_mib, pids)))


def cold_start(meter, env):
    """With no workers, its quickest. The script ends in good order, so that its cluster slows no later turn."""
    script = (
        "import gymnasium, ray.tune, contenders.envs as envs; from ray.rllib.algorithms.ppo import PPOConfig;"
        "ray.init(address='local', num_cpus=1, include_dashboard=False);"
        f"ray.tune.register_env('env', lambda _: envs.TellTimeOfFirstStep(gymnasium.make({env!r})));"
        "PPOConfig().environment('env').env_runners(num_env_runners=0).build_algo().train()"
    )

    def take():
        began = time.monotonic()
        said = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True, check=True).stdout
        return float(re.search(r"first step at ([\d.]+)", said)[1]) - began

    meter.measure(take)


def _config(env, envs, fragment, workers=0):
    """With no workers, the envs are stepped in this process."""
    network = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False)
    return (
        PPOConfig()
        .environment(env)
        .env_runners(
            num_env_runners=workers, num_envs_per_env_runner=envs // max(workers, 1), rollout_fragment_length=fragment
        )
        .training(train_batch_size_per_learner=envs * fragment)
        .rl_module(model_config=network)
    )


@contextmanager
def _built(config):
    """An algorithm needs a cluster even with no workers, and would otherwise join any that it finds."""
    ray.init(address="local", num_cpus=config.num_env_runners + 1, include_dashboard=False, log_to_driver=False)
    try:
        yield config.build_algo()
    finally:
        ray.shutdown()
