import re

import numpy as np
import pytest
from cli import rules
from cli.test_against import command

import swath
from swath.config.schema import SelfPlayConfig
from swath.evaluation.ratings import fit_ratings, performance
from swath.training.hooks.self_play import SelfPlay

GAME = "classic/tictactoe-v3"


def test_minimax_comes_before_win_or_block_and_that_before_random_play():
    entrants = "random", "cli.rules:minimax", "cli.rules:win_or_block"
    result = command("match", *entrants, "--env", GAME, "--games", 99, "--json")
    assert [each["name"] for each in result["ratings"]] == [*entrants[1:], "random"]
    assert result["ratings"][1]["low"] > result["ratings"][2]["high"]
    assert {x["wins"] + x["draws"] + x["losses"] for x in result["results"]} == {100}
    assert {each["losses"] for each in result["results"] if each["name"] == entrants[1]} == {0}


def test_seats_are_rotated():
    def first_free(observation):  # with which whoever begins wins
        return observation["action_mask"].argmax()

    result = swath.match({"a": first_free, "b": first_free}, 10, env=GAME)
    assert (result.results["a"]["b"], result.ratings["a"].value) == ((5, 0, 5), pytest.approx(1000))


def test_ratings_are_on_elos_scale_and_their_intervals_cover_the_truth():
    first, second = fit_ratings(np.array([[0, 1e6], [1e5, 0]]))
    assert (first.value, second.value) == pytest.approx((1200, 800), abs=0.01)
    assert performance([(1000, 10, 11), (1800, 1, 11)]) == pytest.approx(1400, abs=0.01)
    truth, rng, covered = np.array([800, 950, 1050, 1200]), np.random.default_rng(0), []
    for _ in range(200):
        wins = np.triu(rng.binomial(50, 1 / (1 + 10 ** ((truth - truth[:, None]) / 400))), 1)
        ratings = fit_ratings(wins + np.tril(50 - wins.T, -1))
        covered += [each.low <= value <= each.high for each, value in zip(ratings, truth, strict=True)]
    assert 0.92 < np.mean(covered) < 0.98
    assert np.isfinite([each.high for each in fit_ratings(np.array([[0, 9], [0, 0]]))]).all()


@pytest.mark.slow
def test_a_self_play_run_rates_itself_meets_its_scripts_and_its_checkpoints_are_ranked(tmp_path):
    self_play = {"every": 8000, "priority": 2, "scripts": ["random", rules.win_or_block], "script_share": 0.1}
    config = {"env": GAME, "self_play": self_play, "stop": {"steps": 60_000}, "checkpoint": {"every": 8000, "keep": 9}}
    run = swath.train(config, tmp_path)
    assert run.metrics["self_play/rating"] > 1100
    rates = run.to_frame().mean()
    assert rates["self_play/script_0/win_rate"] > 0.5 > rates["self_play/script_1/win_rate"]
    first, *_, last = map(str, sorted(tmp_path.glob("checkpoints/*")))
    assert list(swath.match([first, "random", last], 300).ratings) == [last, first, "random"]


def test_priority_draws_the_versions_that_win():
    hook = SelfPlay(SelfPlayConfig(priority=2), 0)
    hook.set_state(
        (
            [{}] * 3,
            {},
            {},
            np.random.default_rng(0).bit_generator.state,
            [[0, 89.5, 99], [0, 49.5, 99], [0, 0, 0]],
            0,
            0,
            {},
        )
    )
    assert np.bincount([hook._draw() for _ in range(5100)]) == pytest.approx([100, 2500, 2500], rel=0.2)


def test_a_run_with_a_policy_for_each_role_takes_either_side(tmp_path):
    config = {"env": "mpe/simple_tag-v4", "framework": "torch", "stop": {"steps": 1}, "evaluation": {"episodes": 0}}
    swath.train(config | {"sampling": {"envs_per_worker": 1}}, tmp_path)
    text = command("match", tmp_path, "random", "--team", "adversary_*", "--games", 4)
    assert [sum(map(int, each)) for each in re.findall(r" (\d)-(\d)-(\d)\b", text)] == [4, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["random", "--env", GAME], "from 2 to 100 entrants"),
        (["random", "random"], "name the game"),
        (["random", "random", "--env", "CartPole-v1"], "several agents"),
        (["random", "nowhere", "--env", GAME], "holds no run"),
        (["random", "random", "--env", GAME, "--team", "playr_1"], "did you mean player_1"),
        (["random", "tests/stored/format-2/ppo", "--env", GAME], "cannot play player_1"),
    ],
)
def test_a_match_that_cannot_be_played_is_refused(arguments, message):
    assert message in command("match", *arguments, status=2)
