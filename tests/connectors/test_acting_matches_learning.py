"""With frozen weights, the learner gives each action the log-probability that the worker recorded."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, NESTED_ACTIONS, Rig, WithParts, env_of, log_probs
from toy_envs import MaskedEnv

import swath

BOX = spaces.Box(10, 30, (2,), np.float32)


@swath.connector(lookback=1)
def difference(recent):
    return recent.observations[:, 1] - recent.observations[:, 0]


@swath.connector(lookback=2, on_episodes=True)
def summary(episode):
    seen = episode.get_observations(slice(-3, None), fill=0.0)
    return np.array([*np.mean(seen, axis=0), episode.get_actions(-1, fill=0), episode.get_rewards(-2, fill=0.0)])


@swath.connector(on_episodes=True)
def with_time(episode):
    return np.append(episode.get_observations(-1), episode.t / 6)


def doubled_in_place(observations):
    observations *= 2
    return observations


@swath.connector(place="learner", on_episodes=True)
def with_bonus(episode):
    episode.set_rewards(new_data=episode.get_rewards() + 1)


CASES = {
    "none": (env_of(), []),
    "flatten": (env_of(NESTED), ["flatten"]),
    "normalize": (env_of(NESTED, NESTED_ACTIONS), ["normalize"]),
    "history": (env_of(), ["history"]),
    "history of everything": (env_of(NESTED, NESTED_ACTIONS), [HISTORY]),
    "history of images": (env_of(IMAGE), [{"scale_images": {"low": -1.0}}, "history"]),
    "normalize, history": (env_of(), ["normalize", HISTORY]),
    "history, flatten, normalize": (env_of(NESTED), [HISTORY, "flatten", "normalize"]),
    "history, history": (env_of(), [HISTORY, {"history": {"observations": 2, "actions": 1}}]),
    "rescaled actions": (env_of(actions=BOX), ["rescale_actions", HISTORY]),
    "clipped actions": (env_of(actions=BOX), ["clip_actions", HISTORY]),
    "own, history": (env_of(), [difference, "normalize", HISTORY]),
    "on episodes": (env_of(), [summary]),
    "on episodes, history": (env_of(), [summary, "normalize", HISTORY]),
    "on episodes without lookback": (env_of(), [with_time]),
    "on episodes without lookback, history": (env_of(), [with_time, "history"]),
    "masks in the observation": (WithParts, ["normalize", HISTORY]),
    "masks in the info": (partial(WithParts, "info"), ["normalize", HISTORY]),
}


def assert_matches(rig, batches):
    for batch in batches:
        recorded = batch.steps()["log_probs"]
        np.testing.assert_allclose(rig.predict(log_probs, batch), recorded, atol=1e-5, rtol=0)
        if rig.policy.state_size:
            np.testing.assert_allclose(rig.unrolled_log_probs(batch, 4), recorded, atol=1e-5, rtol=0)


@pytest.mark.parametrize("memory", ["none", "lstm", "gru"])
@pytest.mark.parametrize("case", CASES)
def test_every_connector_with_every_memory_and_fragment_length(case, memory):
    env, connectors = CASES[case]
    for length, count in (1, 8), (4, 3), (13, 1):
        rig = Rig(env, "torch", connectors, {"memory": memory}, length, normalize_rewards=False)
        assert_matches(rig, [rig.sample() for _ in range(count)])


@pytest.mark.parametrize(
    ("case", "memory"),
    [("history of images", "none"), ("on episodes, history", "gru"), ("masks in the info", "lstm")],
)
def test_under_jax(case, memory):
    env, connectors = CASES[case]
    rig = Rig(env, "jax", connectors, {"memory": memory}, normalize_rewards=False)
    rig.sample()
    assert_matches(rig, [rig.sample()])


@pytest.mark.parametrize("reader", [HISTORY, summary], ids=["history", "on episodes"])
@pytest.mark.parametrize(
    "changer",
    ["normalize_rewards", {"scale_rewards": {"factor": 5}}, {"clip_rewards": {"high": 0.1}}, with_bonus],
    ids=["normalize", "scale", "clip", "own"],
)
def test_the_model_sees_raw_rewards_whatever_the_learner_does_to_them(reader, changer):
    rig = Rig(env_of(), connectors=[reader, changer], normalize_rewards=False)
    assert_matches(rig, [rig.sample() for _ in range(3)])


@pytest.mark.parametrize("envs", [1, 2])
def test_a_connector_that_works_in_place_leaves_the_history_alone(envs):
    rig = Rig(env_of(), connectors=[doubled_in_place, "history"], envs=envs)
    assert_matches(rig, [rig.sample() for _ in range(2)])


def test_masks_that_are_turned_off_stay_off_in_the_learner():
    class Lenient(MaskedEnv):
        def step(self, action):
            self.mask[:] = 1
            return super().step(action)

    rig = Rig({"id": partial(Lenient, source="info"), "action_masks": False}, connectors=[with_bonus])
    assert_matches(rig, [rig.sample()])


def test_complete_episodes_and_several_fragments_in_one_batch():
    rig = Rig(WithParts, connectors=[HISTORY], network={"memory": "lstm"}, normalize_rewards=False)
    assert_matches(rig, [rig.sample(steps=24), rig.sample(episodes=3), rig.sample()])


def test_workers_get_the_statistics_that_the_learner_uses():
    rig = Rig(env_of(), connectors=["normalize", "history", "normalize"])
    for _ in range(3):
        batch = rig.sample()
        assert_matches(rig, [batch])
        rig.update(batch)
