"""What Swath does for a `JaxEnv`: resets, limits, parameters, checks, saving and backends."""

from functools import partial
from pprint import pformat

import gymnasium
import imageio_ffmpeg
import jax.numpy as jnp
import numpy as np
import pytest
from functional.jax_envs import Count, Drift, Nim
from sampling.probes import contents, sample, sampler_of

import swath
from swath.errors import EnvOutputError
from swath.policies.scripts import ScriptedPolicy

either_way = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "stepped"])
SMALL = {
    "framework": "torch",
    "algorithm": {"name": "ppo", "epochs": 1},
    "network": {"hidden": [4]},
    "sampling": {"envs_per_worker": 4, "fragment_length": 8},
    "evaluation": {"episodes": 2},
}


@either_way
@pytest.mark.parametrize(
    ("own", "given", "length", "terminated"),
    [(None, None, 3, True), (3, None, 3, True), (2, 5, 2, False), (5, 1, 1, False)],
)
def test_an_episode_keeps_its_last_observation_and_how_it_ended(compiled, own, given, length, terminated):
    options = {"max_episode_length": given, "compiled": compiled, "envs_per_worker": 2, "fragment_length": 2}
    episodes = sample(partial(Count, own), steps=12, **options).joined().episodes()
    assert len(episodes) == 12 // length == len({each.id_ for each in episodes})
    for episode in episodes:
        assert episode.get_observations()[:, 0].tolist() == list(range(length + 1))
        assert (episode.is_terminated, episode.is_truncated) == (terminated, not terminated)
        assert [info.get("twice") for info in episode.get_infos()] == [None, 2, 4, 6][: length + 1]


@either_way
def test_each_episode_has_the_parameters_that_it_records(compiled):
    parameters = {"pay": {"uniform": [2, 3]}, "end": {"choice": [1, 2, 5]}}
    batch = sample(Count, steps=90, envs_per_worker=3, fragment_length=10, parameters=parameters, compiled=compiled)
    episodes = [episode for episode in batch.joined().episodes() if episode.is_done]
    assert len({each.parameters["pay"] for each in episodes}) == len(episodes) > 20
    for episode in episodes:
        assert episode.get_rewards() == pytest.approx([episode.parameters["pay"]] * episode.parameters["end"])
        assert episode.get_observations(0)[1] == pytest.approx(episode.parameters["pay"])


def test_no_two_episodes_or_steps_share_their_randomness():
    steps = sample(partial(Drift, limit=4), steps=400, workers=2, envs_per_worker=2, parameters={"pull": 0}).steps()
    moves = steps.next_observations["place"] - steps.observations["place"]
    assert len(np.unique(moves.round(5), axis=0)) == len(moves)
    assert len(np.unique(steps.observations["place"], axis=0)) == len(moves)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"pey": 1}, "did you mean pay"),
        ({"name": "x"}, "only a number or a boolean"),
        ({"pay": "much"}, "pay"),
        ({"end": 2**31}, "32 bits"),
    ],
)
def test_a_parameter_that_cannot_vary_is_refused_at_the_start(parameters, message):
    with pytest.raises(swath.InputError, match=message):
        sampler_of(Count, parameters=parameters)


def spoilt(change):
    class Spoilt(Count):
        def step(self, key, t, action, parameters):
            return change(*super().step(key, t, action, parameters)[:4], parameters)

    return Spoilt


def late_nan(t, parameters):
    return jnp.where((t == 2) & (parameters["pay"] == 7), jnp.nan, 1.0)


@either_way
@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("observation", lambda t, seen, reward, end, p: (t, seen * late_nan(t, p), reward, end)),
        ("reward", lambda t, seen, reward, end, p: (t, seen, late_nan(t, p), end)),
    ],
)
def test_a_nan_is_reported_with_its_env_step_and_field(compiled, field, change):
    with sampler_of(spoilt(change), workers=2, envs_per_worker=2, fragment_length=9, compiled=compiled) as sampler:
        sampler.sample()
        with pytest.raises(EnvOutputError, match=rf"Spoilt \(env 2\) at step 2 of its episode: .*{field}.*(nan|NaN)"):
            sampler.sample(env_update=[None, {"pay": 7}])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, seen, *rest: (t, seen[:1], *rest[:2]), r"observation has shape \(1,\)"),
        (lambda t, seen, reward, end, _: (t, seen, seen, end), r"reward has shape \(2,\)"),
        (lambda t, seen, reward, end, _: (seen, seen, reward, end), r"state has shape \(2,\), but after reset \(\)"),
        (lambda t, seen, reward, end, _: ((t,), seen, reward, end), "the state is"),
        (lambda t, seen, reward, end, _: (t, seen, reward), "step must return"),
        (lambda t, seen, reward, end, _: (t, seen, reward, end, False), "a time limit is its max_episode_length"),
        (lambda t, seen, reward, end, _: (t, seen, 1.0 if end else 0.0, end), "jnp.where in place of if"),
        (lambda t, seen, reward, end, _: (t, seen, end, reward), "terminated is a float"),
        (lambda t, seen, reward, end, _: (t, seen, np.random.rand(), end), "it changes np.random"),  # noqa: NPY002
    ],
)
def test_a_wrong_shape_is_reported_before_any_step(change, message):
    with pytest.raises(swath.SwathError, match=rf"Spoilt \(env 0\) at step 1 of its episode.*{message}"):
        sampler_of(spoilt(change))


