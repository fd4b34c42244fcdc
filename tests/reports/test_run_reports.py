import json
import re
import shutil

import gymnasium
import numpy as np
import pytest
from cli.test_against import command

import swath

SMALL = {"env": "CartPole-v1", "framework": "torch", "algorithm": {"name": "ppo", "epochs": 2}, "stop": {"steps": 6000}}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    more = {
        "environment_parameters": {"length": {"uniform": [0.2, 1]}},
        "teacher": {"name": "adr", "low": 5, "high": 10},
    }
    return swath.train(SMALL | more, tmp_path_factory.mktemp("a<b>run")).folder


def test_a_healthy_run_has_no_findings_and_a_page_that_needs_nothing_else(healthy, tmp_path):
    result = command("report", healthy, "--out", tmp_path / "page.html", "--json")
    last = json.loads((healthy / "metrics.jsonl").read_text().splitlines()[-1])
    assert result["findings"] == []
    assert sum(result["seconds"].values()) == pytest.approx(last["seconds"], abs=0.5)
    assert result["charts"]["Returns"]["return"]["episode_return_mean"]["y"][-1] == last["episode_return_mean"]
    page = (tmp_path / "page.html").read_text()
    titles = "Returns", "Losses and values", "Exploration and actions", "Lessons and ranges", "Where the time went"
    assert tuple(re.findall("<h2>(.*?)</h2>", page)) == titles
    assert "range of length" in page and not re.search(r"<script|https?:|<b>", page)


def edited(source, folder, returns):
    """As if it had no teacher and were still training, with these returns and a torn last line."""
    shutil.copytree(source, folder)
    (folder / "config.yaml").write_text("env: CartPole-v1\nstop: {steps: 100000}\n")
    lines = [
        {"env_steps": 100 * i, "seconds": i, "episodes": i, "episode_return_mean": x} for i, x in enumerate(returns, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines) + '{"env_st')
    return swath.report(folder)


def test_a_collapse_is_found_while_training_and_noise_is_not_taken_for_one(healthy, tmp_path):
    fallen = edited(healthy, tmp_path / "fallen", [*range(20, 500, 8), *range(500, 100, -20)])
    assert [each["code"] for each in fallen.findings] == ["collapsed"]
    assert "from 500 at step 6,100 to 120" in str(fallen) and "8,000 of its 100,000 steps" in str(fallen)
    for seed in range(5):
        noisy = np.convolve(np.random.default_rng(seed).normal(size=100), np.ones(5), "valid")
        assert edited(healthy, tmp_path / f"noisy{seed}", noisy).findings == []
    assert "no metrics yet" in str(edited(healthy, tmp_path / "new", []))


class Barren(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    steps = 0

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, np.nan if self.steps > 200 else 0.0, self.steps % 5 == 0, False, {}


def test_what_a_run_warned_of_and_why_it_failed_lead_the_page(tmp_path):
    with pytest.raises(swath.SwathError):
        swath.train(SMALL | {"env": Barren}, tmp_path)
    findings = command("report", tmp_path, "--out", tmp_path / "page.html", "--json")["findings"]
    assert [each["code"] for each in findings] == ["no_reward", "failed"]
    assert "reward is nan" in findings[1]["message"]
    assert re.search("no reward in .*failed with .*<h2>Returns", (tmp_path / "page.html").read_text(), re.DOTALL)


def test_the_summary_knows_whether_a_run_goes_on_has_ended_or_was_cut_short(tmp_path):
    said = []

    def on_metrics(run):
        said.append(str(swath.report(run.folder)))
        run.interrupted = True

    config = {"env": "FrozenLake-v1", "algorithm": "q_learning", "logging": {"every": 1}, "stop": {"steps": 10**6}}
    ended = str(swath.report(swath.train(config, tmp_path / "ended", hooks=[lambda run: run.stop("enough")])))
    assert "still training" not in ended and "has stopped" not in ended

    config["stop"]["return_mean"] = 99
    with pytest.raises(KeyboardInterrupt):
        swath.train(config, tmp_path / "cut", hooks=[on_metrics])
    assert "still training" in said[0] and "stopped before its end" in str(swath.report(tmp_path / "cut"))


def test_a_wrong_folder_or_page_is_refused(healthy, tmp_path):
    assert "holds no run" in command("report", tmp_path, status=2)
    assert "swath compare" in command("report", healthy.parent, status=2)
    assert "name it" in command("report", healthy, "--out", "page.pdf", status=2)
