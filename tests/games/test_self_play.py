from collections import Counter

import numpy as np
import pytest
from games.plays import game
from training.small_runs import metrics, small

import swath
from swath.envs.multi_agent.mapping import AgainstThePast
from swath.evaluation.outcomes import outcome


def test_a_share_of_games_has_one_team_against_the_past():
    casting, agents = AgainstThePast(["red_*", "blue_*"], 0.4), ["red_0", "red_1", "blue_0"]
    counts = Counter(" ".join(casting(agent, 2**61 + episode) for agent in agents) for episode in range(2000))
    expected = {"default default default": 1200, "default default past": 400, "past past default": 400}
    assert counts == pytest.approx(expected, abs=90)


@pytest.mark.parametrize(
    ("ours", "theirs", "result"),
    [([1], [0], ["win_rate"]), ([1, 1], [1.5], ["loss_rate"]), ([0, 2], [1], ["draw_rate"]), ([1], [], [])],
)
def test_the_side_with_the_higher_mean_return_wins(ours, theirs, result):
    assert [name for name, value in outcome(ours, theirs).items() if value] == result


def test_every_game_counts_once_though_its_agents_finish_in_different_batches(tmp_path):
    """`a_0` always earns more, and a game takes two batches. It is scored in the first batch of the next."""
    won = []

    @swath.hook("on_episode_end")
    def note(run, episode):
        won.append(episode.agent_id == "a_0")

    sampling = {"envs_per_worker": 1, "fragment_length": 2}
    config = small(game(steps=4, b_steps=1), 64, self_play={"share": 1}, sampling=sampling, logging={"every": 1})
    swath.train(config, tmp_path, hooks=[note])
    logged = [line["self_play/win_rate"] for line in metrics(tmp_path) if "self_play/win_rate" in line]
    assert logged == won[:-1]
    assert set(logged) == {0, 1}


def test_the_opponent_is_the_first_version_or_one_of_the_latest(tmp_path):
    versions, opponents = [], []

    class Watch:
        def after_sampling(self, run):
            versions.append(run.policy.get_weights())

    class Peeking(swath.Worker):
        def collect(self, fragments):
            opponents.append({name: policy.get_weights() for name, policy in self.policies.items()})
            return super().collect(fragments)

    def number(weights):
        return next(i for i, each in enumerate(versions) if all(np.array_equal(each[x], weights[x]) for x in each))

    sampling = {"envs_per_worker": 1, "fragment_length": 1, "worker_class": Peeking}
    config = small(game(), 60, self_play={"every": 2, "swap_every": 1, "pool": 2}, sampling=sampling)
    swath.train(config, tmp_path, hooks=[Watch()])
    assert [number(each["default"]) for each in opponents] == list(range(60))
    past = [number(each["past"]) for each in opponents]
    assert {"first" if met == 0 else now // 2 * 2 - met for now, met in enumerate(past)} == {"first", 0, 2}
    assert 0 in past[20:]
