"""Changing policies and envs, and the ways into a worker: subclasses and hooks."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from sampling.probes import Always, assert_true_transitions, sample, sampler_of
from toy_envs import CountingEnv

import swath
from swath import InputError

ENV = partial(CountingEnv, (100,), action_space=spaces.Discrete(9))


def weights(action):
    return Always(action).get_weights()


def chosen(batch):
    """The (action, version) of each worker's steps, which must all be alike."""
    steps, env = batch.steps(), batch.chunks.per_step(batch.chunks.env)
    return [pair[1:] for pair in sorted({*zip(env, steps.actions, steps["versions"], strict=True)})]


class Doubling(Always):
    def act(self, view):
        return 2 * super().act(view)[0], {"doubled": np.ones(len(view))}


class Remembering(Always):
    lookback = 2


@pytest.fixture(params=["local", "process"])
def backend(request):
    return request.param


@pytest.fixture
def sampler():
    with sampler_of(ENV, Always(), workers=2, fragment_length=4) as sampler:
        yield sampler


def test_updates_act_from_the_first_step_and_label_the_data(backend):
    with sampler_of(ENV, Always(), backend, workers=2, fragment_length=4) as sampler:
        for update, expected in [
            (None, [(0, 0), (0, 0)]),
            (weights(1), [(1, 1), (1, 1)]),
            (None, [(1, 1), (1, 1)]),
            (Always(2), [(2, 2), (2, 2)]),
            ([weights(3), Always(4)], [(3, 3), (4, 3)]),
            ([None, weights(5)], [(3, 3), (5, 4)]),
        ]:
            assert chosen(batch := sampler.sample(agent_update=update)) == expected
    assert batch.chunks.t_started.tolist() == [20, 20]


@pytest.mark.parametrize(
    ("updates", "action"),
    [([weights(1), Doubling(2), weights(3)], 6), ([Doubling(1), weights(3), Always(2)], 2)],
)
def test_updates_published_between_samples_act_in_order(sampler, updates, action):
    for update in updates:
        sampler.publish(update)
    assert chosen(sampler.sample()) == [(action, 3)] * 2


def test_workers_have_copies_of_what_they_were_given():
    with sampler_of(ENV, policy := Always(1), fragment_length=2) as sampler:
        policy.action = 2
        assert chosen(sampler.sample()) == [(1, 0)]
        sampler.publish(update := weights(3))
        update["action"][...] = 4
        assert chosen(sampler.sample()) == [(3, 1)]
        assert policy.action == 2


def test_lookback_keeps_the_action_and_version_that_it_had():
    with sampler_of(ENV, Always(1), fragment_length=2, lookback=2) as sampler:
        sampler.sample()
        window = sampler.sample(agent_update=weights(2)).windows(3)
    assert window.actions.tolist() == [[1, 1, 2], [1, 2, 2]]
    assert window["versions"].tolist() == [[0, 0, 1], [0, 1, 1]]


def test_workers_may_have_policies_with_different_outputs(sampler):
    doubled = sampler.sample(agent_update=[Always(1), Doubling(1)]).steps()["doubled"]
    np.testing.assert_array_equal(doubled, [np.nan] * 4 + [1] * 4)


def test_a_policy_that_needs_more_history_starts_new_episodes(sampler):
    before, after = sampler.sample(), sampler.sample(16, agent_update=Remembering(1))
    assert after.chunks.t_started.tolist() == [0, 4, 0, 4] and after.chunks.lookback.tolist() == [0, 2, 0, 2]
    assert not set(before.chunks.episode_id) & set(after.chunks.episode_id)
    assert chosen(after) == [(1, 1)] * 2


def test_an_env_update_replaces_the_env_of_one_worker_and_keeps_its_policy(sampler):
    before = sampler.sample(agent_update=weights(1))
    after = sampler.sample(env_update=[None, partial(CountingEnv, (2,))])
    assert after.chunks.t_started.tolist() == [4, 0, 0]
    assert chosen(after) == [(1, 1)] * 2
    assert_true_transitions(swath.EpisodeBatch.concatenate([before, after]).joined())


