"""What counts as an action mask, wherever it comes from."""

from collections import deque
from functools import partial
from types import MappingProxyType

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from games.plays import Duel
from gymnasium import spaces
from sampling.probes import MODES, sample, vector_of
from toy_envs import CountingEnv
from training.small_runs import small

import swath
from swath import EnvError, InputError

TWO_CHOICES = spaces.MultiDiscrete([2, 3])


class Masked(CountingEnv):
    def __init__(self, mask, action_space=None, source="info"):
        super().__init__(action_space=action_space or spaces.Discrete(3))
        self.mask, self.source = mask, source
        if source == "observation":
            self.observation_space = spaces.Dict(x=self.observation_space, action_mask=spaces.Box(-np.inf, 1, (3,)))

    def reset(self, **keywords):
        return self.show(super().reset(**keywords)[0])

    def step(self, action):
        observation, *result, _ = super().step(action)
        observation, info = self.show(observation)
        return observation, *result, info

    def show(self, observation):
        if self.source == "info":
            return observation, {"action_mask": self.mask}
        return {"x": observation, "action_mask": np.float32(self.mask)}, {}


def masked_duel(mask):
    class MaskedDuel(Duel):
        def _show(self, agents):
            return super()._show(agents)[0], {agent: {"action_mask": mask} for agent in agents}

    return MaskedDuel


def batched(masks):
    """A vector env that batches its masks by itself."""

    class Batched(gymnasium.vector.VectorWrapper):
        def reset(self, **keywords):
            return super().reset(**keywords)[0], {"action_mask": masks}

        def step(self, actions):
            return *super().step(actions)[:4], {"action_mask": masks}

    return lambda: Batched(gymnasium.vector.SyncVectorEnv([partial(CountingEnv, action_space=TWO_CHOICES)] * 2))


HOMES = {
    "info": lambda mask: partial(Masked, mask),
    "observation": lambda mask: partial(Masked, mask, source="observation"),
    "vector": lambda mask: vector_of(partial(Masked, mask), "NextStep"),
    "game": masked_duel,
}


@pytest.mark.parametrize("home", HOMES)
@pytest.mark.parametrize("value", [-np.inf, -1e9, -1, np.nan, np.inf])
def test_a_mask_for_adding_to_logits_is_refused(home, value):
    with pytest.raises(EnvError, match=r"\(env 0\) at (reset|step 0).*action_mask"):
        sample(HOMES[home](np.array([value, 0, value])))


@pytest.mark.parametrize("home", ["info", "vector", "game"])
@pytest.mark.parametrize("mask", [{0, 2}, "010", ["0", "1", "0"], {"up": 1, "left": 0, "down": 0}], ids=str)
def test_a_mask_that_is_not_a_number_for_each_action_is_refused(home, mask):
    with pytest.raises(EnvError, match=r"action_mask .*; give a list"):
        sample(HOMES[home](mask))


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize(
    "mask",
    [
        [[0, 1], [0, 0, 1]],
        [np.int8([0, 1]), (False, False, True)],
        deque([0.0, 1.0, 0.0, 0.0, 0.5]),
        np.array([0, 1, 0, 0, 1], object),
        MappingProxyType({"b": [0, 0, 1], "a": [0, 1]}),
    ],
    ids=["lists", "mixed", "deque", "objects", "mapping"],
)
def test_a_mask_reads_the_same_in_any_container(mask, mode):
    actions = sample(vector_of(partial(Masked, mask, TWO_CHOICES), mode), fragment_length=12).steps().actions
    assert np.unique(actions, axis=0).tolist() == [[1, 2]]


@pytest.mark.parametrize("mode", [None, "NextStep"])
def test_a_mask_keyed_by_action_is_read_in_the_order_of_the_numbers(mode):
    env = partial(Masked, {action: action == 2 for action in range(12)}, spaces.Discrete(12))
    assert {*sample(vector_of(env, mode), fragment_length=12).steps().actions} == {2}


