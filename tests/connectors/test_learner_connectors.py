from functools import partial

import numpy as np
import pytest
from learning.rigs import Rig
from toy_envs import CountingEnv

import swath
from swath.connectors.learner import LearnerPipeline
from swath.connectors.rewards import NormalizeRewards


def sampler(fragment_length=4, ending="terminated"):
    env = partial(CountingEnv, lengths=(5, 2, 7), ending=ending)
    return swath.Sampler(swath.WorkerFactory(env, 1, 2, fragment_length, lookback=1), swath.RandomPolicy())


def learnt_rewards(*connectors):
    rig = Rig(CountingEnv, connectors=connectors, envs=1, fragment_length=3, normalize_rewards=False)
    return [rig.predict(lambda model, steps: steps.rewards, rig.sample()).tolist() for _ in range(2)]


@pytest.mark.parametrize(("fragment_length", "fragments"), [(1, 1), (3, 1), (3, 3), (20, 1)])
def test_reward_normalisation_matches_a_running_sum_across_cuts_and_restarts(fragment_length, fragments):
    source, connector, running, sums = sampler(fragment_length), NormalizeRewards(0.9, clip=2.5), {}, []
    for _ in range(8):
        batch = source.sample(steps=2 * fragment_length * fragments)
        for episode in batch.episodes():
            for reward in episode.get_rewards():
                running[episode.id_] = 0.9 * running.get(episode.id_, 0.0) + reward
                sums.append(running[episode.id_])
        expected = np.minimum(batch.steps().rewards / (np.std(sums) or 1), 2.5)
        np.testing.assert_allclose(connector(batch).steps().rewards, expected, rtol=1e-5)
        state, connector = connector.get_state(), NormalizeRewards(0.9, clip=2.5)
        connector.set_state(state)


def test_rewards_are_scaled_and_clipped_in_the_order_given():
    scale, clip = {"scale_rewards": {"factor": 0.5}}, {"clip_rewards": {"high": 2}}
    assert learnt_rewards(scale, clip) == [[0.5, 1, 1.5], [2, 2, 0.5]]
    assert learnt_rewards(clip, scale) == [[0.5, 1, 1], [1, 1, 0.5]]


def test_a_connector_on_batches_changes_what_the_loss_sees():
    @swath.connector(place="learner")
    def negate(batch):
        return batch.with_columns(rewards=-batch.columns["rewards"])

    assert learnt_rewards(negate) == [[-1, -2, -3], [-4, -5, -1]]


def test_a_connector_on_episodes_gets_the_lookback_that_it_declares():
    @swath.connector(place="learner", on_episodes=True, lookback=2)
    def delay(episode):
        earlier = episode.get_rewards(slice(-2, len(episode)), neg_index_as_lookback=True, fill=0.0)
        episode.set_rewards(new_data=earlier[: len(episode)])

    assert learnt_rewards(delay) == [[0, 0, 1], [2, 3, 0]]


def test_a_connector_on_episodes_can_turn_a_time_limit_into_an_ending():
    @swath.connector(place="learner", on_episodes=True)
    def finite(episode):
        episode.is_terminated = episode.is_done

    batch = sampler(6, "truncated").sample()
    assert LearnerPipeline([finite])(batch).chunks.terminated.tolist() == batch.chunks.done.tolist()
    assert batch.chunks.done.any()
    assert not batch.chunks.terminated.any()


def test_a_connector_on_episodes_can_drop_steps_and_chunks_keep_their_envs():
    @swath.connector(place="learner", on_episodes=True)
    def shorten(episode):
        return episode[:2]

    batch = LearnerPipeline([shorten])(sampler().sample())
    assert batch.steps().rewards.tolist() == [1, 2, 1, 2]
    assert batch.chunks.env.tolist() == [0, 1]


def test_a_connector_on_batches_must_return_one():
    with pytest.raises(swath.InputError, match="must return an EpisodeBatch"):
        learnt_rewards(swath.connector(place="learner")(lambda batch: None))
