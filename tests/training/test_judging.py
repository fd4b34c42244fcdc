"""What an evaluation plays, what it needs, and what it says."""

import json
import shutil
import tracemalloc
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from training.awkward_envs import Corridor, Exclusive, Lottery, Plain, Wide
from training.small_runs import Stir, Stirrer, checkpoints, metrics, small, small_ppo, toy, weights
from typer.testing import CliRunner

import swath
from swath.cli import app

gymnasium.register("Patient-v0", Plain, max_episode_steps=12_000, kwargs={"length": None})
STILL = {"learning_rate": 0}


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


class Collapse(Stir):
    """Ever more likely to take the action that pays, until the update to step 480 turns it round for good."""

    def start(self, setup):
        return Collapsing(self, setup)


class Collapsing(Stirrer):
    def update(self, batch, settings):
        self.updates += 1
        bias = np.float32([0, self.updates / 10 if self.updates < 30 else -9])
        self.policy.set_weights(self.policy.get_weights() | {"actor/1/bias": bias})
        return {}


def test_the_best_policy_is_judged_throughout_the_run_and_can_be_played(tmp_path):
    swath.train(small(toy(length=2), 960, algorithm={"name": Collapse}), tmp_path)
    latest, best = (json.loads(command("eval", tmp_path, "--json", *flags).stdout) for flags in ([], ["--best"]))
    assert (latest["return_mean"], latest["env_steps"], best["return_mean"]) == (0, 960, 2)
    assert 160 < best["env_steps"] < 480
    assert f"the weights of step {best['env_steps']}" in command("eval", tmp_path / "best_policy.safetensors").stdout


def test_untrained_weights_are_called_so(tmp_path):
    swath.train(small(), tmp_path, hooks=[swath.hook("on_run_start")(lambda run: run.stop())])
    assert "warning: playing the weights of step 0" in command("eval", tmp_path).stderr


def test_a_checkpoint_stands_wherever_a_policy_file_does(tmp_path):
    swath.train(small(toy(), checkpoint={"every": 32}), tmp_path / "long")
    short, kept = swath.train(small(toy(), 32), tmp_path / "short"), checkpoints(tmp_path / "long")[32]
    assert weights(kept) == weights(short)
    assert swath.evaluate(kept) == swath.evaluate(short) == swath.evaluate(shutil.copy(kept, tmp_path))
    still = small_ppo(toy(), init_from=kept, algorithm=STILL)
    assert weights(swath.train(still, tmp_path / "on")) == weights(short)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "mbpo", "q_learning", "curriculum", "ppo_against_dqn"])
def test_so_does_a_checkpoint_of_the_first_format(name):
    folder = Path(__file__).parents[1] / "stored/format-1" / name
    policy = "player_2" if name == "ppo_against_dqn" else None
    found, expected = (swath.load_policy(each, policy).get_weights() for each in (checkpoints(folder)[64], folder))
    np.testing.assert_equal(found, expected)


def test_a_policy_or_a_function_is_evaluated_on_an_env():
    assert swath.evaluate(lambda observation: 1, 3, env=toy()).returns == [11] * 3
    assert 4 < swath.evaluate(swath.RandomPolicy(), env=toy()).return_mean < 7
    with pytest.raises(swath.InputError, match="pass it as env="):
        swath.evaluate(swath.RandomPolicy())
    with pytest.raises(swath.InputError, match="did you mean connectors"):
        swath.evaluate("runs/a", conectors=[])


def test_where_greedy_play_falls_far_below_training_both_are_given(tmp_path):
    run = swath.train(small(Corridor, 320, algorithm=STILL, evaluation={"episodes": 50}), tmp_path / "corridor")
    assert run.evaluation.return_mean == -200 and "sampled_return_mean" in str(run.evaluation)
    sampled = json.loads(command("eval", run.folder, "--sampled", "--json").stdout)["return_mean"]
    assert run.metrics["evaluation_sampled_return_mean"] == sampled == pytest.approx(-8, abs=1.5)
    assert not swath.train(small(Plain, evaluation={"episodes": 2}), tmp_path / "plain").evaluation.details


