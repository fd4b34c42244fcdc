import json
import random

import gymnasium
import numpy as np
import pytest
from typer.testing import CliRunner

import swath
from swath.cli import app


class Line(gymnasium.Env):
    """Walk to a goal, for at most 30 steps. It is sound unless it is given a `fault`."""

    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, fault=None):
        self.fault, self.episodes = fault, 0
        self.observation_space = gymnasium.spaces.Box(-100, 0.5 if fault == "outside" else 100, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=None if self.fault == "unseeded" else seed)
        self.t, self.episodes = 0, self.episodes + 1
        self.x = random.random() if self.fault == "global" else self.np_random.uniform()
        self.goal = self.np_random.uniform() + (self.episodes % 2 if self.fault == "carried" else 0)
        return self.observe(), {}

    def step(self, action):
        print("a chatty env") if self.fault == "prints" and self.episodes == 1 else None
        self.x = np.clip(self.x + (0.1 if self.fault == "deaf" else action[0]), -5, 5)
        self.t += 1
        if self.fault == "raises":
            raise RuntimeError("the axle broke")
        reward = {"zero": 0, "one": 1, "nan": np.nan, "at_the_end": self.t == 30}.get(
            self.fault, -abs(self.x - self.goal)
        )
        is_late = self.t == 30 and self.fault != "endless"
        terminates = self.fault in ("terminates", "clock", "sundial") or (self.fault == "terminates_too" and is_late)
        falls = self.fault == "terminates_too" and self.x < -3
        return self.observe(), reward, bool(falls or (terminates and is_late)), is_late and not terminates, {}

    def observe(self):
        if self.fault == "stale":
            return np.float32([self.goal] * 3)
        third = {"clock": 30 - self.t, "sundial": np.cos(self.t / 10), "dead": 7}.get(
            self.fault, self.np_random.uniform(-1, 0)
        )
        return np.zeros(3, np.float32) if self.fault == "blind" else np.float32([self.x, self.goal, third])


def checked(fault):
    return swath.check({"env": {"id": Line, "kwargs": {"fault": fault}}, "framework": "torch"})


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr("swath.checking.checks.SHORT", (60, 2500))
    monkeypatch.setattr("swath.checking.checks.LONG", (60, 3000))


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("zero", "constant_reward", "reward was 0 in all"),
        ("one", "constant_reward", "reward was 1 in all"),
        ("deaf", "actions_change_nothing", "Other actions gave the same"),
        ("outside", "observation_outside_space", "observation[0] went to 5, outside its space of -100 to 0.5"),
        ("blind", "constant_observation", "steps changed the observation"),
        ("stale", "constant_observation", "steps changed the observation"),
        ("at_the_end", "constant_reward", "return was 1 in all"),
        ("dead", "constant_observation", "observation[2] never changed"),
        ("unseeded", "seed_does_not_repeat", "super().reset(seed=seed)"),
        ("global", "seed_does_not_repeat", "a global generator"),
        ("carried", "seed_does_not_repeat", "left over from the episode before"),
        ("terminates", "time_limit_as_termination", "reached step 30 terminated"),
        ("terminates_too", "time_limit_as_termination", "reached step 30 terminated"),
        ("nan", "bad_output", "reward is nan"),
        ("raises", "env_error", "the axle broke"),
    ],
)
def test_each_fault_gets_its_own_finding_and_no_other(brief, fault, code, words):
    (finding,) = (result := checked(fault)).findings
    assert finding.code == code and words in finding.message
    assert f"1 finding\n  - {code}: " in str(result)


def test_episodes_that_never_end_are_found_unless_the_config_ends_them(brief):
    assert [each.code for each in checked("endless").findings] == ["episodes_never_end"]
    config = {"env": {"id": Line, "kwargs": {"fault": "endless"}}, "sampling": {"max_episode_length": 50}}
    assert swath.check(config | {"framework": "torch"}).findings == []


@pytest.mark.parametrize("fault", [None, "clock", "sundial"])
def test_a_sound_env_gets_no_finding(brief, fault):
    assert checked(fault).findings == []


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "Blackjack-v1",
        "Taxi-v4",
        {"id": "CartPole-v1", "vector": True},
        "pettingzoo.classic.tictactoe_v3:env",
        "examples.warehouse:Warehouse",
        "examples.battery:Battery",
        "examples.greenhouse:Greenhouse",
    ],
    ids=str,
)
def test_nor_do_well_known_envs_and_the_examples(brief, env):
    assert swath.check({"env": env, "framework": "torch"}).findings == []


def test_actions_that_last_find_a_reward_that_others_miss(monkeypatch):
    monkeypatch.setattr("swath.checking.checks.SHORT", (60, 2500))
    monkeypatch.setattr("swath.checking.checks.LONG", (60, 20_000))
    result = swath.check({"env": "MountainCar-v0", "framework": "torch"})
    assert result.findings == [] and result.to_json()["policies"]["default"]["return_mean"] == -200


def command(*arguments):
    return CliRunner().invoke(app, ["check", "--set", "framework=torch", *arguments], catch_exceptions=False)


def test_the_json_has_what_was_seen_and_what_training_would_use(brief, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command("--env", "Pendulum-v1", "--algo", "sac", "--steps", "5000", "--json")
    data = json.loads(result.stdout)
    policy = data["policies"]["default"]
    assert (result.exit_code, data["findings"], data["stop"]["steps"]) == (0, [], 5000)
    assert -1500 < policy["return_mean"] < -1000 and policy["length_mean"] == 200
    assert policy["ranges"]["observation[0]"] == pytest.approx([-1, 1], abs=0.01)
    assert policy["algorithm"]["name"] == "sac" and policy["network"]["hidden"] == [128, 128]
    assert data["steps_per_second"] > 0 and not list(tmp_path.iterdir())


def test_the_report_is_alone_on_standard_output(brief, tmp_path):
    (tmp_path / "line.yaml").write_text(f"env: {{id: '{__name__}:Line', kwargs: {{fault: prints}}}}")
    lines = command(str(tmp_path / "line.yaml")).stdout.splitlines()
    assert lines[0].startswith("Line: ") and lines[-1] == "No findings"
    assert "Actions       Box(-1.0, 1.0, (1,), float32)" in lines


def test_an_algorithm_that_does_not_fit_is_refused_as_in_training():
    result = command("--env", "Pendulum-v1", "--algo", "dqn")
    assert result.exit_code == 2 and "needs Discrete actions" in result.stderr
