from collections import Counter

import numpy as np
import pytest
from gymnasium.spaces import Dict, Discrete, MultiBinary
from tabular.tables import Fed, episode, random_play

import swath
from swath.envs.group import Spaces
from swath.world_models.tabular import TabularModel


def model_of(*batches, env=None, **options):
    model = TabularModel(Fed("q_learning", env).policy, **options)
    for batch in batches:
        model.learn(batch)
    return model


def shares(batch):
    steps = batch.steps()
    fields = (steps.observations, steps.actions, steps.rewards, steps.next_observations, steps.terminated)
    counts = Counter(zip(*(field.tolist() for field in fields), strict=True))
    return {step: count / batch.num_steps for step, count in counts.items()}


def test_it_draws_a_state_and_then_one_of_its_actions():
    model = model_of(episode([0, 0, 1, 2], [1, 2, 3], "terminated", [0, 1, 2]))
    expected = {(0, 0, 1, 0, False): 0.25, (0, 1, 2, 1, False): 0.25, (1, 2, 3, 2, True): 0.5}
    assert shares(model.imagine(4000)) == pytest.approx(expected, abs=0.04)


def test_it_refuses_a_state_outside_the_space():
    with pytest.raises(swath.InputError, match="observation is -1, outside Discrete"):
        model_of(episode([0, -1], [1], "terminated"))


def test_it_keeps_the_latest_outcomes():
    model = model_of(*(episode([0, state], [state], "truncated") for state in (1, 2, 3)), outcomes=2)
    assert set(shares(model.imagine(100))) == {(0, 0, 2, 2, False), (0, 0, 3, 3, False)}
    assert [bool(model.predecessors[state]) for state in (1, 2, 3)] == [False, True, True]


def test_the_bonus_grows_with_the_root_of_time_and_untried_actions_stay_put():
    model = model_of(episode([0] + [1] * 9, [7] + [0] * 8), bonus=0.5, outcomes=2)
    from_first = {step for step in shares(model.imagine(300)) if step[0] == 0}
    assert from_first == {(0, 0, 7 + 0.5 * np.sqrt(8), 1, False), (0, 1, 1.5, 0, False), (0, 2, 1.5, 0, False)}


def test_imagined_steps_keep_their_spaces_and_masks():
    env = Spaces(Dict(place=Discrete(2, start=3), action_mask=MultiBinary(3)), Discrete(3, start=5), masked=True)
    seen = [{"place": 3, "action_mask": np.int8([0, 1, 1])}, {"place": 4, "action_mask": np.int8([1, 0, 0])}]
    steps = model_of(episode(seen, [1], actions=[6]), env=env, bonus=0.1).imagine(100).steps()
    assert set(steps.actions.tolist()) == {6, 7}
    after = steps.next_observations
    pairs = set(zip(after["place"].tolist(), map(tuple, after["action_mask"].tolist()), strict=True))
    assert pairs == {(3, (0, 1, 1)), (4, (1, 0, 0))}


def test_an_off_policy_learner_and_replay_take_imagined_batches():
    env = Spaces(Discrete(7), Discrete(2))
    imagined = model_of(*random_play("swath/RandomWalk-v0", 400), env=env).imagine(1000)
    table = Fed("q_learning", env, learning_rate=1, gamma=0.9).learn(imagined)
    np.testing.assert_allclose(table[1:6, 1], 0.9 ** np.arange(4, -1, -1))
    replay = swath.ReplayBuffer(1000)
    replay.add(imagined)
    windows = replay.sample(50)
    np.testing.assert_array_equal(windows.next_observations, windows.observations + 2 * windows.actions - 1)


def test_an_empty_model_says_so():
    with pytest.raises(swath.InputError, match="seen no steps"):
        model_of().imagine(1)


@pytest.mark.parametrize(("updates", "values"), [(2, [0, 0, 0.9, 1]), (4, [0.729, 0.81, 0.9, 1])])
def test_sweeping_works_backwards_from_a_reward(updates, values):
    fed = Fed("prioritized_sweeping", planning_steps=updates, learning_rate=1, gamma=0.9)
    assert fed.learn(episode([0, 1, 2, 3, 4], [0, 0, 0, 1], "terminated"))[:4, 0] == pytest.approx(values)


def test_sweeping_takes_the_largest_error_first_and_none_under_the_threshold():
    fed = Fed("prioritized_sweeping", planning_steps=2, learning_rate=1, gamma=1, threshold=0.5)
    table = fed.learn(*(episode([state, 3], [reward], "truncated") for state, reward in enumerate([0, 0.4, 0.2])))
    assert not table.any()
    assert fed.learn(episode([3, 4], [1], "terminated"))[:4, 0] == pytest.approx([0, 1.4, 0, 1])


def test_sweeping_averages_the_outcomes():
    fed = Fed("prioritized_sweeping", outcomes=3, learning_rate=1)
    assert fed.learn(*(episode([0, 1], [reward], "terminated") for reward in (100, 1, 2, 6)))[0, 0] == pytest.approx(3)
