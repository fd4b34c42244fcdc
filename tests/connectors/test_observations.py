from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, NESTED_ACTIONS, VECTOR, Rig, env_of, train
from toy_envs import CountingEnv

import swath
from swath import nested
from swath.connectors.moments import Moments
from swath.envs.group import Spaces
from swath.networks.network import Network

SCALAR = spaces.Box(-99, 99, (1,), np.float32)


def episode(observations, actions=None, rewards=None, **options):
    steps = len(observations) - 1
    actions, rewards = actions or [0] * steps, rewards or [0.0] * steps
    return swath.Episode(observations=list(observations), actions=actions, rewards=rewards, **options)


def inputs(connectors, episodes, observation_space=SCALAR, action_space=None):
    """What the model is given at each row that is not lookback."""
    model = Network(Spaces(observation_space, action_space or spaces.Discrete(2)), connectors=connectors)
    batch = swath.EpisodeBatch.from_episodes(episodes)
    at = np.union1d(batch.chunks.step_rows, batch.chunks.end_rows)
    return model.inputs.connected(model.pipeline.initial_statistics, swath.Windows.at(model.prepare(batch), at))


def scalars(*values):
    return np.array(values, np.float32)[:, None]


def test_history_starts_with_zeros_and_never_reaches_another_episode():
    seen = inputs([{"history": {"observations": 3}}], [episode(scalars(1, 2, 3)), episode(scalars(11, 12))])
    assert seen.tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 11], [0, 11, 12]]


def test_history_reads_across_a_cut():
    later = episode(scalars(1, 2, 3, 4), t_started=2, len_lookback_buffer=2)
    assert inputs([{"history": {"observations": 3}}], [later]).tolist() == [[1, 2, 3], [2, 3, 4]]


def test_a_chunk_with_too_little_lookback_is_refused_rather_than_filled_with_zeros():
    later = episode(scalars(2, 3, 4), t_started=2, len_lookback_buffer=1)
    with pytest.raises(swath.InputError, match=r"looks 2 steps back.*lookback of 1"):
        inputs([{"history": {"observations": 3}}], [later])


def test_history_has_one_hot_actions_and_rewards():
    played = episode(scalars(1, 2, 3), [6, 5], [0.5, -2.0])
    seen = inputs([HISTORY], [played], action_space=spaces.Discrete(2, start=5))
    assert seen["actions"].tolist() == [[0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 0]]
    assert seen["rewards"].tolist() == [[0], [0.5], [-2]]


def test_zeros_before_the_start_are_not_changed_by_an_earlier_connector():
    seen = inputs([lambda x: x + 100, {"history": {"observations": 2}}], [episode(scalars(1, 2))])
    assert seen.tolist() == [[0, 101], [101, 102]]


@pytest.mark.parametrize(
    ("shape", "joined", "axis"), [((8, 8, 2), (8, 8, 6), 2), ((2, 9, 9), (6, 9, 9), 0), ((32, 32), (3, 32, 32), 0)]
)
def test_history_joins_images_along_their_channels_and_keeps_bytes(shape, joined, axis):
    frames = [np.full(shape, value, np.uint8) for value in (7, 9)]
    seen = inputs([{"history": {"observations": 3}}], [episode(frames)], spaces.Box(0, 255, shape, np.uint8))
    assert (seen.dtype, seen.shape[1:]) == (np.uint8, joined)
    assert np.moveaxis(seen[1], axis, 0)[:, 0, 0].tolist() == np.repeat([0, 7, 9], joined[axis] // 3).tolist()


@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (spaces.Discrete(4, start=5), 8, [0, 0, 0, 1]),
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), np.array([5, 1]), [1, 0, 0, 0, 1]),
        (spaces.MultiBinary(2), np.array([1, 0], np.int8), [1, 0]),
        (spaces.Box(0, 9, (2, 2), np.uint8), np.array([[1, 2], [3, 4]], np.uint8), [1, 2, 3, 4]),
        (spaces.Dict([("b", spaces.Discrete(2)), ("a", SCALAR)]), {"b": 1, "a": np.array([7.0])}, [7, 0, 1]),
    ],
)
def test_flatten_gives_one_float_vector(space, value, expected):
    seen = inputs(["flatten"], [episode([value, value])], space)
    assert (seen.dtype, seen[0].tolist()) == (np.float32, expected)


def test_scale_images_maps_bytes_to_its_range_and_leaves_other_fields():
    both = [{"image": np.full(IMAGE.shape, value, np.uint8), "x": np.array([3.0])} for value in (0, 51, 255)]
    scale = {"scale_images": {"low": -1.0, "high": 1.0}}
    seen = inputs([scale], [episode(both)], spaces.Dict({"image": IMAGE, "x": SCALAR}))
    np.testing.assert_allclose(seen["image"][:, 0, 0, 0], [-1, -0.6, 1], atol=1e-6)
    assert seen["x"].ravel().tolist() == [3, 3, 3]


