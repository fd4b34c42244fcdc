"""Spaces, masks, infos and frames, from the env to the batch."""

import json
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import MODES, Always, InPlaceEnv, assert_unspoilt, sample, vector_of
from toy_envs import CountingEnv, MaskedEnv, SpacesEnv

from swath import EpisodeBatch, InputError, nested
from swath.episodes.spaces import fields, from_json, to_json

SPACES = {
    "discrete from 5": spaces.Discrete(4, start=5),
    "multi-discrete": spaces.MultiDiscrete([2, 5, 3], start=[-1, 0, 7]),
    "multi-discrete grid": spaces.MultiDiscrete([[2, 3], [4, 5]], np.int8),
    "multi-binary": spaces.MultiBinary([2, 3]),
    "image": spaces.Box(0, 255, (4, 4, 3), np.uint8),
    "beyond float32": spaces.Box(16_777_217, 16_777_217, (1,), np.int64),
    "float64": spaces.Box(10, 30, (2,), np.float64),
    "one fixed entry": spaces.Box(np.array([0, 0.9]), np.array([1, 0.9]), dtype=np.float64),
    "scalar": spaces.Box(-1, 1, ()),
    "unbounded": spaces.Box(np.float32([-np.inf, 2, -np.inf]), np.float32([np.inf, np.inf, -2])),
    "nested": spaces.Dict(z=spaces.Discrete(3), a=spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.MultiBinary(2)])),
}
BOX = spaces.Box(0, 1, (2,))
every_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
every_mode = pytest.mark.parametrize("mode", [None, *MODES])


@pytest.mark.filterwarnings("ignore:.*Casting input x")
@pytest.mark.parametrize("mode", [None, "SameStep"])
@every_space
def test_the_batch_holds_exactly_what_the_env_saw_and_gave(space, mode):
    log = []

    class Logging(SpacesEnv):
        def step(self, action):
            result = super().step(action)
            log.append((action, result[0], result[1]))
            return result

    steps = sample(vector_of(partial(Logging, space, space), mode), steps=60, fragment_length=20).steps()
    np.testing.assert_equal((steps.actions, steps.next_observations, steps.rewards), nested.batch(log))
    for column in (steps.observations, steps.actions):
        assert [x.dtype for x in nested.leaves(column)] == [x.dtype for x in nested.leaves(fields(space, "space"))]


@every_space
def test_a_space_survives_as_plain_values(space):
    assert from_json(data := to_json(space)) == space
    assert json.loads(json.dumps(data, default=np.ndarray.tolist))["type"] == type(space).__name__


@pytest.mark.parametrize(
    "part",
    [spaces.Text(5), spaces.Sequence(BOX), spaces.Graph(BOX, None), spaces.OneOf([BOX, BOX]), spaces.Dict()],
    ids=lambda part: type(part).__name__,
)
@pytest.mark.parametrize("side", ["observation", "action"])
def test_an_unsupported_space_is_refused_by_the_fields_name(part, side):
    both = {"observation_space": BOX, "action_space": BOX, f"{side}_space": spaces.Dict(arm=spaces.Tuple([BOX, part]))}
    with pytest.raises(InputError, match=rf"{side}\.arm\.1 has the unsupported space"):
        sample(partial(SpacesEnv, **both))


# With same-step autoreset, Gymnasium resets such an env before anyone can copy its final observation.
@pytest.mark.parametrize("mode", [None, "NextStep", "Disabled"])
def test_an_env_that_works_in_place_cannot_change_what_is_stored(mode):
    batch = sample(vector_of(InPlaceEnv, mode, copy=False), Always(0.5), envs_per_worker=2, fragment_length=6)
    assert_unspoilt(batch)


@pytest.mark.parametrize(
    ("make", "write", "read"),
    [
        (lambda: deque([0]), lambda value, t: value.__setitem__(0, t), lambda value: value[0]),
        (SimpleNamespace, lambda value, t: setattr(value, "t", t), lambda value: value.t),
    ],
    ids=["deque", "object"],
)
def test_other_info_values_that_change_in_place_are_copied_too(make, write, read):
    class Reusing(CountingEnv):
        value = make()

        def step(self, action):
            write(self.value, self.t + 1)
            return *super().step(action)[:4], {"value": self.value}

    (episode,) = sample(Reusing, episodes=1).episodes()
    assert [read(info["value"]) for info in episode.get_infos()[1:]] == [1, 2, 3, 4, 5]