def test_named_policies_give_named_batches():
    with sampler_of(ENV, {"default": Always()}, fragment_length=2) as sampler:
        assert chosen(sampler.sample(agent_update={"default": weights(1)})["default"]) == [(1, 1)]
        with pytest.raises(InputError, match="did you mean default"):
            sampler.publish({"defualt": weights(1)})


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"agent_update": [weights(1)] * 3}, "3 updates for 2 workers"),
        ({"agent_update": np.ones(3)}, "a policy is an object with act"),
        ({"agent_update": weights(1), "env_update": "CartPol-v1"}, "did you mean CartPole-v1"),
    ],
)
def test_a_bad_update_is_refused_whole(sampler, update, message):
    with pytest.raises(InputError, match=message):
        sampler.sample(**update)
    assert chosen(sampler.sample()) == [(0, 0)] * 2


def test_a_subclass_changes_how_a_worker_starts_updates_and_collects(backend):
    class Custom(swath.Worker):
        def start(self):
            super().start()
            self.offset = self.index + 1

        def update_agent(self, update, name="default"):
            super().update_agent({"action": update["action"] + self.offset}, name)

        def collect(self, fragments):
            batches = super().collect(fragments)
            return {
                name: each.with_columns(worker=np.full(each.num_rows, self.index)) for name, each in batches.items()
            }

        def scaled(self, factor):
            return self.offset * factor

    with sampler_of(ENV, Always(), backend, workers=2, fragment_length=2, worker_class=Custom) as sampler:
        batch = sampler.sample(agent_update=weights(3))
        assert sampler.call("scaled", 10) == [10, 20]
    assert chosen(batch) == [(4, 1), (5, 1)]
    assert batch.steps()["worker"].tolist() == [0, 0, 1, 1]


def test_a_misspelt_worker_method_costs_no_restarts(backend):
    with sampler_of(ENV, backend=backend, max_restarts=1) as sampler:
        with pytest.raises((InputError, AttributeError), match="pidd"):
            sampler.call("pidd")
        assert sampler.restarts == 0


def test_worker_hooks_run_at_their_stages_and_see_an_episode_start_once():
    calls = []

    class Recorder:
        def on_episode_start(self, worker, envs):
            calls.append(("start", envs.tolist()))

        def before_acting(self, worker, view):
            calls.append(("act", view.observations[0, 2]))

    @swath.hook("after_step")
    def record(worker, event):
        calls.append(("step", event.rewards[0], event.ended is not None))

    sample(partial(CountingEnv, (3,)), steps=4, fragment_length=2, hooks=[Recorder(), record])
    episode = [("start", [0])] + [call for t in range(3) for call in (("act", t), ("step", t + 1, t == 2))]
    assert calls == episode + episode[:3]


def test_a_hook_with_a_misspelt_stage_is_refused():
    def after_stepp(worker, event):
        pass

    with pytest.raises(InputError, match="did you mean after_step"):
        sample(ENV, hooks=[after_stepp])


def test_the_env_gets_the_clipped_action_and_the_batch_the_drawn_one():
    class Clipped(Always):
        def to_env(self, actions):
            return actions.clip(-1, 1)

    batch = sample(partial(CountingEnv, action_space=spaces.Box(-1, 1, (1,))), Clipped(1.7), fragment_length=2)
    assert batch.steps().actions.tolist() == [[pytest.approx(1.7)]] * 2


def test_a_policy_may_reuse_its_buffers_and_spoil_its_view():
    class Thrifty(Always):
        buffer = np.zeros(1, np.int64)

        def act(self, view):
            self.buffer[:], view.observations[:] = view.observations[:, 2], -1
            return self.buffer, {"plain": self.buffer, "nested": {"part": self.buffer}}

    assert_true_transitions(batch := sample(ENV, Thrifty(), fragment_length=4))
    steps = batch.steps()
    assert steps.actions.tolist() == steps["plain"].tolist() == steps["nested"]["part"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ((np.zeros((3, 1), int), {}), r"shape \(3,\), not int64 of shape \(3, 1\)"),
        ((np.zeros(3), {}), "int64 actions.*not float64"),
        (np.zeros(3, int), "extra"),
        ((np.zeros(3, int), {"value": np.zeros(2)}), "value"),
        ((np.zeros(3, int), {"rewards": np.zeros(3)}), "rewards"),
    ],
    ids=["shape", "dtype", "no extras", "short extra", "extra named like a column"],
)
def test_a_wrong_output_of_a_policy_is_explained(output, message):
    class Wrong(Always):
        def act(self, view):
            return output

    with pytest.raises(InputError, match=message):
        sample(ENV, Wrong(), envs_per_worker=3, fragment_length=2)
