"""The peers of waiting.py, with the settings that RL Baselines3 Zoo publishes for each env."""

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn


def sb3_lunarlander(seed):
    settings = {"n_steps": 1024, "batch_size": 64, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98, "ent_coef": 0.01}
    return PPO("MlpPolicy", make_vec_env("LunarLander-v3", 16, seed), seed=seed, device="cpu", **settings)


def sb3_hopper(seed):
    return PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env("Hopper-v5", 1, seed), gamma=0.999),
        n_steps=512,
        batch_size=32,
        n_epochs=5,
        gamma=0.999,
        gae_lambda=0.99,
        learning_rate=9.80828e-5,
        ent_coef=2.29519e-3,
        vf_coef=0.835671,
        max_grad_norm=0.7,
        policy_kwargs={"net_arch": [256, 256], "activation_fn": nn.ReLU, "log_std_init": -2, "ortho_init": False},
        seed=seed,
        device="cpu",
    )


def sbx_halfcheetah(seed):
    from sbx import SAC

    return SAC("MlpPolicy", "HalfCheetah-v5", learning_starts=10_000, seed=seed)
