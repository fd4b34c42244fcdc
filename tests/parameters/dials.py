"""Envs that show their parameters in what they observe and pay. Worker processes import them from here."""

import gymnasium
import numpy as np


class Dial(gymnasium.Env):
    """Observes (size, task, step). Each episode lasts `steps`, and its last step pays `size + 10 * boost`."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, steps=4, noise=0.0):
        self.size, self.boost, self.steps, self.label = 1.0, 0.0, steps, "plain"
        self._task, self._noise = 0, noise

    def set_task(self, task):
        self._task = task

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._t = 0
        return self._observe(), {}

    def step(self, action):
        self._t += 1
        over = self._t >= self.steps
        reward = over * (self.size + 10 * self.boost + self._noise * self.np_random.random())
        return self._observe(), reward, over, False, {"twice": 2 * self.size}

    def _observe(self):
        return np.array([self.size, self._task, self._t])


class Tagged(gymnasium.Wrapper):
    """Takes anything at all as its `tag`."""

    def __init__(self, env=None, tag=None):
        super().__init__(env or Dial(steps=1))
        self.tag = tag


def wrapped(steps=4):
    return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.wrappers.TimeLimit(Dial(steps), 1000))


def config(parameters, steps, envs=1, fragment=4, kwargs=None, **sections):
    """A run that costs next to nothing. Each of its episodes is one step, unless `kwargs` say otherwise."""
    sampling = {"envs_per_worker": envs, "fragment_length": fragment} | sections.pop("sampling", {})
    return {
        "env": {"id": "parameters.dials:Dial", "kwargs": kwargs or {"steps": 1}},
        "framework": "torch",
        "algorithm": {"epochs": 1},
        "network": {"hidden": [4]},
        "sampling": sampling,
        "environment_parameters": parameters,
        "stop": {"steps": steps},
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False, "every": 1},
    } | sections


def lessons(*values, **criteria):
    criteria = {"signal_smoothing": False} | criteria
    earlier = [{"value": value, "completion_criteria": criteria} for value in values[:-1]]
    return {"curriculum": [*earlier, {"value": values[-1]}]}
