"""Each reward is credited once, in whatever form it comes."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from games import plays
from games.plays import Duel, InTurns, Scene
from pettingzoo.utils import parallel_to_aec
from sampling.probes import sample, sampler_of
from toy_envs import CountingEnv

from swath.errors import EnvOutputError


class Level(Duel):
    """Pays everyone 1 a round, and `extra` besides."""

    render_mode = None

    def __init__(self, extra=(), form=float, **options):
        super().__init__(**options)
        self.extra, self.form = dict(extra), form

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, self.extra | {agent: self.form(1) for agent in rewards}, *rest


def returns(batch):
    return {episode.agent_id: episode.get_return() for episode in batch.episodes()}


@pytest.mark.parametrize("form", [float, lambda x: np.array([x])], ids=["number", "array"])
@pytest.mark.parametrize("moves", [2, 3, 4, 5, 6])
def test_a_game_of_turns_that_is_cut_within_a_round_pays_for_whole_rounds(moves, form):
    batch = plays.sample(lambda: parallel_to_aec(Level(steps=9, form=form)), episodes=1, max_episode_length=moves)
    assert returns(batch) == {"a_0": moves // 2, "b_1": moves // 2}


@pytest.mark.parametrize("limit", [None, 5])
def test_a_game_that_never_clears_its_cumulative_rewards_pays_each_once(limit):
    class Hoarding(InTurns):
        def step(self, action):
            if action is None:
                return super().step(action)
            return self.show(self.advance({self.agent_selection: action}))

    plot = [Scene({"a_0": t and 1, "b_1": t and 2}, ("a_0", "b_1")[t % 2]) for t in range(7)]
    plot[-1].ends = {"a_0": "terminated", "b_1": "terminated"}
    batch = plays.sample(partial(Hoarding, [plot]), episodes=1, max_episode_length=limit)
    assert returns(batch) == {"a_0": limit or 6, "b_1": 2 * (limit or 6)}


@pytest.mark.parametrize("contract", [lambda env: env, parallel_to_aec], ids=["parallel", "turns"])
def test_a_reward_for_an_agent_that_has_finished_stops_the_run_unless_it_is_zero(contract):
    with pytest.raises(EnvOutputError, match="agent b_1 is paid 10 after it was done"):
        plays.sample(lambda: contract(Level({"b_1": 10}, b_steps=1)))
    assert returns(plays.sample(lambda: contract(Level({"b_1": 0}, b_steps=1)), episodes=1)) == {"a_0": 3, "b_1": 1}


def test_a_reward_from_before_an_agent_joins_goes_to_its_first_step():
    class Generous(plays.AtOnce):
        def step(self, actions):
            observations, rewards, *rest = super().step(actions)
            return observations, {"b_1": 5, "common": "no agent"} | rewards, *rest

    both = {"a_0": 0, "b_1": 1}
    plot = [Scene({"a_0": 0}), Scene({"a_0": 0}), Scene(both), Scene(both, None, dict.fromkeys(both, "terminated"))]
    assert returns(plays.sample(partial(Generous, [plot], list(both)), episodes=1)) == {"a_0": 0, "b_1": 7}


@pytest.mark.parametrize("form", [lambda x: np.array([x]), lambda x: [x], lambda x: np.array([x]) if x % 2 else x])
def test_a_reward_in_an_array_of_one_counts_and_repeats_after_a_restart(form):
    def env():
        return gymnasium.wrappers.TransformReward(CountingEnv(), form)

    with sampler_of(env, envs_per_worker=2, fragment_length=3) as first, sampler_of(env, envs_per_worker=2) as second:
        assert first.sample().steps().rewards.tolist() == [1, 2, 3] * 2
        assert second.set_state(first.get_state()) is None


def test_a_vector_env_may_give_rewards_and_flags_as_columns():
    class Columns(gymnasium.vector.VectorWrapper):
        def step(self, actions):
            observations, *columns, infos = super().step(actions)
            return observations, *(column[:, None] for column in columns), infos

    batch = sample(lambda: Columns(gymnasium.vector.SyncVectorEnv([CountingEnv] * 2)), episodes=2, envs_per_worker=2)
    assert batch.returns().tolist() == [15, 15]


def test_an_agent_that_is_paid_and_done_before_its_first_turn_gets_a_warning():
    fold = Scene({"a_0": -1, "b_1": 1}, "a_0", {"a_0": "terminated", "b_1": "terminated"})
    plot = [Scene({"a_0": 0, "b_1": 0}, "a_0"), fold]
    with pytest.warns(UserWarning, match="can be paid and done before it has acted"):
        assert returns(plays.sample(partial(InTurns, [plot]), episodes=1)) == {"a_0": -1}