def test_a_flag_is_a_share_of_all_episodes_and_any_other_mean_has_its_count(tmp_path):
    logging = {"info_keys": ["is_success", "won", "prize", "a\x1b[2J"], "every": 32}
    run = swath.train(small(Lottery, logging=logging, evaluation={"episodes": 8}), tmp_path)
    for prefix, line, count in (("", metrics(tmp_path)[0], 8), ("evaluation_", run.metrics, 2)):
        assert [line[f"{prefix}info/{key}"] for key in ("is_success", "won", "prize")] == [0.25, 0.25, 7]
        assert line[f"{prefix}info_count/prize"] == count and f"{prefix}info_count/won" not in line
    printed = command("eval", tmp_path).stdout
    assert "won 0.25, prize 7 over 2 of them, a\\x1b[2J 1" in printed


def test_memory_does_not_grow_with_the_episodes(tmp_path):
    run = swath.train(small({"id": Wide, "kwargs": {"length": 200}}, 16), tmp_path)
    tracemalloc.start()
    try:
        assert swath.evaluate(run, 20).returns == [200] * 20  # 80 MB of observations
        assert tracemalloc.get_traced_memory()[1] < 15e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("seats", "backend"), [(1, "local"), (2, "local"), (1, "process")])
def test_a_simulator_that_allows_no_more_copies_than_training_has_is_evaluated(tmp_path, seats, backend):
    def trained(name, seats_free):
        env = {"id": Exclusive, "kwargs": {"folder": tmp_path, "seats": seats_free}}
        sampling = {"envs_per_worker": seats, "backend": backend}
        return swath.train(small(env, 32, sampling=sampling, evaluation={"episodes": 3, "every": 16}), tmp_path / name)

    scarce, plenty = trained("scarce", seats), trained("plenty", 9)
    assert weights(scarce) == weights(plenty)
    assert scarce.evaluation.returns == plenty.evaluation.returns == swath.evaluate(scarce).returns
    assert swath.resume(scarce, 48).inexact_resume is None
    assert not list(tmp_path.glob("seat*"))


def test_an_envs_own_time_limit_holds_under_any_wrapper(tmp_path):
    config = small({"id": "Patient-v0", "wrappers": ["RecordEpisodeStatistics"]}, evaluation={"episodes": 1})
    assert swath.train(config, tmp_path).evaluation.returns == [12_000]


def test_a_limit_that_only_training_has_shown_holds_too(tmp_path):
    sampling = {"envs_per_worker": 1, "fragment_length": 10_500}
    config = small({"id": Plain, "kwargs": {"length": 10_500}}, sampling=sampling, evaluation={"episodes": 1})
    assert swath.train(config, tmp_path).evaluation.returns == swath.evaluate(tmp_path).returns == [10_500]


@pytest.mark.parametrize("resets_one", [True, False])
def test_the_cap_holds_on_a_vector_env(resets_one, tmp_path):
    class Whole(gymnasium.vector.VectorWrapper):
        unwrapped = property(lambda self: self)

    def endless(num_envs):
        env = gymnasium.vector.SyncVectorEnv([lambda: Plain(None)] * num_envs)
        return env if resets_one else Whole(env)

    config = small({"id": endless, "vector": True}, evaluation={"episodes": 4, "max_episode_length": 50})
    assert swath.train(config, tmp_path).evaluation.returns == [50] * 4


@pytest.mark.parametrize(("stage", "trained"), [("on_run_start", [0, 1, 0]), ("after_update", [1, 1, 0])])
def test_the_trained_range_is_the_one_that_hooks_gave_the_episodes(tmp_path, stage, trained):
    widen = swath.hook(stage)(lambda run: run.sampler.publish(env_update={"length": {"uniform": [0.8, 2]}}))
    swath.train(small(environment_parameters={"length": 0.5}), tmp_path, hooks=[widen])
    assert [cell.trained for cell in swath.evaluate_grid(tmp_path, {"length": [0.5, 1.0, 3.0]}, 1).cells] == trained
