"""What a checkpoint holds of running episodes, and the state of a game that is over."""

from functools import partial

import numpy as np
import pytest
from games.plays import Duel, contents, sampler_of
from gymnasium import spaces
from safetensors import safe_open
from toy_envs import CountingEnv
from training.small_runs import small_ppo

import swath
from swath import nested
from swath.files.states import load_state, save_state

TWO = {"a": swath.RandomPolicy(), "b": swath.RandomPolicy()}
ACTIONS = {
    "a_0": spaces.Box(-1, 1, (2,)),
    "b_1": spaces.Dict(x=spaces.Discrete(3), y=spaces.Tuple([spaces.Box(0, 1, ()), spaces.MultiBinary(2)])),
}


class Adding(Duel):
    """Each agent is paid the sum of all its actions so far, so that one wrong action shows."""

    def action_space(self, agent):
        return ACTIONS[agent]

    def reset(self, seed=None, options=None):
        self.sums = dict.fromkeys(ACTIONS, 0.0)
        return super().reset()

    def step(self, actions):
        for agent, action in actions.items():
            self.sums[agent] += sum(float(np.sum(leaf)) for leaf in nested.leaves(action))
        observations, _, *rest = super().step(dict.fromkeys(actions, 0))
        return observations, {agent: self.sums[agent] for agent in actions}, *rest


def test_a_games_running_actions_take_no_more_tensors_as_it_goes_on(tmp_path):
    start, counts = partial(sampler_of, partial(Adding, 90, b_steps=50), TWO, fragment_length=20), []
    with start() as sampler:
        for _ in range(2):
            sampler.sample()
            save_state(tmp_path / "state", sampler.get_state())
            with safe_open(tmp_path / "state", "np") as file:
                counts.append(len(file.keys()))
        assert counts[0] == counts[1]
        sampler.sample()
        save_state(tmp_path / "state", sampler.get_state())
        with start() as restored:
            assert restored.set_state(load_state(tmp_path / "state")) is None
            np.testing.assert_equal(
                contents(restored.sample())["a"][0]["rewards"], contents(sampler.sample())["a"][0]["rewards"]
            )


def test_the_work_of_saving_long_episodes_does_not_grow_with_their_steps(monkeypatch):
    def calls(steps):
        made = []
        with sampler_of(partial(CountingEnv, [10**6]), envs_per_worker=4, fragment_length=steps) as sampler:
            sampler.sample()
            with monkeypatch.context() as patch:
                patch.setattr(nested, "take", lambda *arguments, take=nested.take: made.append(1) or take(*arguments))
                sampler.get_state()
        return len(made)

    assert calls(200) == calls(10)


class Forgetful(Duel):
    def state(self):
        return np.array([self._t, len(self.agents) / len(self.agents)], np.float32)


@pytest.mark.parametrize(("env", "last"), [(Duel, 3), (Forgetful, 2)])
def test_the_state_before_stands_in_where_a_finished_game_has_none(env, last):
    with sampler_of(env, with_state=["default"]) as sampler:
        episode, _ = sampler.sample(episodes=1).episodes()
    assert episode.get_observations()["state"][:, 0].tolist() == [0, 1, 2, last]


@pytest.mark.slow
def test_mappo_trains_on_multiwalker(tmp_path):
    config = small_ppo(
        "sisl/multiwalker-v10", 512, network={"critic_only": ["state"]}, sampling={"fragment_length": 128}
    )
    assert swath.train(config, tmp_path).metrics["episodes"] > 0
