"""Envs and connectors for any row. The envs check all that they are given. Worker processes import them from here."""

import cloudpickle
import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import swath
from swath import nested

AGENTS = ("left", "right")


def space_of(kind, only=None):
    """A nested space has fields of every kind, or `only` the `box` or `discrete` ones that an algorithm takes."""
    if kind == "nested":
        first, second, third = (space_of(only or each) for each in ("box", "discrete", "multi_discrete"))
        return spaces.Dict(one=first, two=spaces.Tuple([second, third]))
    return {
        "box": spaces.Box(2, 3, (2,), np.float32),
        "image": spaces.Box(0, 255, (6, 6, 2), np.uint8),
        "discrete": spaces.Discrete(4, start=5),
        "multi_discrete": spaces.MultiDiscrete([2, 3], start=[1, -1]),
        "multi_binary": spaces.MultiBinary(3),
    }[kind]


def choices(space, action):
    """For each choice in a space: the index that the action took, and how many there are."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keys = sorted(space) if isinstance(space, spaces.Dict) else range(len(space))
        return [choice for key in keys for choice in choices(space[key], action[key])]
    if isinstance(space, spaces.Discrete):
        return [(action - space.start, space.n)]
    return list(zip(action - space.start, space.nvec, strict=True)) if isinstance(space, spaces.MultiDiscrete) else []


class Rules:
    """Random observations and masks. Episodes have 3 to 7 steps, and those of odd length are truncated.

    `pay` is the environment parameter: with `needs_pay`, a step at its default is an error.
    """

    metadata = {"render_modes": []}  # noqa: RUF012

    def __init__(self, observation, action, mask="none", needs_pay=False, may_step=True):
        self.seen, self.actions = space_of(*observation), space_of(*action)
        self._mask, self._needs_pay, self._may_step, self.pay = mask, needs_pay, may_step, 1.0
        self._sizes = [count for _, count in choices(self.actions, self.actions.sample())] or [3]
        self.observations = self.seen
        if mask == "observation":
            self.observations = spaces.Dict(
                observation=self.seen, action_mask=spaces.MultiBinary(int(sum(self._sizes)))
            )

    def begin(self, rng):
        self.rng, self.t, self.length, self.legal = rng, 0, rng.integers(3, 8), {}
        self.seen.seed(int(rng.integers(2**31)))

    def show(self, agent=None):
        observation, info = self.seen.sample(), {"pay": self.pay}
        self.legal[agent] = [self.rng.permutation(size) < size / 2 for size in self._sizes]
        mask = np.concatenate(self.legal[agent]).astype(np.int8)
        if self._mask == "observation":
            return {"observation": observation, "action_mask": mask}, info
        return observation, info | ({"action_mask": mask} if self._mask == "info" else {})

    def reward(self, action, agent=None):
        assert self._may_step, "a run that is to be refused took a step"
        assert self._needs_pay == (self.pay != 1.0), f"pay is {self.pay}"
        assert self.actions.contains(action), f"{action} is not in {self.actions}"
        if self._mask != "none":
            for (index, _), legal in zip(choices(self.actions, action), self.legal[agent], strict=True):
                assert legal[index], f"{action} is illegal"
        return self.pay * self.rng.random()

    def advance(self):
        self.t += 1
        over = bool(self.t >= self.length)
        return over and self.t % 2 == 0, over and self.t % 2 == 1


class Solo(Rules, gymnasium.Env):
    def __init__(self, **rules):
        super().__init__(**rules)
        self.observation_space, self.action_space = self.observations, self.actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin(self.np_random)
        return self.show()

    def step(self, action):
        reward, (observation, info) = self.reward(action), self.show()
        return observation, reward, *self.advance(), info


class Game(Rules):
    possible_agents = AGENTS

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def deal(self):
        shown = {agent: self.show(agent) for agent in AGENTS}
        return [{agent: shown[agent][part] for agent in AGENTS} for part in (0, 1)]


class AtOnce(Game, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(np.random.default_rng(seed))
        self.agents = list(AGENTS)
        return tuple(self.deal())

    def step(self, actions):
        rewards = {agent: self.reward(actions[agent], agent) for agent in AGENTS}
        (observations, infos), flags = self.deal(), self.advance()
        self.agents = [] if any(flags) else self.agents
        return observations, rewards, *(dict.fromkeys(AGENTS, flag) for flag in flags), infos


class InTurns(Game, AECEnv):
    """Each move pays the other agent, whose step is pending then."""

    def reset(self, seed=None, options=None):
        self.begin(np.random.default_rng(seed))
        self.agents, self._cumulative_rewards = list(AGENTS), dict.fromkeys(AGENTS, 0.0)
        self.turn(False, False)

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
        else:
            reward, flags = self.reward(action, agent), self.advance()
            self.turn(*flags)
            self._cumulative_rewards[agent] = 0.0
            self._cumulative_rewards[self.agent_selection] += reward

    def turn(self, terminated, truncated):
        self.terminations, self.truncations = dict.fromkeys(AGENTS, terminated), dict.fromkeys(AGENTS, truncated)
        self.rewards, self.agent_selection = dict.fromkeys(AGENTS, 0.0), AGENTS[self.t % 2]
        self.shown, self.infos = self.deal()

    def observe(self, agent):
        return self.shown[agent]


class Batch(gymnasium.vector.VectorWrapper):
    parameter_names = ("pay",)

    def set_parameters(self, values, envs):
        for env, pay in zip(envs, values["pay"].tolist(), strict=True):
            self.env.envs[env].pay = pay

    def get_state(self):
        return np.frombuffer(cloudpickle.dumps(self.env), np.uint8)

    def set_state(self, state):
        self.env = cloudpickle.loads(state.tobytes())


def make(agents="one", num_envs=None, **rules):
    kind = {"one": Solo, "parallel": AtOnce, "turns": InTurns}[agents]
    if num_envs and kind is Solo:
        return Batch(gymnasium.vector.SyncVectorEnv([lambda: Solo(**rules)] * num_envs))
    return kind(**rules)


@swath.connector()
def on_batches(observations):
    xp = swath.namespace(nested.leaves(observations)[0])
    return nested.map_leaves(lambda field: xp.concat([field, field], axis=-1), observations)


@swath.connector(lookback=2, on_episodes=True)
def on_episodes(episode):
    now = episode.get_observations(-1, one_hot_discrete=True)
    return {"now": now, "earned": np.float32([sum(episode.get_rewards(slice(-2, None), fill=0))])}
