import numpy as np
import pytest
from games.plays import Duel, sample
from gymnasium import spaces

import swath
from swath import MultiAgentEpisode
from swath.files.states import load_state, save_state


@pytest.fixture
def game():
    """The turns are a b a a b, and b is yet to move. An observation is 10 + its env step, an action 20 +."""
    game = MultiAgentEpisode("g", observation_space={"a": spaces.Discrete(5, start=10)})
    game.add_env_reset({"a": 10}, {"a": {"first": True}})
    for t, (mover, following) in enumerate(["ab", "ba", "aa", "ab"]):
        game.add_env_step({following: 11 + t}, {mover: 20 + t}, {"a": 1, "b": 0.5})
    return game


@pytest.mark.parametrize(
    ("getter", "arguments", "options", "expected"),
    [
        ("observations", (), {}, {"a": [10, 12, 13], "b": [11, 14]}),
        ("observations", (-1,), {}, {"b": 14}),
        ("observations", (-1,), {"env_steps": False}, {"a": 13, "b": 14}),
        ("observations", (2,), {"env_steps": False}, {"a": 13}),
        ("observations", (1,), {"fill": 0}, {"a": 0, "b": 11}),
        ("observations", ([3, 0],), {}, {"a": [13, 10]}),
        ("observations", (slice(1, 4),), {}, {"a": [12, 13], "b": [11]}),
        ("observations", (slice(-7, None), "b"), {"fill": 0}, {"b": [0, 0, 0, 11, 0, 0, 14]}),
        ("observations", (np.int64(9), ["a"]), {"fill": 0}, {"a": 0}),
        ("observations", (2, "a"), {"one_hot_discrete": True}, {"a": [0, 0, 1, 0, 0]}),
        ("actions", (), {}, {"a": [20, 22], "b": [21]}),
        ("actions", (-2,), {}, {"a": 22}),
        ("actions", (-1,), {}, {}),
        ("actions", (slice(None),), {"fill": -1}, {"a": [20, -1, 22, -1], "b": [-1, 21, -1, -1]}),
        ("rewards", (), {}, {"a": [2, 1], "b": [2]}),
        ("infos", (0,), {}, {"a": {"first": True}}),
    ],
)
def test_getters_go_by_env_steps_or_by_an_agents_own(game, getter, arguments, options, expected):
    np.testing.assert_equal(getattr(game, f"get_{getter}")(*arguments, **options), expected)


def test_counts_and_returns_leave_out_what_is_pending(game):
    assert (len(game), game.agent_steps(), game.agent_ids, game.get_agents_to_act()) == (4, 3, ["a", "b"], ["b"])
    assert (game.pending_actions, game.pending_rewards) == ({"a": 23}, {"a": 1})
    assert (game.get_return(), game.get_return(include_pending=True)) == (5, 6)


def test_a_cut_keeps_what_is_pending_and_leaves_the_game_alone(game):
    before, chunk = game.get_state(), game.cut(len_lookback_buffer=1)
    chunk.add_env_step({"a": 15}, {"b": 24}, {"a": 0.25})
    assert (chunk.env_t_started, len(chunk)) == (4, 1)
    assert (chunk.get_actions(), chunk.get_rewards()) == ({"a": [23], "b": []}, {"a": [1.25], "b": []})
    assert chunk.get_observations(slice(-4, 1), neg_index_as_lookback=True) == {"a": [12, 13], "b": [11, 14]}
    assert game.get_state() == before


@pytest.mark.parametrize("flag", ["terminateds", "truncateds"])
def test_all_ends_every_agent_and_one_without_an_observation_repeats_its_last(game, flag):
    game.add_env_step({"b": 15, "c": 15}, {"b": 24}, {"a": -3}, **{flag: {"__all__": True}})
    assert (game.get_observations(-1), game.get_rewards(-1, env_steps=False)) == ({"a": 13, "b": 15}, {"a": -2, "b": 0})
    assert (game.is_terminated, game.is_truncated) == (flag == "terminateds", flag == "truncateds")
    for misuse in (game.cut, lambda: game.add_env_step({}, {}, {})):
        with pytest.raises(swath.InputError, match="has ended"):
            misuse()


