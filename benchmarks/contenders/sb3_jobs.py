"""Stable-Baselines3, and sb3-contrib for recurrent PPO."""

from functools import partial

import gymnasium
import numpy as np
import stable_baselines3 as sb3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

from contenders.meter import private_mib, seconds_of_python


def sample(meter, env, envs, fragment, kind=sb3.PPO):
    model = kind("MlpPolicy", make_vec_env(env, envs), n_steps=fragment, device="cpu")
    model.train = lambda: None
    _learn(meter, model, envs * fragment)


def ppo(meter, env, envs, fragment, minibatch, epochs, lstm=None, kind=sb3.PPO, **options):
    policy, group = _policy_and_envs(env, envs)
    if lstm:
        from sb3_contrib import RecurrentPPO

        kind, policy = RecurrentPPO, "MlpLstmPolicy"
        options["policy_kwargs"] = {"lstm_hidden_size": lstm, "shared_lstm": True, "enable_critic_lstm": False}
    model = kind(policy, group, n_steps=fragment, batch_size=minibatch, n_epochs=epochs, device="cpu", **options)
    _learn(meter, model, envs * fragment)


def off_policy(meter, kind, env, envs, fragment, batch, updates, buffer, starts, hidden=None, **options):
    model = kind(
        *_policy_and_envs(env, envs),
        train_freq=fragment,
        gradient_steps=updates,
        batch_size=batch,
        buffer_size=buffer,
        learning_starts=starts,
        policy_kwargs={"net_arch": hidden} if hidden else None,
        device="cpu",
        **options,
    )
    _learn(meter, model, envs * fragment, starts)


# Its DQN skips the network on exploring steps, so it gets the ε that most of a run has.
dqn, sac = partial(off_policy, kind=sb3.DQN, exploration_initial_eps=0.05), partial(off_policy, kind=sb3.SAC)


def replay_bytes(meter, capacity, shape, history):
    """With `optimize_memory_usage`, its smallest."""
    spaces = gymnasium.spaces.Box(0, 255, (history, *shape), np.uint8), gymnasium.spaces.Discrete(4)
    buffer = ReplayBuffer(capacity, *spaces, "cpu", optimize_memory_usage=True, handle_timeout_termination=False)
    meter.measure(lambda: sum(getattr(each, "nbytes", 0) for each in vars(buffer).values()) / capacity)


def worker_memory(meter, env, workers):
    group = make_vec_env(env, workers, vec_env_cls=SubprocVecEnv)
    try:
        group.reset()
        meter.measure(lambda: max(private_mib(process.pid) for process in group.processes))
    finally:
        group.close()


def cold_start(meter, env):
    script = (
        "import gymnasium, stable_baselines3, contenders.envs as envs;"
        f"stable_baselines3.PPO('MlpPolicy', envs.ExitAtFirstStep(gymnasium.make({env!r}))).learn(1)"
    )
    meter.measure(lambda: seconds_of_python("-c", script))


class _Timing(BaseCallback):
    def __init__(self, meter, steps, starts):
        super().__init__()
        self._meter, self._steps, self._starts = meter, steps, starts

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        if self.num_timesteps > self._starts:
            self._meter.tick(self._steps)


def _learn(meter, model, steps, starts=0):
    model.learn(10**9, _Timing(meter, steps, starts))


def _policy_and_envs(env, count):
    if not env.startswith("ALE/"):
        return "MlpPolicy", make_vec_env(env, count)

    def preprocessed():
        game = gymnasium.make(f"ale_py:{env}", frameskip=1)
        return gymnasium.wrappers.AtariPreprocessing(game, grayscale_newaxis=True)

    return "CnnPolicy", VecFrameStack(make_vec_env(preprocessed, count), 4)
