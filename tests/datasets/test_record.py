"""`swath record`."""

import sys

import gymnasium
import minari
import numpy as np
import pytest
from datasets.recorded import assert_same, config, play
from games.plays import Duel
from gymnasium import spaces
from toy_envs import MaskedEnv, SpacesEnv
from typer.testing import CliRunner

import swath
from swath.cli import app


def trained(env, folder, **more):
    return swath.train(config(env, None, 32, {"name": "ppo", "epochs": 1}, **more), out=folder).folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained("CartPole-v1", tmp_path_factory.mktemp("run"))


def record(*arguments, status=0):
    result = CliRunner().invoke(app, ["record", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_recorded_actions_are_the_policys_and_minari_can_make_the_env(run):
    output = record(run, "--episodes", 19, "--dataset", "cartpole/early-v0")
    dataset, player = minari.load_dataset("cartpole/early-v0"), swath.load_policy(run).player()
    assert f"{dataset.total_steps:,} steps in 19 episodes" in output
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    assert len({episode.observations[0].tobytes() for episode in dataset}) == 19
    for episode in dataset:
        player.reset()
        assert [player.act(each) for each in episode.observations[:-1]] == episode.actions.tolist()
        assert episode.terminations[-1] or episode.truncations[-1]


def test_a_seed_decides_the_episodes_and_sampling_departs_from_greedy(run):
    options = {"a-v0": [], "b-v0": [], "c-v0": ["--seed", 1], "d-v0": ["--sampled"]}
    for name, more in options.items():
        record(run, "--episodes", 2, "--dataset", name, *more)
    first, *others = (next(swath.Dataset(name).batches()).columns["observations"].tobytes() for name in options)
    assert [each == first for each in others] == [True, False, False]


class Remembering(SpacesEnv):
    def step(self, action):
        observation, *rest, _ = super().step(action)
        return observation, *rest, {"got": action, "saw": observation}

    def reset(self, **options):
        observation, _ = super().reset(**options)
        return observation, {"got": np.zeros(2, np.float32), "saw": observation}


@pytest.mark.parametrize("connectors", [[], ["rescale_actions"]])
def test_actions_are_those_that_the_env_got_and_images_are_lossless(tmp_path, connectors):
    def env():
        return Remembering(spaces.Box(0, 255, (32, 32), np.uint8), spaces.Box(10, 30, (2,), np.float32), length=3)

    folder = trained(env, tmp_path / "run", connectors=connectors)
    swath.record_dataset(folder, "pictures-v0", 2, greedy=False, env=env)
    for episode in minari.load_dataset("pictures-v0"):
        assert_same((episode.actions, episode.observations), (episode.infos["got"][1:], episode.infos["saw"]))
        assert episode.actions.min() >= 10


def test_masks_are_recorded_even_if_the_run_kept_no_infos(tmp_path):
    def env():
        return MaskedEnv(source="info")

    folder = trained(env, tmp_path / "run", sampling={"keep_infos": False, "envs_per_worker": 1, "fragment_length": 32})
    steps = next(swath.record_dataset(folder, "masked-v0", 2, env=env).batches()).steps()
    assert steps.action_masks.sum(axis=1).tolist() == [3] * 10
    assert steps.action_masks[np.arange(10), steps.actions].all()


def test_an_existing_id_is_refused_before_the_run_is_even_opened(run, tmp_path):
    record(run, "--episodes", 1, "--dataset", "a-v0")
    assert "a-v0 exists already" in record(tmp_path / "absent", "--episodes", 2, "--dataset", "a-v0", status=2)
    assert len(swath.Dataset("a-v0")) == 1


def test_bad_input_writes_nothing(run, root, tmp_path, monkeypatch):
    assert "episodes must be a whole number" in record(run, "--episodes", 0, "--dataset", "a-v0", status=2)
    assert "absent" in record(tmp_path / "absent", "--episodes", 1, "--dataset", "a-v0", status=2)
    monkeypatch.setitem(sys.modules, "minari", None)
    assert "pip install '.[minari]'" in record(run, "--episodes", 1, "--dataset", "a-v0", status=2)
    assert not root.exists()


def test_a_game_is_refused_before_it_is_played_even_if_its_agents_share_a_policy(root, tmp_path):
    class Unplayable(Duel):
        def step(self, actions):
            pytest.fail("it was played")

    with pytest.raises(swath.InputError, match=r"the game of .* cannot be recorded"):
        swath.record_dataset(trained(Duel, tmp_path / "run"), "duel-v0", 1, env=Unplayable)
    assert not root.exists()


class Sliding(gymnasium.Wrapper):
    """Takes two steps at a time, and does not record its arguments for Gymnasium."""

    def __init__(self, env, bonus):
        super().__init__(env)
        self.bonus = bonus

    def step(self, action):
        self.env.step(action)
        observation, reward, *rest = self.env.step(action)
        return observation, reward + np.sum(self.bonus), *rest


def heavy():
    env = gymnasium.make("MountainCar-v0", max_episode_steps=8)
    env.unwrapped.gravity *= 2
    return env


def car(limit, *wrappers):
    return {"id": "MountainCar-v0", "kwargs": {"max_episode_steps": limit}, "wrappers": list(wrappers)}


def cut_at(length):
    return {"sampling": {"envs_per_worker": 1, "fragment_length": 32, "max_episode_length": length}}


@pytest.mark.parametrize(
    ("env", "more", "length", "reward"),
    [
        (car(20), cut_at(7), 7, -1),
        (car(20), cut_at(30), 20, -1),
        (car(20, {"TimeLimit": {"max_episode_steps": 30}}), {}, 20, -1),
        (car(20, {"datasets.test_record:Sliding": {"bonus": 3}}), cut_at(7), 7, 2),
    ],
)
def test_the_recovered_env_has_the_recorded_limit_and_wrappers(tmp_path, env, more, length, reward):
    (episode,) = swath.record_dataset(trained(env, tmp_path / "run", **more), "car-v0", 1)
    (again,) = play(minari.load_dataset("car-v0").recover_environment(), 1)
    assert episode.get_rewards().tolist() == again.get_rewards() == [reward] * length


@pytest.mark.parametrize(
    ("env", "more", "again"),
    [
        (car(8), {"environment_parameters": {"gravity": 0.005}}, {}),
        ("datasets.test_record:heavy", {}, {}),
        (pair := car(8, {"datasets.test_record:Sliding": {"bonus": (1, 2)}}), {}, {"env": pair}),
    ],
)
def test_a_task_that_no_spec_can_describe_gets_none(tmp_path, env, more, again):
    swath.record_dataset(trained(env, tmp_path / "run", **more), "car-v0", 1, **again)
    assert minari.load_dataset("car-v0").env_spec is None


def test_a_recovered_game_skips_frames_once(tmp_path):
    env = {"id": "ALE/Pong-v5", "wrappers": ["AtariPreprocessing"]}
    swath.record_dataset(trained(env, tmp_path / "run", **cut_at(3)), "pong-v0", 1)
    (again := minari.load_dataset("pong-v0").recover_environment()).reset(seed=0)
    frames = [again.step(0)[4]["episode_frame_number"] for _ in range(2)]
    assert frames[1] - frames[0] == 4


def test_an_env_that_changes_directory_does_not_move_the_dataset(run, tmp_path, monkeypatch):
    def wandering():
        monkeypatch.chdir(tmp_path / "elsewhere")
        return gymnasium.make("CartPole-v1")

    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", "kept")
    assert swath.record_dataset(run, "space/a-v0", 1, env=wandering).path == tmp_path / "kept/space/a-v0/data"
    assert not list((tmp_path / "elsewhere").iterdir())
