import json
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import pytest
from cli.test_against import command
from sampling.probes import eventually

import swath
from swath.config.algorithms import BUILT_IN
from swath.config.resolving import resolve_config
from swath.studies.spaces import Space


class Knob(gymnasium.Env):
    """Pays its `gain`, whatever the action. A gain of 2 breaks it, and one of 0 makes it slow."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, gain, needs_no=None):
        self.gain = 2 if needs_no and Path(needs_no).exists() else gain

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.gain != 2, "the knob came off"
        time.sleep(0.02 * (self.gain == 0))
        return 0, self.gain + self.np_random.normal(0, 0.01), True, False, {}


CONFIG = """\
env: {id: "sweep.test_tuning:Knob", kwargs: {gain: 1}}
algorithm: q_learning
sampling: {envs_per_worker: 1, fragment_length: 10}
stop: {steps: 300}
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{Path(__file__).parents[1]}:{Path(__file__).parents[2]}")
    (file := tmp_path / "knob.yaml").write_text(CONFIG)
    return file


@pytest.mark.slow
def test_a_search_survives_a_kill_and_failures_prunes_and_scores_its_winner_on_new_seeds(config, tmp_path):
    arguments = ["tune", config, "--trials", 9, "--out", out := tmp_path / "out", "--seeds", 2, "--jobs", 1]
    arguments += ["--space", "env.kwargs.gain={choice: [0, 2, 3, 4]}"]
    process = subprocess.Popen([sys.executable, "-m", "swath", *map(str, arguments)])
    assert eventually((out / "trials/2/config.yaml").exists, 120)
    process.kill()
    process.wait()
    first = (out / "trials/0/metrics.jsonl").read_bytes()
    time.sleep(2)  # for the trial that was running to notice

    result = command(*arguments, "--json")
    assert (out / "trials/0/metrics.jsonl").read_bytes() == first
    outcomes = {(each["settings"].get("env.kwargs.gain"), each["status"]) for each in result["trials"]}
    assert outcomes >= {(None, "finished"), (0, "pruned"), (2, "failed"), (4, "finished")}
    assert (len(result["trials"]), result["best"]) == (9, {"env.kwargs.gain": 4})
    assert result["score"]["value"] == pytest.approx(4, abs=0.01)
    runs = {
        file.parent: json.loads(file.read_text().splitlines()[-1]) for file in out.glob("confirming/*/*/metrics.jsonl")
    }
    by_seed = [folder.name for folder, line in runs.items() if line["evaluation_return_mean"] in result["scores"]]
    assert (len(runs), sorted(by_seed)) == (8, ["seed-200000", "seed-200001"])
    assert swath.train(out / "best.yaml", tmp_path / "best").evaluation.return_mean == pytest.approx(4, abs=0.01)

    assert command(*arguments, "--json") == result
    assert "another search: config.stop.steps was 300" in command(*arguments, "--set", "stop.steps=9", status=2)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_algorithm_has_a_usual_space_whose_values_it_takes(name):
    given = {
        "env": "Pendulum-v1",
        "algorithm": {"name": name} | ({"teacher": "tests/stored/format-2/sac"} if name == "distill" else {}),
    }
    space = Space.of(None, resolve_config(given))
    assert any("learning_rate" in key for key in space.given)
    for end in (0, -1):
        resolve_config(given, {key: values[end] for key, (_, values) in space.given.items()})


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("algorithm.gama={uniform: [0.9, 1]}", "did you mean gamma"),
        ("algorithm.gamma={uniform: [0.9, 2]}", "with algorithm.gamma=2 from the space"),
        ("algorithm.gamma={loguniform: [0.9, 1]}", "did you mean log_uniform"),
        ("algorithm.gamma={log_uniform: [0, 1]}", "above 0"),
        ("algorithm.gamma={uniform: [1, 0.9]}", "a low and a higher number"),
        ("algorithm.gamma=0.9", "one distribution"),
        ("stop.steps={integers: [1, 9]}", "cannot be tuned"),
    ],
)
def test_a_wrong_space_is_refused_before_anything_is_written(space, message, config, tmp_path):
    assert message in command("tune", config, "--trials", 3, "--out", tmp_path / "out", "--space", space, status=2)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_search_gives_up_after_five_failures_and_tries_them_again_later(tmp_path, config):
    (tmp_path / "broken").touch()
    overrides = {"env.kwargs.needs_no": str(tmp_path / "broken"), "stop.steps": 10}
    with pytest.raises(swath.SwathError, match=r"no trial has finished.*came off"):
        swath.tune(config, tmp_path / "out", 20, seeds=1, overrides=overrides, jobs=2)
    assert len(list(tmp_path.glob("out/trials/*"))) <= 7
    (tmp_path / "broken").unlink()
    tuning = swath.tune(config, tmp_path / "out", 2, seeds=1, overrides=overrides, jobs=2)
    assert {each.status for each in tuning.trials} == {"finished"}
