"""RLlib, on a private cluster. The driver's environment variables keep it on loopback."""

import importlib

import ray
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env


def ppo(meter, env, envs, fragment, minibatch, epochs, workers):
    network = DefaultModelConfig(fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False)
    config = (
        PPOConfig()
        .environment(env)
        .env_runners(num_env_runners=workers, num_envs_per_env_runner=envs // workers, rollout_fragment_length=fragment)
        .training(
            train_batch_size_per_learner=envs * fragment, minibatch_size=minibatch, num_epochs=epochs, use_kl_loss=False
        )
        .rl_module(model_config=network)
    )
    torch.set_num_threads(1)  # a second one slows so small a network down whenever the cores are shared
    ray.init(address="local", num_cpus=workers + 1, include_dashboard=False, log_to_driver=False)
    try:
        algorithm = config.build_algo()
        meter.repeat(lambda: int(algorithm.train()["env_runners"]["num_env_steps_sampled"]))
    finally:
        ray.shutdown()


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
    torch.set_num_threads(1)
    runner = MultiAgentEnvRunner(config)
    meter.repeat(lambda: sum(episode.env_steps() for episode in runner.sample(num_timesteps=envs * fragment)))
