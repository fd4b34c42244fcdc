import gc
import sys
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from games.plays import CHOICE, SEEN, Always, AtOnce, Duel, InTurns, Scene, contents, lives_in, sample, sampler_of
from gymnasium import spaces
from learning.rigs import HISTORY, Rig, log_probs

import swath
from swath import MultiAgentEpisode

BOTH = dict.fromkeys(["a_0", "b_1"], "terminated")
TWO_MOVES = [
    Scene({"a_0": 0, "b_1": 0}, "a_0"),
    Scene({"a_0": 0.25, "b_1": 0}, "b_1"),
    Scene({"a_0": -1, "b_1": 1}, None, BOTH),
]
TWO = {"a": swath.RandomPolicy(), "b": swath.RandomPolicy()}


@pytest.mark.parametrize("fragment_length", [1, 2])
def test_a_reward_from_the_move_that_ends_the_game_goes_to_the_last_step_of_the_other(fragment_length):
    first, _ = sample(partial(InTurns, [TWO_MOVES]), steps=2, fragment_length=fragment_length).episodes()
    assert (first.agent_id, first.get_rewards().tolist(), first.is_terminated) == ("a_0", [-0.75], True)


@pytest.mark.parametrize("fragment_length", range(1, 7))
def test_one_agent_leaves_as_another_joins_and_a_third_ends_before_acting(fragment_length):
    plot = [
        *(Scene({"a_0": t, "c_2": t}, "a_0") for t in range(4)),
        Scene({"a_0": 4, "c_2": 4, "b_1": 0.5}, "b_1", {"a_0": "terminated", "c_2": "terminated"}),
        Scene({"b_1": 5}, "b_1"),
        Scene({"b_1": 6}, None, {"b_1": "truncated"}),
    ]
    batch = sample(partial(InTurns, [plot]), steps=6, fragment_length=fragment_length)
    assert lives_in(MultiAgentEpisode.from_batches(batch)[0]) == {
        "a_0": ([0, 1, 2, 3, 4], [1, 2, 3, 4], "terminated"),
        "b_1": ([4, 5, 6], [5.5, 6], "truncated"),
    }


def test_a_pending_step_ships_later_with_the_version_that_chose_it():
    with sampler_of(partial(InTurns, [TWO_MOVES]), Always(), fragment_length=1) as sampler:
        assert sampler.sample(agent_update={"action": 1}).num_steps == 0
        steps = sampler.sample(agent_update={"action": 2}).steps()
    assert (steps.actions.tolist(), steps["versions"].tolist()) == ([1, 2], [1, 2])


def test_one_policy_gives_one_batch_and_named_ones_a_batch_each():
    assert sample(Duel, episodes=1).chunks.agent_id.tolist() == ["a_0", "b_1"]
    batches = sample(Duel, {"a": Always(1), "default": Always(2)}, episodes=1)
    assert {name: batch.returns().tolist() for name, batch in batches.items()} == {"a": [3], "default": [-24]}


def test_a_policy_acts_once_a_step_for_all_its_agents_in_all_envs():
    sizes = []
    count = swath.hook("before_acting")(lambda worker, view: sizes.append(len(view)))
    sample(Duel, envs_per_worker=3, fragment_length=4, hooks=[count])
    assert sizes == [6] * 4


def test_a_function_may_keep_a_policy_out_of_some_episodes():
    factory = swath.WorkerFactory(Duel, policy_for=lambda agent, episode: "ab"[episode % 2])
    assert factory.spaces(["a", "b"]).keys() == {"a", "b"}
    with swath.Sampler(factory, TWO) as sampler:
        ids = {name: set(batch.chunks.episode_id % 2) for name, batch in sampler.sample(episodes=4).items()}
    assert ids == {"a": {0}, "b": {1}}


def test_the_seeds_of_episodes_do_not_fall_into_a_cycle(monkeypatch):
    """With 6 bits, seeds drawn from one another would come to repeat as soon as one does."""
    seeds, integer = [], swath.seeds.integer
    monkeypatch.setattr(swath.seeds, "integer", lambda *key, bits=6: integer(*key, bits=bits))

    class Recording(Duel):
        def reset(self, seed=None, options=None):
            seeds.append(seed)
            return super().reset()

    sample(partial(Recording, steps=1), fragment_length=100)
    assert len(set(pairwise(seeds))) > 64


class Masked(InTurns):
    """At env step t only action t % 3 is legal, for the agents whose names begin with one of `masked`."""

    def __init__(self, source, masked="ab", **options):
        super().__init__(**options)
        self.source, self.masked = source, masked

    def observation_space(self, agent):
        both = spaces.Dict({"observation": SEEN, "action_mask": spaces.MultiBinary(3)})
        return both if self.source == "observation" else SEEN

    def mask(self, agent):
        return (np.arange(3) == self.t % 3).astype(np.int8) * (agent == self.plot[self.t].mover)

    def observe(self, agent):
        seen = super().observe(agent)
        return {"observation": seen, "action_mask": self.mask(agent)} if self.source == "observation" else seen

    def show(self, scene):
        super().show(scene)
        if self.source == "info":
            self.infos = {x: {"action_mask": self.mask(x)} if x[0] in self.masked else {} for x in scene.pay}


@pytest.mark.parametrize("source", ["observation", "info"])
def test_masks_are_obeyed_and_may_be_empty_at_the_end(source):
    options = {"envs_per_worker": 3, "fragment_length": 5, "max_episode_length": 6}
    steps = sample(partial(Masked, source), steps=90, **options).steps()
    assert steps.actions.tolist() == (steps["env_t"] % 3).tolist()
    assert set(steps.actions) == {0, 1, 2}


