"""Evaluating anything, against anything."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import gymnasium
import numpy as np
import pytest
from cli import rules
from scipy import stats
from typer.testing import CliRunner

import swath
from examples import warehouse
from swath.cli import app


def command(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    config = {"env": "CartPole-v1", "framework": "torch", "stop": {"steps": 512}, "evaluation": {"episodes": 4}}
    folder = tmp_path_factory.mktemp("runs")
    for name, length in (("short", 0.3), ("long", {"uniform": [1, 2]})):
        swath.train(config | {"environment_parameters": {"length": length}}, folder / name)
    return folder


def test_the_difference_is_students_paired_one_on_the_runs_own_task(runs):
    result = command(
        "eval", runs / "short", "--episodes", 20, "--against", "cli.rules:lean", "--against", "random", "--json"
    )
    assert result["returns"] == swath.evaluate(runs / "short", 20).returns
    for rival, what in zip(result["against"], (rules.lean, "random"), strict=True):
        alone = swath.evaluate(what, 20, env="CartPole-v1", parameters={"length": 0.3})
        interval = stats.ttest_rel(result["returns"], alone.returns).confidence_interval()
        assert rival["return_mean"] == alone.return_mean
        assert list(rival["difference"].values()) == pytest.approx(
            [result["return_mean"] - alone.return_mean, *interval]
        )
    assert [each["name"] for each in result["against"]] == ["cli.rules:lean", "random"]


def test_one_command_says_which_is_better_and_by_how_much():
    text = command("eval", "examples.warehouse:rule", "--env", "examples.warehouse:Warehouse", "--against", "random")
    assert "e+" not in text and "standard error" in text
    assert ": better, by 2" in text.splitlines()[1] and "(95% interval 2" in text


class Luck(gymnasium.Env):
    """An episode's luck dwarfs what the action earns. Action 1 earns 0.5 more on average, and draws more numbers."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = self.np_random.normal(0, 1000)
        return 0, {}

    def step(self, action):
        return 0, self.luck + (self.np_random.normal(0.5) if action else 0), True, False, {}


def test_the_interval_covers_the_truth_95_times_in_100_and_luck_cancels_in_every_episode():
    def difference(seed):
        return swath.evaluate(lambda _: 1, 8, env=Luck, against=[lambda _: 0], seed=seed).against[0].difference

    differences = list(map(difference, range(300)))
    assert 0.92 <= np.mean([each.low <= 0.5 <= each.high for each in differences]) <= 0.98
    assert max(each.high - each.low for each in differences) < 4


def test_a_saved_policy_loads_and_is_evaluated_on_an_env_that_is_named(runs, tmp_path):
    swath.save_policy(policy := swath.load_policy(runs / "long"), file := tmp_path / "p.safetensors")
    np.testing.assert_equal(swath.load_policy(file).get_weights(), policy.get_weights())
    assert swath.evaluate(file, 3, env="CartPole-v1").returns == swath.evaluate(policy, 3, env="CartPole-v1").returns
    assert swath.evaluate(runs / "long", against={"copy": file}).against[0].difference == swath.Estimate(0, 0, 0)
    assert "--env" in command("eval", file, status=2)
    with pytest.raises(swath.InputError, match=r"such as run\.policy"):
        swath.save_policy(rules.lean, file)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--against", "randon"], "module:function or random"),
        (["--against", "cli.rules:leen"], "leen"),
        (["--against", "random", "--grid", "length=1"], "swath compare"),
        (["--against", "tests/stored/format-2/sac"], "in its place: .*the policy was made for"),
    ],
)
def test_a_wrong_name_or_space_is_refused(arguments, message, runs):
    assert re.search(message, command("eval", runs / "short", *arguments, status=2))


def test_a_rule_is_a_baseline_and_runs_are_ranked_on_one_grid(runs, tmp_path):
    own = command("compare", runs, "--against", "cli.rules:lean", "--json", "--out", tmp_path / "page.html")
    assert [len(each["iqm"]) for each in own["envs"]] == [2, 2]  # each task has its run and the rule
    assert "cli.rules:lean" in (tmp_path / "page.html").read_text()

    grid = {"length": [0.1, 3]}
    for worst in (False, True):
        ranked = swath.compare(runs, grid=grid, episodes=5, worst=worst, against=["random"])
        assert [len(each.iqm) for each in ranked.envs] == [3]
        for group in ranked.groups[:2]:
            alone = swath.evaluate_grid(group.runs[0]["folder"], grid, 5, seed=0)
            assert group.iqm.value == (min(alone.overall.returns) if worst else alone.return_mean)


def test_a_rule_is_recorded_and_cloned(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = "examples.warehouse:Warehouse"
    command("record", "examples.warehouse:rule", "--env", env, "--episodes", 30, "--dataset", "rule-v0")
    config = {"env": env, "algorithm": {"name": "bc", "epochs": 4}, "dataset": "rule-v0", "stop": {"steps": 20_000}}
    clone = swath.evaluate(swath.train(config, tmp_path / "clone"), against=[warehouse.rule])
    assert clone.return_mean == pytest.approx(clone.against[0].return_mean, rel=0.1)


def test_a_terminal_gets_a_progress_bar_and_standard_output_only_the_result():
    leader, follower = pty.openpty()
    arguments = sys.executable, "-m", "swath", "eval", "random", "--env", "Taxi-v4", "--against", "random", "--json"
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=follower, env=os.environ | {"TERM": "xterm"})
    os.close(follower)
    shown = b""
    with suppress(OSError):  # which is how a terminal ends
        while part := os.read(leader, 4096):
            shown += part
    os.close(leader)
    assert b"40/40" in shown
    assert json.loads(process.communicate()[0])["against"][0]["difference"]["value"] == 0
