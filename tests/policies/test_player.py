from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, NESTED_ACTIONS, VECTOR, Rig, WithParts, env_of
from toy_envs import MaskedEnv

import swath
from swath import nested


@swath.connector(lookback=1, on_episodes=True)
def with_time(episode):
    return np.append(episode.get_observations(-1), [episode.t, episode.get_rewards(-1, fill=0.0)])


@pytest.mark.parametrize(
    ("env", "connectors", "memory"),
    [
        (env_of(NESTED, NESTED_ACTIONS), ["normalize", HISTORY], "lstm"),
        (env_of(IMAGE, VECTOR), [HISTORY, "rescale_actions"], "gru"),
        (env_of(actions=VECTOR), [with_time, "history"], "gru"),
        (WithParts, [HISTORY], "gru"),
        (partial(WithParts, "info"), [HISTORY], "lstm"),
    ],
    ids=["nested", "images", "on episodes", "masks in the observation", "masks in the info"],
)
def test_a_player_repeats_the_workers_greedy_actions(env, connectors, memory):
    rig = Rig(env, connectors=connectors, network={"memory": memory})
    batch, player = swath.Sampler(rig.factory, rig.policy.greedy()).sample(steps=32).joined(), rig.policy.player()
    played = []
    for episode in batch.episodes():
        player.reset()
        for t in range(len(episode)):
            reward = episode.get_rewards(t - 1) if t else 0.0
            played.append(player.act(episode.get_observations(t), reward, episode.get_infos(t)))
    assert all(batch.action_space.contains(action) for action in played)
    compare = partial(np.testing.assert_allclose, atol=1e-5)
    nested.map_leaves(compare, swath.batch(played), rig.policy.model.to_env(batch.steps().actions))


def test_a_sampling_player_varies_and_is_seeded():
    policy = Rig(env_of()).policy

    def play(**options):
        player = policy.player(**options)
        return [int(player.act(np.zeros(3))) for _ in range(40)]

    assert len(set(play())) == 1
    assert play(greedy=False, seed=1) == play(greedy=False, seed=1) != play(greedy=False, seed=2)


def test_a_player_keeps_the_weights_that_it_was_made_with():
    rig = Rig(env_of(actions=VECTOR))
    player = rig.policy.player()
    before = player.act(np.ones(3))
    rig.update()
    assert (player.act(np.ones(3)) == before).all()
    assert (rig.policy.player().act(np.ones(3)) != before).any()


def test_a_player_may_be_given_the_critics_inputs_or_not():
    seen = spaces.Dict({"open": VECTOR, "secret": VECTOR})
    policy = Rig(env_of(seen, VECTOR), connectors=["history"], network={"critic_only": ["secret"]}).policy
    without = policy.player().act({"open": np.ones(3)})
    assert (policy.player().act({"open": np.ones(3), "secret": np.ones(3)}) == without).all()


@pytest.mark.parametrize("observation", [np.zeros(4), np.zeros((1, 3)), np.array([0, np.nan, 0]), {"x": 1}, None])
def test_a_bad_observation_is_refused(observation):
    with pytest.raises(swath.InputError, match="observation"):
        Rig(env_of()).policy.player().act(observation)


def test_a_player_warns_when_it_is_not_given_the_masks_that_it_trained_with():
    with pytest.warns(UserWarning, match="pass info="):
        Rig(partial(MaskedEnv, source="info")).policy.player().act(np.zeros(2))
