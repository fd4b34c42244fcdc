"""Whatever is wrong with a game or its cast, the message names the agent."""

from functools import partial

import numpy as np
import pytest
from games.plays import AtOnce, Duel, InTurns, Scene, game, sample
from gymnasium import spaces
from training.small_runs import small

import swath
from swath.errors import EnvOutputError

TWO = {"a": swath.RandomPolicy(), "b": swath.RandomPolicy()}
PAIR = {"a_0": 0, "b_1": 0}
OVER = Scene(PAIR, None, dict.fromkeys(PAIR, "terminated"))


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (0, None, "agent b_1 has no observation"),
        (1, None, "agent b_1 has no reward"),
        (2, None, "agent b_1 has no termination"),
        (3, None, "agent b_1 has no truncation"),
        (0, np.zeros(2), r"for agent b_1, observation has shape \(2,\)"),
        (0, np.array([np.nan]), r"for agent b_1, observation\[0\] is nan"),
        (1, np.inf, "for agent b_1, reward is inf"),
        (1, [1, 2], "for agent b_1, reward is .* not one number"),
        (4, 7, "for agent b_1, the info is 7, not a dict"),
        (2, True, "agent b_1 is done but still in env.agents"),
        (4, {"action_mask": [1, 1, 1]}, "for agent b_1, some infos have an action_mask"),
    ],
)
def test_a_bad_value_names_the_env_the_step_and_the_agent(part, value, message):
    class Faulty(Duel):
        def step(self, actions):
            result = super().step(actions)
            if self is envs[1] and self._t == 2:
                result[part]["b_1"] = value
                if value is None:
                    del result[part]["b_1"]
            return result

    envs = [Faulty(), Faulty(), Faulty()]
    with pytest.raises(EnvOutputError, match=rf"\(env 1\) at step 2 of its episode: {message}"):
        sample(partial(next, iter(envs)), envs_per_worker=3)


@pytest.mark.parametrize("kind", [AtOnce, InTurns])
@pytest.mark.parametrize("limit", [None, 2])
def test_an_agent_may_not_vanish(kind, limit):
    plot = [Scene(PAIR, "b_1"), *[Scene({"a_0": 0}, "a_0")] * 2, Scene({"a_0": 0}, None, {"a_0": "terminated"})]
    with pytest.raises(EnvOutputError, match=r"agent b_1 has (no termination|gone from env\.agents)"):
        sample(partial(kind, [plot]), max_episode_length=limit)


@pytest.mark.parametrize("kind", [AtOnce, InTurns])
def test_an_agent_may_not_come_back(kind):
    plot = [Scene(PAIR, "b_1"), Scene(PAIR, "a_0", {"b_1": "terminated"}), Scene(PAIR, "b_1"), OVER]
    with pytest.raises(EnvOutputError, match="agent b_1 has come back"):
        sample(partial(kind, [plot]))


def broken(kind, *arguments, **methods):
    return partial(type(kind.__name__, (kind,), methods), *arguments)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (partial(InTurns, [[Scene(PAIR, "c_2")]]), "agent c_2 is selected but is not in env.agents"),
        (partial(InTurns, [[OVER]]), "at reset: no agent is there to act"),
        (partial(AtOnce, [[Scene(PAIR), Scene(PAIR | {"c_2": np.nan})]]), "for agent c_2, reward is nan"),
        (broken(InTurns, [[Scene(PAIR, "a_0"), OVER]], _was_dead_step=lambda *_: None), r"agent a_0 is done, but step"),
        (broken(Duel, reset=lambda *_, **__: {}), r"reset must return \(observations, infos\)"),
        (broken(Duel, step=lambda *_: None), "step must return five dicts"),
    ],
)
def test_a_broken_contract_is_named(env, message):
    with pytest.raises(EnvOutputError, match=message):
        sample(env)


def text_for_b(self, agent):
    return spaces.Text(3) if agent == "b_1" else spaces.Discrete(3)


@pytest.mark.parametrize(
    ("env", "policy", "options", "message"),
    [
        (Duel, {"a": TWO["a"]}, {}, "agent b_1 has no policy; the policies are a"),
        (AtOnce, {"a": TWO["a"]}, {}, r"agent b_\d has no policy"),
        (Duel, TWO, {"policy_for": lambda agent: "bb"}, "agent a_0 is given the unknown policy bb; did you mean b"),
        (Duel, TWO, {"policy_for": lambda agent: {"a_0": "a"}[agent]}, "for agent b_1, policy_for raised KeyError"),
        (Duel, TWO, {"policy_for": "a"}, "policy_for is a function of an agent"),
        (partial(Duel, b_sees=2), None, {}, "agents a_0 and b_1 cannot share the policy default"),
        (broken(Duel, observation_space=text_for_b), TWO, {}, "for agent b_1, observation has the unsupported"),
        (broken(Duel, action_space=text_for_b), TWO, {}, "for agent b_1, action has the unsupported"),
        (AtOnce, TWO, {"with_state": ["b"]}, "the critic of the policy b .* no state_space"),
    ],
)
def test_a_bad_cast_is_named(env, policy, options, message):
    with pytest.raises(swath.InputError, match=message):
        sample(env, policy, **options)


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        ("CartPole-v1", {"self_play": True}, "need a PettingZoo env"),
        (game(), {"policies": {"a": {}}}, "agent b_1 has no policy"),
        (game(), {"policies": {"a": {}, "b": {}, "c": {}}}, "the policy c plays no agent; the agents are a_0, b_1"),
        (game(b_sees=2), {"policies": {"all": {"agents": "*"}}}, "agents a_0 and b_1 cannot share the policy all"),
        (game(), {"policies": {"default": {"script": "random"}}}, "nothing to train"),
        (game(), {"policies": {"a": {}, "b": {"script": "randon"}}}, "did you mean random"),
        (game(), {"policies": {"a": {}, "b": {"script": "random", "frozen": "x"}}}, "policy b is both frozen and"),
        (game(), {"policies": {"a": {}, "b": {"frozen": "nowhere"}}}, "there is no policy at nowhere"),
        (game(), {"policies": {"a": {}}, "self_play": True}, "leave out policies"),
        (game(b_sees=2), {"self_play": True}, "same spaces, unlike a_0 and b_1"),
        (game(), {"self_play": {"teams": ["*"]}}, "two teams or more"),
        (game(), {"self_play": {"teams": ["a_*", "b_2"]}}, "team b_2 has no agent; did you mean b_1"),
        (broken(Duel, observation_space=text_for_b), {}, "for agent b_1, observation has the unsupported"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(env, changes, message, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        swath.train(small(env, **changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_scripted_policy_that_another_has_left_no_agent_is_warned_of(tmp_path, caplog):
    swath.train(small(game(), 16, policies={"all": {"agents": "*"}, "b": {"script": "random"}}), tmp_path)
    assert "the policy b plays none of a_0, b_1" in caplog.text


def test_frames_cannot_be_kept_from_a_game_that_renders_none():
    class Dark(Duel):
        def render(self):
            return None

    with pytest.raises(swath.InputError, match="renders no frames"):
        sample(Dark, keep_frames=True)
