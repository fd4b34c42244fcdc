import numpy as np

import swath
from benchmarks.connect_four import LINES, win_or_block


def test_each_player_sees_its_own_side_to_the_end_and_the_winner_is_paid():
    with swath.Sampler(swath.WorkerFactory("pgx/connect_four", 1, 8, 16), swath.RandomPolicy()) as sampler:
        episodes = sampler.sample(episodes=24).episodes()
    assert len(episodes) == 48
    for episode in episodes:
        seen, actions = episode.get_observations(), episode.get_actions()
        boards = seen["observation"]
        own = np.diff(boards[..., 0].sum(axis=1), axis=0)
        np.testing.assert_array_equal(own, np.eye(7)[actions])
        np.testing.assert_array_equal(seen["action_mask"][:-1], boards[:-1, 0].sum(axis=-1) == 0)
        wins, loses = (boards[-1, ..., side].ravel()[LINES].all(axis=1).any() for side in (0, 1))
        assert episode.is_terminated
        assert episode.get_rewards().tolist() == [0] * (len(episode) - 1) + [int(wins) - int(loses)]


def test_the_benchmarks_opponent_wins_before_it_blocks():
    board, rng = np.zeros((6, 7, 2), np.int8), np.random.default_rng(0)
    seen = {"observation": board, "action_mask": np.ones(7)}
    board[5, :3, 1], board[4:, 6, 0] = 1, 1
    assert {win_or_block(seen, rng) for _ in range(20)} == {3}
    board[3, 6, 0] = 1
    assert {win_or_block(seen, rng) for _ in range(20)} == {6}


def test_self_play_learns_and_resumes_exactly(tmp_path):
    config = {"env": "pgx/tic_tac_toe", "self_play": True, "connectors": ["flatten"], "horizon": 60_000}
    config |= {"sampling": {"envs_per_worker": 128, "fragment_length": 16}, "evaluation": {"episodes": 200}}
    whole = swath.train(config | {"stop": {"steps": 60_000}}, tmp_path / "whole")
    assert whole.history[-1]["evaluation_win_rate"] > 0.65  # random play wins 44%
    swath.train(config | {"stop": {"steps": 30_000}}, tmp_path / "parts")
    np.testing.assert_equal(swath.resume(tmp_path / "parts", 60_000).policy.get_weights(), whole.policy.get_weights())


def test_a_game_of_one_player_is_an_ordinary_env(caplog):
    with swath.Sampler(swath.WorkerFactory("pgx/minatar-breakout", 1, 4, 64), swath.RandomPolicy()) as sampler:
        assert len(sampler.sample().finished()) > 4
    assert not caplog.text