def test_an_instance_and_vector_true_are_refused():
    with pytest.raises(swath.InputError, match="each worker makes its own"):
        swath.WorkerFactory(Count())
    with pytest.raises(swath.InputError, match="leave out vector"):
        sampler_of(Count, vector=True)


def test_one_copy_is_a_gymnasium_env():
    env = swath.make_env({"id": Count, "kwargs": {"limit": 2}})
    assert isinstance(env, gymnasium.Env)
    assert env.reset(seed=0)[0].tolist() == [0, 1]
    assert [env.step(0)[1:4] for _ in range(2)] == [(1, False, False), (1, False, True)]


def test_worker_processes_and_their_number_change_nothing():
    def batch(**options):
        whole = sample(partial(Drift, "masked", 5), steps=48, fragment_length=6, **options).joined()
        return contents(whole.select(np.lexsort((whole.chunks.episode_id, whole.chunks.env))))

    np.testing.assert_equal(batch(workers=2, envs_per_worker=2, backend="process"), batch(envs_per_worker=4))


def test_a_run_follows_its_curriculum_resumes_exactly_and_is_evaluated_on_a_grid_and_filmed(tmp_path, capsys):
    lessons = [
        {"value": 2.0, "completion_criteria": {"measure": "progress", "threshold": 0.3}},
        {"value": {"uniform": [3, 4]}},
    ]
    config = SMALL | {"env": "functional.jax_envs:Count", "environment_parameters": {"pay": {"curriculum": lessons}}}
    whole = swath.train(config | {"stop": {"steps": 320}}, tmp_path / "whole", progress=True)
    assert "compiling Count" in capsys.readouterr().err
    swath.train(config | {"stop": {"steps": 64}, "horizon": 320}, tmp_path / "parts")
    parts = swath.resume(tmp_path / "parts", 320)
    assert parts.inexact_resume is None
    np.testing.assert_equal(parts.policy.get_weights(), whole.policy.get_weights())
    assert all(9 < each < 12 for each in parts.evaluation.returns)

    grid = swath.evaluate_grid(whole.folder, {"pay": [2.0, 5.0], "end": [3, 4]}, episodes=2)
    assert [(cell.return_mean, cell.trained) for cell in grid.cells] == [
        (6, True),
        (8, False),
        (15, False),
        (20, False),
    ]
    swath.record_video(whole.folder, tmp_path / "count.mp4")
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / "count.mp4")[0] == 4


def counted(observation):
    return int(observation["observation"].sum() % 3 == 0 and observation["action_mask"][1])


def test_a_batch_of_games_gives_the_episodes_of_pettingzoo_envs():
    def by_start(env):
        with sampler_of(env, ScriptedPolicy(counted), envs_per_worker=6, fragment_length=7) as sampler:
            batch = swath.EpisodeBatch.concatenate([sampler.sample() for _ in range(20)]).joined()
        games = [game for game in swath.MultiAgentEpisode.from_batches([batch]) if game.is_done]
        parts = (
            (game.get_observations(), game.get_actions(2), game.get_rewards(), game.is_truncated) for game in games
        )
        return set(map(pformat, parts))

    batched = by_start(Nim)
    assert batched == by_start(lambda: swath.make_env(Nim))
    assert len(batched) == 12  # four piles, and three players who may begin


def test_a_counter_on_the_env_is_refused():
    class Ported(Count):
        def reset(self, key, parameters):
            self.t = 0
            return super().reset(key, parameters)

        def step(self, *arguments):
            self.t += 1
            return super().step(*arguments)

    with pytest.raises(swath.SwathError, match=r"it changes self\.t"):
        sampler_of(Ported)


@pytest.mark.parametrize("parameters", [None, {"hard": True}])
def test_a_boolean_means_the_same_whether_or_not_it_is_set(parameters):
    easy = spoilt(lambda t, seen, reward, end, given: (t, seen, jnp.where(~given["hard"], 1.0, 0.0), end))
    easy.parameters = Count.parameters | {"hard": True}
    assert not sample(easy, parameters=parameters).steps().rewards.any()
