"""The updates, against worked numbers and the book's pseudocode with dense tables."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from tabular.tables import ALL, CONTROL, PLANNING, Fed, Record, Ring, episode, random_play, train

import swath
from swath.envs.group import Spaces
from swath.tabular.traces import Traces

ALPHA, GAMMA, EPSILON = 0.3, 0.9, 0.2


def mean_value(name, row, epsilon=EPSILON):
    return row.max() if name == "q_learning" else (1 - epsilon) * row.max() + epsilon * row.mean()


def by_the_book(name, episodes, lambda_, replacing, epsilon):
    """The table, and how many actions were not greedy when they were chosen."""
    q, explored = np.zeros((5, 3)), 0
    for each in episodes:
        states, actions, traces = each.get_observations(), each.get_actions(), np.zeros_like(q)
        for t, reward in enumerate(each.get_rewards()):
            pair, last = (states[t], actions[t]), t == len(each) - 1
            if (name != "sarsa" or t == 0) and q[pair] < q[states[t]].max():
                explored += 1
                traces *= name != "q_learning"
            if name == "sarsa" and not last:
                later = q[states[t + 1], actions[t + 1]]
                explored += later < q[states[t + 1]].max()
            elif name == "sarsa" and not each.is_done:
                break
            else:
                later = 0 if last and each.is_terminated else mean_value(name, q[states[t + 1]], epsilon)
            traces *= GAMMA * lambda_
            traces[pair] = 1 if replacing else traces[pair] + 1
            q += ALPHA * (reward + GAMMA * later - q[pair]) * traces
    return q, explored


@pytest.mark.parametrize("name", CONTROL)
@pytest.mark.parametrize(
    ("lambda_", "traces", "epsilon"), [(0, "accumulating", 0), (0.8, "accumulating", 0.4), (0.8, "replacing", 0.4)]
)
def test_one_env_with_fragments_of_one_step_is_the_books_online_algorithm(name, lambda_, traces, epsilon):
    settings = {"learning_rate": ALPHA, "gamma": GAMMA, "exploration": epsilon, "trace_lambda": lambda_}
    run = train(Ring, {"name": name, "traces": traces} | settings, hooks=[record := Record()], stop={"steps": 120})
    episodes = swath.EpisodeBatch.concatenate(record.batches).joined().episodes()
    table, explored = by_the_book(name, episodes, lambda_, traces == "replacing", epsilon)
    np.testing.assert_allclose(run.policy.table, table, atol=1e-10)
    assert bool(explored) == bool(epsilon)


@pytest.mark.parametrize("name", ["sarsa", "td_prediction"])
def test_n_step_updates_are_the_books(name):
    (batch,) = random_play(Ring, 200)
    batch, n, acts = batch.select(batch.chunks.terminated), 3, name == "sarsa"
    q = np.zeros((5, 3 if acts else 1))
    for each in batch.episodes():
        pairs, rewards = list(zip(each.get_observations(), each.get_actions() * acts, strict=False)), each.get_rewards()
        for t, pair in enumerate(pairs):
            target = sum(GAMMA**k * reward for k, reward in enumerate(rewards[t : t + n]))
            q[pair] += ALPHA * (target + (GAMMA**n * q[pairs[t + n]] if t + n < len(each) else 0) - q[pair])
    np.testing.assert_allclose(Fed(name, n_step=n, learning_rate=ALPHA, gamma=GAMMA).learn(batch), q)


@pytest.mark.parametrize("returns", [{"n_step": 3}, {"trace_lambda": 1}])
@pytest.mark.parametrize(("second_action", "first_value"), [(1, 1 + 0.9 * 2 + 0.81 * 3), (0, 1 + 0.9 * 5)])
def test_q_learning_looks_no_further_than_an_action_that_is_not_greedy(returns, second_action, first_value):
    fed = Fed("q_learning", learning_rate=1, gamma=0.9, **returns)
    fed.table[1, 1] = 5
    table = fed.learn(episode([0, 1, 2, 3], [1, 2, 3], "terminated", [0, second_action, 0]))
    assert table[0, 0] == pytest.approx(first_value)


@pytest.mark.parametrize("lambda_", [0, 0.6, 1])
def test_offline_td_lambda_equals_the_lambda_return(lambda_):
    fed = Fed("td_prediction", online=False, trace_lambda=lambda_, learning_rate=ALPHA, gamma=GAMMA)
    fed.table[:, 0] = values = np.random.default_rng(0).normal(size=5)
    batches = random_play(Ring, 100, fragment=4)
    for each in swath.EpisodeBatch.concatenate(batches).joined().episodes():
        states, rewards, old = each.get_observations(), each.get_rewards(), values.copy()
        later = np.append(old[states[1:-1]], 0 if each.is_terminated else old[states[-1]])
        for t in range(len(each) * each.is_done):
            reach = np.arange(len(each) - t)
            n_step_returns = np.cumsum(GAMMA**reach * rewards[t:]) + GAMMA ** (reach + 1) * later[t:]
            weights = np.append((1 - lambda_) * lambda_ ** reach[:-1], lambda_ ** reach[-1])
            values[states[t]] += ALPHA * (weights @ n_step_returns - old[states[t]])
    np.testing.assert_allclose(fed.learn(*batches)[:, 0], values)


@pytest.mark.parametrize(("first_visit", "value"), [(True, (7 + 10) / 2), (False, (7 + 4 + 10) / 3)])
def test_monte_carlo_averages_returns(first_visit, value):
    fed = Fed("monte_carlo", averages=True, learning_rate=0, gamma=1, first_visit=first_visit)
    table = fed.learn(episode([0, 1, 0, 2], [1, 2, 4], "terminated"), episode([0, 2], [10], "terminated"))
    assert table[:3, 0] == pytest.approx([value, 6, 0])


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(("ending", "target"), [("truncated", 19), ("terminated", 1), ("both", 1)])
def test_only_a_time_out_bootstraps(name, ending, target):
    fed = Fed(name, learning_rate=1, gamma=0.9, **({"planning_steps": 0} if name.startswith("dyna") else {}))
    fed.table[1] = 20
    assert fed.learn(episode([0, 1], [1], ending))[0, 0] == pytest.approx(target)


@pytest.mark.parametrize("name", [*CONTROL, "td_prediction"])
@pytest.mark.parametrize("ending", ["truncated", "terminated"])
def test_traces_are_cleared_when_an_episode_ends(name, ending):
    fed = Fed(name, trace_lambda=0.9, gamma=0.9)
    before = fed.learn(episode([0, 1, 2], [1, 1], ending))[:3].copy()
    table = fed.learn(episode([3, 4, 3], [5, 5], "terminated"))
    assert before[0, 0] > 0.1
    assert table[3, 0] > 0
    np.testing.assert_array_equal(table[:3], before)


@pytest.mark.parametrize(("name", "settings"), [("sarsa", {"trace_lambda": 0.9}), ("monte_carlo", {})])
def test_an_abandoned_episode_bootstraps_and_is_not_joined_to_the_next(name, settings):
    fed = Fed(name, learning_rate=1, gamma=0.9, **settings)
    fed.table[1] = 20
    assert fed.learn(episode([0, 1], [1]), episode([3, 4], [100], "terminated"))[0, 0] == pytest.approx(19)


@pytest.mark.parametrize(
    ("name", "settings", "target"),
    [
        ("q_learning", {}, 4.5),
        ("dyna_q", {}, 4.5),
        ("expected_sarsa", {"exploration": 0.2}, 0.9 * (0.9 * 5 + 0.1 * 2)),
        ("expected_sarsa", {"explorer": "softmax", "exploration": 3 / np.log(2)}, 0.9 * (2 / 3 * 5 + 1 / 3 * 2)),
    ],
)
def test_targets_use_only_legal_actions(name, settings, target):
    for mask, expected in (([1, 0, 1], target), ([0, 0, 0], 0)):
        fed = Fed(name, learning_rate=1, gamma=0.9, **settings)
        fed.table[1] = 5, 100, 2
        infos = [{"action_mask": np.ones(3)}, {"action_mask": np.array(mask)}]
        assert fed.learn(episode([0, 1], [0], "truncated", infos=infos))[0, 0] == pytest.approx(expected)


def test_expected_sarsa_uses_the_exploration_of_each_steps_worker():
    for env, target in ((1, 9), (2, 3)):
        fed = Fed("expected_sarsa", envs=4, workers=2, worker_exploration=[0, 1], learning_rate=1, gamma=1)
        fed.table[1, 0], batch = 9, episode([0, 1], [0])
        assert fed.learn(replace(batch, chunks=replace(batch.chunks, env=np.array([env]))))[0, 0] == target


@pytest.mark.parametrize("returns", [{}, {"trace_lambda": 0.5}])
def test_tilings_share_the_step(returns):
    fed = Fed("q_learning", Spaces(Box(0, 1, (1,)), Discrete(2)), learning_rate=0.5, initial_value=2, **returns)
    here, far = np.float32([0.2]), np.float32([0.9])
    fed.learn(episode([here, far], [10], "terminated"))
    np.testing.assert_allclose(fed.policy.values([here, far]), [[6, 2], [2, 2]])


VARIANTS = [
    *[(name, {"trace_lambda": 0.9}) for name in [*CONTROL, "td_prediction"]],
    *[(name, {"n_step": 4}) for name in CONTROL],
    ("td_prediction", {"trace_lambda": 0.9, "online": False}),
    ("monte_carlo", {"averages": True}),
    *[(name, {"outcomes": 2, "planning_steps": 2}) for name in PLANNING],
]


@pytest.fixture(scope="module")
def cuts():
    return [random_play(Ring, 42, envs=3, fragment=length) for length in (42, 1, 7)]


@pytest.mark.parametrize(("name", "settings"), VARIANTS)
def test_results_do_not_depend_on_where_fragments_were_cut(name, settings, cuts):
    whole, *others = (Fed(name, envs=3, **settings).learn(*batches) for batches in cuts)
    assert whole.all()
    for table in others:
        np.testing.assert_array_equal(table, whole)


@pytest.mark.parametrize("decay", [0, 0.5, 1])
@pytest.mark.parametrize("replacing", [False, True])
def test_sparse_traces_equal_dense_ones(decay, replacing):
    rng, traces, (dense, expected, table) = np.random.default_rng(0), Traces(), np.zeros((3, 2000))
    for _ in range(300):
        entries, change = rng.choice(2000, 8, replace=False), rng.normal()
        traces.visit(entries.tolist(), decay, replacing)
        traces.add_to(table, change)
        dense *= decay
        dense[entries] = 1 if replacing else dense[entries] + 1
        expected += change * dense
    np.testing.assert_allclose(table, expected, atol=1e-10)
    assert decay == 1 or len(traces) < 700