def test_masks_in_the_info_can_be_turned_off():
    steps = sample({"id": partial(Masked, "info"), "action_masks": False}, fragment_length=60).steps()
    assert (steps.actions != steps["env_t"] % 3).any()


@pytest.mark.parametrize("masked", ["a", "b"])
def test_each_policy_is_told_whether_it_has_masks(masked):
    env = partial(Masked, "info", masked, plots=[TWO_MOVES], possible_agents=list(BOTH))
    told = {name: each.masked for name, each in swath.WorkerFactory(env).spaces(["a", "b"]).items()}
    assert told == {"a": masked == "a", "b": masked == "b"}


@pytest.mark.parametrize("masked", ["a", "b"])
def test_masks_for_only_some_agents_of_a_policy_are_refused(masked):
    with pytest.raises(swath.EnvError, match="for agent b_1, some infos have an action_mask and some have none"):
        sample(partial(Masked, "info", masked, plots=[TWO_MOVES]))


def test_the_state_is_put_beside_the_observations_of_the_policies_that_read_it():
    batches = sample(Duel, TWO, episodes=1, with_state=["b"])
    assert batches["a"].columns["observations"].tolist() == [[0], [1], [2], [3]]
    expected = {"observation": [[0], [1], [2], [3]], "state": [[0, 7], [1, 7], [2, 7], [3, 7]]}
    np.testing.assert_equal(batches["b"].columns["observations"], expected)


def test_an_observation_keeps_a_state_of_its_own():
    class Own(InTurns):
        def observation_space(self, agent):
            return spaces.Dict({"seen": SEEN, "state": CHOICE})

        def observe(self, agent):
            return {"seen": super().observe(agent), "state": 2}

    assert set(sample(Own, episodes=2, with_state=["default"]).columns["observations"]["state"]) == {2}


@pytest.mark.parametrize(("kind", "memory"), [(InTurns, "lstm"), (AtOnce, "gru"), (partial(Masked, "info"), "none")])
def test_the_learner_gives_each_action_the_log_probability_that_was_recorded(kind, memory):
    rig = Rig(kind, connectors=["normalize", HISTORY], network={"memory": memory}, fragment_length=3, envs=3)
    for batch in (rig.sample(steps=18) for _ in range(4)):
        recorded = batch.steps()["log_probs"]
        np.testing.assert_allclose(rig.predict(log_probs, batch), recorded, atol=1e-5)
        np.testing.assert_allclose(rig.unrolled_log_probs(batch, 4), recorded, atol=1e-5)


def test_a_window_from_replay_is_one_agents_consecutive_steps():
    replay = swath.ReplayBuffer(100, seed=0)
    with sampler_of(InTurns, envs_per_worker=2, fragment_length=1, lookback=1) as sampler:
        for _ in range(100):
            replay.add(sampler.sample())
    windows = replay.sample(200, window=2)
    seen, following = windows.observations, windows.next_observations
    assert (seen[..., :2] == following[..., :2]).all()
    assert (seen[:, 1] == following[:, 0]).all()
    assert (following[..., 3] == windows.actions).all()


def results_on(backend):
    with sampler_of(InTurns, TWO, backend, workers=2, envs_per_worker=2, fragment_length=5, lookback=1) as sampler:
        return [contents(each) for each in (sampler.sample(40), sampler.sample(episodes=5), sampler.sample())]


def test_processes_give_the_same_batches():
    np.testing.assert_equal(results_on("process"), results_on("local"))


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_ray_gives_the_same_batches():
    np.testing.assert_equal(results_on("ray"), results_on("local"))


@pytest.mark.parametrize("backend", ["local", "process"])
def test_one_object_under_two_names_is_two_policies(backend):
    with sampler_of(Duel, dict.fromkeys("ab", Always()), backend) as sampler:
        batches = sampler.sample(episodes=1, agent_update={"a": {"action": 1}, "b": {"action": 2}})
    assert {name: set(batch.steps().actions) for name, batch in batches.items()} == {"a": {1}, "b": {2}}


@pytest.mark.slow
def test_agents_of_knights_archers_zombies_die_while_others_play_on():
    batch = sample("butterfly/knights_archers_zombies-v11", episodes=8)
    games = MultiAgentEpisode.from_batches(batch)
    lengths = [[len(episode) for episode in game.agent_episodes.values()] for game in games]
    assert [(game.is_done, len(game)) for game in games] == [(True, max(each)) for each in lengths]
    assert any(min(each) < max(each) for each in lengths)


@pytest.mark.slow
def test_memory_is_flat_over_50_000_episodes_with_fresh_agents():
    class Fresh(AtOnce):
        number = 0

        def begin(self, seed):
            self.number += 1
            agent = f"a_{self.number}"
            self.plot = [Scene({agent: 0}), Scene({agent: 1}, None, {agent: "terminated"})]
            self.mark, self.t, self.last_actions, self.played = 0, 0, {}, [[None, 0]]

    def blocks_after(episodes):
        for _ in range(episodes // 1000):
            assert len(sampler.sample().finished()) == 1000
        gc.collect()
        return sys.getallocatedblocks()

    with sampler_of(Fresh, envs_per_worker=10, fragment_length=100) as sampler:
        warm = blocks_after(5000)
        assert blocks_after(45_000) - warm < 2000