def test_values_are_copied():
    game, buffer = MultiAgentEpisode(), np.zeros(1)
    game.add_env_reset({"a": buffer})
    buffer += 1
    game.add_env_step({"b": buffer}, {"a": buffer}, {}, extra_model_outputs={"a": {"value": buffer}})
    buffer += 1
    game.add_env_step({"a": buffer}, {"b": 0}, {})
    stored = game.get_observations(), game.get_actions(0), game.get_extra_model_outputs("value", 0)
    np.testing.assert_equal(stored, ({"a": [[0], [2]], "b": [[1]]}, {"a": [1]}, {"a": [1]}))


def test_a_tuple_may_be_an_agent_or_several():
    game = MultiAgentEpisode()
    game.add_env_reset({(0, 1): "pair", 0: "zero", 1: "one"})
    assert game.get_observations(0, (0, 1)) == {(0, 1): "pair"}
    assert game.get_observations(0, (1, 0)) == {0: "zero", 1: "one"}


def test_the_state_of_a_game_without_spaces_fits_a_file(game, tmp_path):
    game.observation_space, game.agent_episodes["a"].observation_space = {}, None
    save_state(tmp_path / "game", game.get_state())
    assert MultiAgentEpisode.from_state(load_state(tmp_path / "game")).get_state() == game.get_state()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: x.add_env_reset({"a": 0}), "already reset"),
        (lambda x: x.add_env_step({"a": 0}, {}, {}), "needs an action of agent b"),
        (lambda x: x.add_env_step({}, {"a": 0, "b": 0}, {}), "no observation for agent a to act on"),
        (lambda x: x.add_env_step({}, {"b": 0}, {"a": 1, "b": "much"}), "for agent b, a reward must be one number"),
        (lambda x: x.add_env_step({}, {"b": 0}, 1.0), "rewards must be a dict keyed by agent"),
        (lambda x: x.add_env_step({}, {"b": 0}, {}, terminateds=True), "terminateds must be a dict"),
        (lambda x: x.add_env_step({}, {"b": 0}, {}, extra_model_outputs={"b": {"v": 1}}), r"agent b, but got \['v'\]"),
        (lambda x: x.get_actions(0, "c"), "has no agent c"),
        (lambda x: x.get_extra_model_outputs("value"), "unknown extra model output value"),
        (lambda x: x.cut(-1), "len_lookback_buffer must be"),
        (lambda x: x.concat_episode(x), "ends at env_t=4; the next starts at env_t=0"),
        (lambda x: x.concat_episode(MultiAgentEpisode("other")), "with the id other"),
        (lambda x: MultiAgentEpisode().add_env_step({}, {}, {}), "call add_env_reset first"),
        (lambda x: MultiAgentEpisode().add_env_reset({}), "at least one agent"),
        (lambda x: x.from_batches(sample("CartPole-v1", fragment_length=1)), "for a PettingZoo env"),
        (lambda x: x.from_batches(sample(Duel, fragment_length=1))[0].cut(), "comes from batches"),
    ],
)
def test_misuse_is_named_and_changes_nothing(game, misuse, message):
    before = game.get_state()
    with pytest.raises(swath.InputError, match=message):
        misuse(game)
    assert game.get_state() == before


def test_an_env_step_that_has_not_happened_is_an_index_error(game):
    with pytest.raises(IndexError, match="index 4 is outside the 4 env steps"):
        game.get_actions(4)


@pytest.mark.parametrize(("observations", "rewards"), [({"a": 0}, {}), ({}, {"a": 1})])
def test_an_agent_that_is_done_takes_nothing_more_even_after_a_cut(game, observations, rewards):
    game.add_env_step({"b": 15}, {"b": 24}, {}, terminateds={"a": True})
    chunk = game.cut()
    chunk.add_env_step({"b": 16}, {"b": 25}, {"a": 0}, terminateds={"a": True})
    with pytest.raises(swath.InputError, match="agent a, which is done"):
        chunk.add_env_step(observations, {"b": 26}, rewards)
