"""Games that follow a plot, and what each agent should make of one. Worker processes import them from here."""

import random
from dataclasses import dataclass, field

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st
from pettingzoo import AECEnv, ParallelEnv

import swath

SEEN, CHOICE = spaces.Box(-np.inf, np.inf, (4,), np.float32), spaces.Discrete(3)


@dataclass
class Scene:
    """How things stand after one env step. Those in `pay` are present; `mover` is next if they take turns."""

    pay: dict
    mover: str | None = None
    ends: dict = field(default_factory=dict)

    @property
    def living(self):
        return [agent for agent in self.pay if agent not in self.ends]


def random_plot(rng):
    """Agents join, leave and are paid at random. Rewards are quarters, so that their sums are exact."""
    names, length = (f"{'ab'[number % 2]}_{number}" for number in range(99)), rng.randint(1, 8)
    plot = [Scene({next(names): 0.0 for _ in range(rng.randint(1, 3))})]
    while living := plot[-1].living:
        plot[-1].mover = rng.choice(living)
        last = len(plot) == length
        leaving = [agent for agent in living if last or rng.randint(0, 5) == 5]
        joining = [] if last else [next(names) for _ in range(rng.choice([0, 0, 1, 2]))]
        pay = {agent: rng.randint(-8, 8) / 4 for agent in living + joining}
        plot.append(Scene(pay, None, {agent: rng.choice(["terminated", "truncated"]) for agent in leaving}))
    return plot


plots = st.randoms(use_true_random=False).map(random_plot)


def lives(plot, in_turns, until=None, limit=None):
    """For each agent with a complete step by env step `until`: when it observed, its rewards, and how it ended."""
    scenes, found = list(enumerate(plot))[: None if until is None else until + 1], {}
    for agent in {agent for scene in plot for agent in scene.pay}:
        present = [(t, scene) for t, scene in scenes if agent in scene.pay]
        times = [t for t, scene in present if not in_turns or agent in (scene.mover, *scene.ends) or t == limit]
        if len(times) > 1:
            spans = zip([-1, *times[1:-1]], times[1:], strict=True)
            rewards = [sum(scene.pay[agent] for t, scene in present if start < t <= stop) for start, stop in spans]
            ending = plot[times[-1]].ends.get(agent, "truncated" if times[-1] == limit else None)
            found[agent] = times, rewards, ending
    return found


def lives_in(game):
    """The same, as a `MultiAgentEpisode` has it."""
    return {
        agent: (
            [int(observation[2]) for observation in episode.observations],
            list(episode.rewards),
            "terminated" if episode.is_terminated else "truncated" if episode.is_truncated else None,
        )
        for agent, episode in game.agent_episodes.items()
        if len(episode)
    }


class Play:
    """An agent observes (a number for the game, its own number, the env step, its last action)."""

    metadata = {}  # noqa: RUF012

    def __init__(self, plots=None, possible_agents=None):
        self.plots, self.played = plots, []
        if possible_agents:
            self.possible_agents = possible_agents

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return CHOICE

    def begin(self, seed):
        rng = random.Random(seed)
        self.plot = rng.choice(self.plots) if self.plots else random_plot(rng)
        self.mark, self.t, self.last_actions = rng.random(), 0, {}
        self.played.append([self.plot, 0])

    def advance(self, actions):
        self.last_actions |= actions
        self.t = self.played[-1][1] = self.t + 1
        return self.plot[self.t]

    def sight(self, agent):
        return self.mark, int(agent.split("_")[1]), self.t, self.last_actions.get(agent, -1)

    def flags(self, scene):
        return [{agent: scene.ends.get(agent) == how for agent in scene.pay} for how in ("terminated", "truncated")]


class AtOnce(Play, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        return self.show(self.plot[0])

    def step(self, actions):
        assert list(actions) == self.agents
        observations, infos = self.show(scene := self.advance(actions))
        return observations, dict(scene.pay), *self.flags(scene), infos

    def show(self, scene):
        self.agents = scene.living
        observations = {agent: np.array(self.sight(agent), np.float32) for agent in scene.pay}
        return observations, {agent: {"t": self.t} for agent in scene.pay}


class InTurns(Play, AECEnv):
    """It writes every observation into one array."""

    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.buffer, self._cumulative_rewards = np.zeros(4, np.float32), {}
        self.show(self.plot[0])

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
        else:
            self._cumulative_rewards[agent] = 0.0
            self.show(self.advance({agent: action}))

    def show(self, scene):
        self.agents, self.rewards, self.agent_selection = list(scene.pay), dict(scene.pay), scene.mover
        self.terminations, self.truncations = self.flags(scene)
        self.infos = {agent: {"t": self.t} for agent in scene.pay}
        self._cumulative_rewards = {x: self._cumulative_rewards.get(x, 0.0) + paid for x, paid in scene.pay.items()}
        self._deads_step_first()

    def observe(self, agent):
        self.buffer[:] = self.sight(agent)
        return self.buffer


class Duel(ParallelEnv):
    """Each step pays `a_0` its action and `stake`, and `b_1` its action less 10. `b_1` may see more, and stay less."""

    metadata = {}  # noqa: RUF012
    state_space = spaces.Box(0, 99, (2,), np.float32)

    def __init__(self, steps=3, b_sees=1, b_steps=None):
        self.possible_agents, self.stake = ["a_0", "b_1"], 0.0
        self._steps, self._sizes = {"a_0": steps, "b_1": b_steps or steps}, {"a_0": 1, "b_1": b_sees}

    def observation_space(self, agent):
        return spaces.Box(0, 99, (self._sizes[agent],), np.float32)

    def action_space(self, agent):
        return CHOICE

    def state(self):
        return np.array([self._t, 7], np.float32)

    def reset(self, seed=None, options=None):
        self.agents, self._t = list(self.possible_agents), 0
        return self._show(self.agents)

    def step(self, actions):
        self._t += 1
        self.agents = [agent for agent in actions if self._t < self._steps[agent]]
        rewards = {agent: action + (self.stake if agent == "a_0" else -10.0) for agent, action in actions.items()}
        observations, infos = self._show(actions)
        ended = {agent: agent not in self.agents for agent in actions}
        return observations, rewards, ended, dict.fromkeys(actions, False), infos

    def _show(self, agents):
        return {x: np.full(self._sizes[x], self._t, np.float32) for x in agents}, {x: {} for x in agents}


class Always(swath.RandomPolicy):
    def __init__(self, action=0):
        self.action = action

    def act(self, view):
        return np.full(len(view), self.action), {}

    def set_weights(self, weights):
        self.action = int(weights["action"])


def always_two(observation):
    return 2


def by_letter(agent):
    return agent[0]


def sampler_of(env, policy=None, backend="local", **options):
    return swath.Sampler(swath.WorkerFactory(env, **options), policy or swath.RandomPolicy(), backend)


def sample(env, policy=None, steps=None, episodes=None, **options):
    with sampler_of(env, policy, **options) as sampler:
        return sampler.sample(steps, episodes=episodes)


def contents(batches):
    return {name: (batch.columns, batch.chunks.table()) for name, batch in batches.items()}


def game(name="Duel", **kwargs):
    return {"id": f"{__name__}:{name}", "kwargs": kwargs}
