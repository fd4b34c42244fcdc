import gymnasium
import numpy as np
import pytest

import swath

PARAMETERS = {"side": {"choice": [-1.0, 1.0]}}


class Hint(gymnasium.Env):
    """Pays for guessing the `side`, which only the second observation shows."""

    observation_space, action_space, side = (
        gymnasium.spaces.Box(-1, 1, (1,)),
        gymnasium.spaces.Discrete(2, start=1),
        1.0,
    )

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.side * (self.t == 1)]), float((action == 2) == (self.side > 0)), self.t == 4, False, {}


def train(out, steps, **more):
    config = {"env": Hint, "environment_parameters": PARAMETERS, "framework": "torch", "stop": {"steps": steps}}
    return swath.train(config | more, out)


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    run = train(tmp_path_factory.mktemp("teacher"), 3000, network={"sees_parameters": True})
    assert run.evaluation.return_mean == 4
    return {"name": "distill", "teacher": run.folder}


@pytest.mark.parametrize(
    "more", [{"connectors": ["history"]}, {"network": {"memory": "gru", "memory_size": 8}}], ids=str
)
def test_a_student_infers_what_its_teacher_was_told_and_plays_without_it(more, teacher, tmp_path):
    run = train(tmp_path, 6000, algorithm=teacher, **more)
    assert set(run.evaluation.returns) == {3, 4}  # the first guess is blind
    for side, action in ((-1, 1), (1, 2)):
        player = swath.load_policy(run).player()
        assert [player.act([x]) for x in (0, side, 0, 0)][1:] == [action] * 3


@pytest.mark.parametrize(
    "more",
    [
        {"network": {"memory": "lstm"}, "connectors": [{"history": {"observations": 3, "actions": 2}}]},
        {"algorithm": {"name": "sac", "learning_starts": 64}, "connectors": ["rescale_actions"]},
    ],
)
def test_advice_is_what_the_teachers_player_does_along_the_same_episodes_however_they_are_cut(more, tmp_path):
    run = train(tmp_path, 64, env="Pendulum-v1", environment_parameters={}, evaluation={"episodes": 0}, **more)
    advice, player = swath.Advice(run), swath.load_policy(run).player()
    factory = swath.WorkerFactory("Pendulum-v1", 1, 2, 3, max_episode_length=7, lookback=advice.lookback)
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        batches = [(x := sampler.sample()).with_columns(advice=advice(x)) for _ in range(5)]
    for episode in swath.EpisodeBatch.concatenate(batches).joined().episodes():
        player.reset()
        for t in range(len(episode)):
            expected = player.act(episode.get_observations(t), episode.get_rewards(t - 1) if t else 0)
            np.testing.assert_allclose(episode.get_extra_model_outputs("advice", t), expected, atol=1e-5)
            player._history._actions[-1:] = episode.get_actions(t)  # what was done, and not what it advised


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"env": "CartPole-v1", "environment_parameters": {"length": 1}}, "is for other spaces"),
        ({"algorithm": {"name": "distill", "teacher": "nowhere"}}, "no policy at nowhere"),
        ({"algorithm": "distill"}, "algorithm.teacher is missing"),
        ({"algorithm": "ppo", "environment_parameters": {}, "network": {"sees_parameters": True}}, "nothing to show"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused_before_training(more, message, teacher, tmp_path):
    with pytest.raises(swath.InputError, match=message):
        train(tmp_path / "run", 64, **{"algorithm": teacher} | more)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("parameters", [{}, PARAMETERS | {"observation_noise": 0.1}])
def test_a_student_may_have_other_parameters_than_its_teacher(parameters, teacher, tmp_path):
    run = train(tmp_path, 64, algorithm=teacher, environment_parameters=parameters)
    assert list(run.policy.model.spaces.observation["parameters"]) == list(PARAMETERS)


def test_a_resumed_student_says_that_its_teacher_has_changed(tmp_path):
    first = train(tmp_path / "teacher", 512)
    train(tmp_path / "student", 512, algorithm={"name": "distill", "teacher": first.folder})
    assert swath.resume(tmp_path / "student", 1024).inexact_resume is None
    swath.resume(first, 1024)
    assert "has other weights" in swath.resume(tmp_path / "student", 1536).inexact_resume