ROWS = [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]]


@pytest.mark.parametrize("container", [list, tuple, jnp.array, lambda rows: tuple(np.split(np.array(rows), [2], 1))])
def test_a_vector_env_may_batch_its_masks_in_any_container(container):
    actions = sample(batched(container(ROWS)), envs_per_worker=2, fragment_length=12).steps().actions
    assert np.unique(actions, axis=0).tolist() == [[0, 1], [1, 2]]


class Asked(CountingEnv):
    """Action `t` alone is legal, and its method fails once the episode is over."""

    def __init__(self, ending="terminated", length=3):
        super().__init__([length], ending, action_space=spaces.Discrete(4))

    def action_masks(self):
        mask = [False] * 4
        mask[self.t] = True
        return mask


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize("keep_infos", [True, False])
def test_an_action_masks_method_is_used_also_under_wrappers(mode, keep_infos):
    env = vector_of(lambda: gymnasium.wrappers.TimeLimit(Asked("truncated"), 9), mode)
    steps = sample(env, episodes=4, envs_per_worker=2, keep_infos=keep_infos).steps()
    assert steps.actions.tolist() == [0, 1, 2] * 4
    if mode != "SameStep":  # there the env has been reset before anyone can ask
        assert steps.next.action_masks.argmax(axis=1).tolist() == [1, 2, 3] * 4


def test_an_action_masks_method_need_not_answer_after_the_end():
    assert sample(partial(Asked, length=4), episodes=2).steps().actions.tolist() == [0, 1, 2, 3] * 2


def test_a_truncated_episode_bootstraps_from_some_action_though_the_vector_env_has_no_final_mask():
    steps = sample(vector_of(partial(Asked, "truncated"), "SameStep"), episodes=2).steps()
    assert steps.next.action_masks[steps.truncated].all()


def test_a_vector_envs_own_action_masks_method_is_used():
    class Many(gymnasium.vector.SyncVectorEnv):
        def action_masks(self):
            return np.array(ROWS)

    env = partial(Many, [partial(CountingEnv, action_space=TWO_CHOICES)] * 2)
    assert np.unique(sample(env, envs_per_worker=2).steps().actions, axis=0).tolist() == [[0, 1], [1, 2]]


def test_the_method_yields_to_the_info_and_can_be_turned_off():
    class Both(Masked, Asked):
        def __init__(self):
            Asked.__init__(self)
            self.mask, self.source = [0, 0, 0, 1], "info"

    assert {*sample(Both).steps().actions} == {3}
    assert sample({"id": Asked, "action_masks": False}).steps().action_masks is None


def test_a_method_whose_masks_cannot_hold_is_refused(tmp_path):
    class Bits(CountingEnv):
        def action_masks(self):
            return [1, 0, 1, 1]

    with pytest.raises(InputError, match=r"set env\.action_masks to false"):
        swath.train(small(partial(Bits, action_space=spaces.MultiBinary(2))), tmp_path)


def test_a_policy_trained_with_the_method_takes_its_mask_as_an_info(tmp_path):
    swath.train(small(Asked, 16), tmp_path)
    player = swath.load_policy(tmp_path).player()
    assert [player.act([0, 0, 0], info={"action_mask": mask}) for mask in np.eye(4)] == [0, 1, 2, 3]


def test_a_player_reads_masks_as_training_does(tmp_path):
    swath.train(small({"id": Masked, "kwargs": {"mask": [1, 1, 1]}}, 16), tmp_path)
    player = swath.load_policy(tmp_path).player()
    assert [player.act([0, 0, 0], info={"action_mask": x}) for x in ([[1], [0, 0]], {2: 1, 1: 0, 0: 0})] == [0, 2]
    with pytest.raises(InputError, match="action_mask holds -inf"):
        player.act([0, 0, 0], info={"action_mask": [-np.inf, 0, -np.inf]})