def test_frames_and_infos_follow_their_observations_into_the_lookback():
    batch = sample(InPlaceEnv, steps=12, envs_per_worker=2, fragment_length=2, lookback=1, keep_frames=True)
    assert batch.chunks.lookback.any()
    for episode in EpisodeBatch.from_episodes(batch.episodes()).episodes():
        data = episode.to_arrays()
        assert data["frames"].dtype == np.uint8
        assert data["frames"][:, 0, 0, 0].tolist() == data["observations"][:, 0].tolist()
        assert [info["t"] for info in data["infos"]] == data["observations"][:, 0].tolist()


def test_frames_need_an_env_that_renders():
    with pytest.raises(InputError, match="render_mode='rgb_array'"):
        sample(lambda: InPlaceEnv(), keep_frames=True)


@every_mode
def test_infos_can_be_left_out(mode):
    batch = sample(vector_of(InPlaceEnv, mode), episodes=1, keep_infos=False)
    assert batch.episodes()[0].get_infos() == [{}] * 4 and "frames" not in batch.columns


@every_mode
@pytest.mark.parametrize("source", ["observation", "info"])
def test_random_actions_are_legal_and_their_masks_are_stored(mode, source):
    env = vector_of(partial(MaskedEnv, 2000, 3, source, start=5), mode)
    steps = sample(env, steps=48, envs_per_worker=2, fragment_length=4, lookback=1).steps()
    assert steps.action_masks.sum(axis=1).tolist() == [3] * 48
    assert steps.action_masks[np.arange(48), steps.actions - 5].all()
    np.testing.assert_array_equal(steps.next.action_masks.any(axis=1), ~steps.terminated)


@pytest.mark.parametrize("keep_infos", [True, False])
def test_masks_survive_the_way_through_episodes(keep_infos):
    batch = sample(partial(MaskedEnv, source="info"), fragment_length=8, keep_infos=keep_infos)
    again = EpisodeBatch.from_episodes(batch.episodes())
    np.testing.assert_array_equal(again.steps().action_masks, batch.steps().action_masks)


def with_info(info, action_space):
    class Fixed(CountingEnv):
        def reset(self, **keywords):
            return super().reset(**keywords)[0], info

        def step(self, action):
            return *super().step(action)[:4], info

    return partial(Fixed, action_space=action_space)


def test_a_nested_mask_with_as_many_parts_as_choices_is_not_taken_for_a_flat_one():
    space = spaces.Tuple([spaces.Dict(a=spaces.Discrete(2)), BOX])
    steps = sample(with_info({"action_mask": ({"a": np.int8([0, 1])}, None)}, space)).steps()
    assert {*steps.actions[0]["a"]} == {1}


@every_mode
def test_random_actions_are_uniform_over_what_a_nested_mask_allows(mode):
    space = spaces.Dict(z=spaces.Discrete(4, start=1), m=BOX, a=spaces.MultiDiscrete([2, 3]))
    info = {"action_mask": {"z": np.int8([0, 1, 0, 1]), "a": (np.int8([1, 0]), np.int8([0, 1, 1]))}}
    env = vector_of(with_info(info, space), mode)
    actions = sample(env, envs_per_worker=4, fragment_length=100).steps().actions
    kinds, counts = np.unique(np.column_stack([actions["z"], actions["a"]]), axis=0, return_counts=True)
    assert kinds.tolist() == [[2, 0, 1], [2, 0, 2], [4, 0, 1], [4, 0, 2]]
    assert counts == pytest.approx([100] * 4, abs=45)  # five standard deviations


def test_masks_in_infos_can_be_ignored():
    steps = sample({"id": "Taxi-v4", "action_masks": False}).steps()
    assert steps.action_masks is None and {*steps.actions} == {*range(6)}
