"""Small tabular runs, and trainers to feed by hand."""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import swath
from swath.config.algorithms import find_algorithm
from swath.envs.group import Spaces

CONTROL = ["q_learning", "sarsa", "expected_sarsa"]
PREDICTION = ["td_prediction", "monte_carlo"]
PLANNING = ["dyna_q", "dyna_q_plus", "prioritized_sweeping"]
ALL = CONTROL + PREDICTION + PLANNING


class Ring(gymnasium.Env):
    """Five states and three actions, with chance in rewards and moves. Episodes end both ways."""

    observation_space, action_space = Discrete(5), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.t = int(self.np_random.integers(5)), 0
        return self.state, {}

    def step(self, action):
        self.state, self.t = int(self.state + action + self.np_random.integers(2)) % 5, self.t + 1
        return self.state, float(self.np_random.normal()), self.np_random.random() < 0.08, self.t >= 11, {}


class Record:
    def __init__(self):
        self.batches, self.episodes = [], []

    def after_sampling(self, run, batch):
        self.batches.append(batch)

    def on_episode_end(self, run, episode):
        self.episodes.append(episode)


def train(env, algorithm, out=None, hooks=(), envs=1, fragment=1, **more):
    config = {
        "env": env,
        "algorithm": algorithm,
        "sampling": {"envs_per_worker": envs, "fragment_length": fragment} | more.pop("sampling", {}),
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False, "every": 10_000},
    }
    with tempfile.TemporaryDirectory() as folder:
        return swath.train(config | more, out or Path(folder, "run"), hooks=list(hooks))


class Fed:
    """A trainer that learns from what it is given."""

    def __init__(self, name, env=None, envs=1, workers=1, **settings):
        self.algorithm = find_algorithm(name)(**settings)
        env = env or Spaces(Ring.observation_space, Ring.action_space)
        self.trainer = self.algorithm.start(swath.Setup(env, envs=envs, workers=workers))
        self.policy, self.table = self.trainer.policy, self.trainer.policy.table

    def learn(self, *batches):
        for batch in batches:
            self.trainer.update(batch, self.algorithm.schedulable())
        return self.table


def episode(states, rewards, ending=None, actions=None, **more):
    """A batch of one chunk."""
    flags = {"terminated": ending in ("terminated", "both"), "truncated": ending in ("truncated", "both")}
    chunk = swath.Episode(observations=states, actions=actions or [0] * len(rewards), rewards=rewards, **flags, **more)
    return swath.EpisodeBatch.from_episodes([chunk])


def random_play(env, steps, envs=1, fragment=None):
    with swath.Sampler(swath.WorkerFactory(env, 1, envs, fragment or steps), swath.RandomPolicy()) as sampler:
        return [sampler.sample() for _ in range(steps // (fragment or steps))]


def greedy_episode(policy, env, limit=100):
    """Its length and return."""
    env, player, rewards = gymnasium.make(env), policy.player(), []
    observation, over = env.reset()[0], False
    while not over and len(rewards) < limit:
        observation, reward, over, _, _ = env.step(player.act(observation))
        rewards.append(reward)
    return len(rewards), np.sum(rewards)
