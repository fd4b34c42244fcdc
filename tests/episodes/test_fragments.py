"""The quick way to pack a fragment gives what the general way does."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import contents, sampler_of, vector_of

from swath import nested
from swath.episodes.fragments import FragmentBuffer


class Chatty(gymnasium.Env):
    """Nested spaces, masks, and infos whose keys come and go."""

    observation_space = spaces.Dict(x=spaces.Box(0, 1, (2,)), n=spaces.Discrete(99))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.show()

    def step(self, action):
        self.t += 1
        observation, info = self.show()
        return observation, self.np_random.normal(), self.np_random.random() < 0.04, self.t == 40, info

    def show(self):
        info = {"action_mask": np.roll(np.int8([1, 1, 0]), self.t)} | ({"odd": self.t} if self.t % 2 else {})
        return {"x": self.np_random.random(2, np.float32), "n": self.t}, info


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
@pytest.mark.parametrize(("envs", "length"), [(1, 1), (1, 9), (3, 2)])
def test_unbroken_fragments_are_packed_as_any_other(mode, envs, length, monkeypatch):
    def batches():
        with sampler_of(vector_of(Chatty, mode), envs_per_worker=envs, fragment_length=length) as sampler:
            return [contents(sampler.sample()) for _ in range(40)]

    calls, pack = [], FragmentBuffer._pack_unbroken
    monkeypatch.setattr(FragmentBuffer, "_pack_unbroken", lambda *arguments: calls.append(1) or pack(*arguments))
    quick = batches()
    assert 10 < len(calls) < 40
    monkeypatch.setattr(FragmentBuffer, "_is_unbroken", lambda self: False)
    np.testing.assert_equal(quick, batches())


def test_writing_to_a_batch_changes_no_later_one():
    def batches(scribble):
        with sampler_of("Pendulum-v1", envs_per_worker=2, fragment_length=3, parameters={"g": 9.0}) as sampler:
            for _ in range(4):
                yield copy.deepcopy(contents(batch := sampler.sample()))
                for leaf in nested.leaves((batch.columns, batch.chunks.table(), batch.chunks.step_rows)) * scribble:
                    leaf[...] = 1

    np.testing.assert_equal(list(batches(True)), list(batches(False)))