def test_moments_in_pieces_equal_those_of_the_whole():
    values, moments = np.random.default_rng(0).normal(1000, 10, (200, 2)), Moments.empty((2,))
    for piece in np.split(values, [1, 1, 8, 150]):
        moments = moments.including(piece)
    np.testing.assert_allclose([moments.mean, moments.std], [values.mean(0), values.std(0)], rtol=1e-5)


@pytest.mark.parametrize("fragment_length", [1, 3, 15])
def test_normalize_counts_each_observation_once_and_evaluation_counts_none(tmp_path, fragment_length):
    run = train(
        tmp_path,
        partial(CountingEnv, lengths=(5,)),
        connectors=["normalize", "history"],
        sampling={"envs_per_worker": 1, "fragment_length": fragment_length},
        stop={"steps": 15},
        evaluation={"episodes": 2, "every": 5},
    )
    weights, times = run.policy.get_weights(), np.arange(6)
    count, mean, std = (weights[f"connectors/0/observation.{name}"] for name in ("count", "mean", "std"))
    assert count == 18
    np.testing.assert_allclose([mean[2], std[2]], [times.mean(), times.std()], rtol=1e-5)


def test_normalize_standardises_floats_within_its_clip_and_leaves_one_hots():
    model = Network(Spaces(spaces.Tuple([SCALAR, spaces.Discrete(2)]), VECTOR), connectors=[{"normalize": {"clip": 3}}])
    batch = swath.EpisodeBatch.from_episodes([episode([(x, 1) for x in scalars(990, 1010)], terminated=True)])
    statistics = model.updated_statistics(model.pipeline.initial_statistics, model.prepare(batch), batch.chunks)
    numbers, flags = model.pipeline(statistics, (scalars(1010, 995, 2000), np.array([1, 1, 0])))
    assert numbers.ravel().tolist() == [1, -0.5, 3]
    assert flags.tolist() == [[0, 1], [0, 1], [1, 0]]


def test_connectors_and_losses_leave_the_sampled_batch_unchanged():
    def in_place(observations):
        observations["z"] *= 2
        return observations

    def loss(model, windows):
        rewards = windows.rewards
        rewards += 1
        return model.xp.mean(model(windows).values * rewards)

    connectors = [in_place, "normalize", HISTORY, "rescale_actions", {"scale_rewards": {"factor": 3}}, "clip_rewards"]
    rig = Rig(env_of(NESTED, NESTED_ACTIONS), connectors=connectors, extra_losses=[loss], epochs=2)
    batch = rig.sample()
    before = nested.map_leaves(np.copy, batch.columns)
    rig.update(batch)
    np.testing.assert_equal(batch.columns, before)


@swath.connector(on_episodes=True, lookback=1)
def latest(episode):
    return episode.get_observations(-1)


@pytest.mark.parametrize(
    ("connectors", "message"),
    [
        (["normalise"], "did you mean normalize"),
        ([{"history": {"observation": 2}}], "did you mean observations"),
        ([{"history": {"observations": 0}}], "whole number of observations"),
        ([{"normalize": {"clip": -1}}], "positive clip"),
        (["scale_rewards"], "factor"),
        ([{"clip_rewards": {"low": 1, "high": 0}}], "low below high"),
        ([{"normalize_rewards": {"gamma": 2}}], "gamma"),
        ([{"scale_images": {"low": "dark"}}], "scale_images"),
        ([3], "a connector is"),
        (["normalize", latest], "latest reads raw episodes, so it must come first"),
        ([lambda x: x.sum()], "first axis is the batch"),
        ([lambda x: x[:, 7]], "connector <lambda> fails: IndexError"),
    ],
)
def test_a_bad_connector_is_refused_before_training(connectors, message):
    with pytest.raises(swath.InputError, match=message):
        Network(Spaces(VECTOR, spaces.Discrete(2)), connectors=connectors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"place": "lerner"}, "learner"),
        ({"lookback": -1}, "lookback"),
        ({"place": "model_to_env", "lookback": 1}, "alone"),
    ],
)
def test_a_bad_declaration_is_refused(options, message):
    with pytest.raises(swath.InputError, match=message):
        swath.connector(**options)(lambda x: x)


def test_a_connector_that_needs_numpy_is_named_when_the_learner_cannot_run_it():
    def squash(observations):
        return np.tanh(observations)

    with pytest.raises(swath.InputError, match="squash"):
        Rig(env_of(), "jax", [squash]).update()
