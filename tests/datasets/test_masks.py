"""A recorded mask means what it would from an env."""

import h5py
import numpy as np
import pytest
from datasets.recorded import config
from datasets.test_minari import BOX, by_minari
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from toy_envs import SpacesEnv

import swath

pytestmark = pytest.mark.filterwarnings("ignore:.*is (set to )?None")
THREE, ADDITIVE = spaces.Discrete(3), [-np.inf, 0, -np.inf]
STEP = {"rewards": [0.0], "terminations": [True], "truncations": [False]}


def stored(column, action_space=THREE, action=1):
    arrays = {"observations": np.zeros((2, 2), np.float32), "actions": np.array([action])}
    by_minari([EpisodeBuffer(infos={"action_mask": column}, **arrays, **STEP)], BOX, action_space)
    return swath.Dataset("theirs/play-v1")


def written(mask, last=None, action_space=THREE, action=1):
    episode = swath.Episode(observation_space=BOX, action_space=action_space)
    episode.add_env_reset(BOX.low, {"action_mask": mask})
    episode.add_env_step(BOX.low, action, 0.0, {"action_mask": last}, terminated=True)
    return swath.write_dataset("masked-v0", [episode])


def first_mask(dataset):
    return next(dataset.batches()).steps().action_masks[0].tolist()


@pytest.mark.parametrize("mask", [[0, 1, 1], (False, True, True), np.array([0, 0.5, 2]), {2: 1, 0: 0, 1: 1}])
def test_a_mask_in_any_container_is_written_as_it_reads(mask):
    assert first_mask(written(mask)) == [False, True, True]


def test_a_tuple_of_flags_keeps_its_order_in_minaris_file():
    flags = [index in (1, 2) for index in range(12)]
    assert first_mask(stored(tuple(np.full(2, flag) for flag in flags), spaces.Discrete(12))) == flags


def test_a_tuple_with_a_mask_for_each_choice_keeps_its_order_in_minaris_file():
    parts = [[1, int(index == 2)] for index in range(12)]
    dataset = stored(tuple(np.array([part] * 2) for part in parts), spaces.MultiDiscrete([2] * 12), [0] * 12)
    assert first_mask(dataset) == np.ravel(parts).tolist()


@pytest.mark.parametrize(
    ("mask", "why"), [(ADDITIVE, "holds -inf"), ([0, 1, np.nan], "holds nan"), ([1, 1], "has 2 entries")]
)
def test_a_bad_mask_is_refused(mask, why):
    with pytest.raises(swath.InputError, match=f"action_mask {why}"):
        written(mask)[0]
    with pytest.raises(swath.InputError, match=f"episode 0 of 1: action_mask {why}"):
        stored(np.array([mask] * 2))[0]


def test_a_bad_mask_in_the_observations_is_refused():
    space = spaces.Dict({"action_mask": spaces.Box(-9, 1, (3,))})
    episode = swath.Episode(observation_space=space, action_space=THREE)
    episode.add_env_reset({"action_mask": np.ones(3, np.float32)})
    episode.add_env_step({"action_mask": np.ones(3, np.float32)}, 1, 0.0, terminated=True)
    with h5py.File(swath.write_dataset("masked-v0", [episode]).path / "main_data.hdf5", "a") as file:
        file["episode_0/observations/action_mask"][0] = [-9, 0, -9]
    with pytest.raises(swath.InputError, match="action_mask holds -9"):
        swath.Dataset("masked-v0")[0]


class Additive(SpacesEnv):
    def __init__(self):
        super().__init__(BOX, THREE)

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": ADDITIVE}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": ADDITIVE}


def test_masks_that_a_run_ignores_are_neither_checked_nor_recorded(tmp_path):
    stored(np.array([ADDITIVE] * 2))
    env = {"id": "datasets.test_masks:Additive", "action_masks": False}
    run = swath.train(config(env, "theirs/play-v1", 32), out=tmp_path / "run")
    assert swath.record_dataset(run, "unmasked-v0", 1)[0].get_infos(0) == {}
