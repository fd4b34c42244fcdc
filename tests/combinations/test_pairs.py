"""Every pair of features that is not refused is in a run that learns, saves, plays and, if asked, resumes."""

from collections import Counter
from functools import partial
from itertools import combinations, product

import numpy as np
import pytest
import torch
from combinations import toys
from combinations.configs import STEPS, STOPPED_AT, config_of, rules_of
from combinations.covering import covering_rows, rows_for_jax
from combinations.features import ALIKE, FEATURES, IDLE, REFUSALS

import swath
from swath.config.algorithms import BUILT_IN
from swath.sampling.backends.cluster import connect


def with_algorithms(rows):
    turns = Counter()
    for row in rows:
        names = ALIKE.get(row["algorithm"], [row["algorithm"]])
        yield row, names[turns[row["algorithm"]] % len(names)]
        turns[row["algorithm"]] += 1


def case(row, algorithm):
    unusual = (f"{feature}:{x}" for feature, x in list(row.items())[1:] if x != FEATURES[feature][0])
    marks = [pytest.mark.xdist_group("ray")] if row["backend"] == "ray" else []
    return pytest.param(row, algorithm, id="-".join([algorithm, *unusual]), marks=marks)


RUNS = list(with_algorithms(covering_rows()))


def test_each_pair_is_either_run_or_refused():
    refused = {frozenset(pair) for refusal in REFUSALS for pair in refusal.pairs}
    for features in combinations(FEATURES, 2):
        for names in product(*(FEATURES[feature] for feature in features)):
            pair = dict(zip(features, names, strict=True)).items()
            rows = [row for row, _ in RUNS if pair <= row.items()]
            if frozenset(pair) in refused:
                assert not rows, pair
            else:
                unused = [{each for level in row.items() - pair for each in IDLE.get(level, ())} for row in rows]
                assert any(each.isdisjoint(features) for each in unused), pair


def test_every_algorithm_is_run():
    assert {algorithm for _, algorithm in RUNS} == set(BUILT_IN) - {"distill"}, "which has tests of its own"


@pytest.fixture(scope="module")
def ray():
    """One private cluster for all rows."""
    connection = connect()
    yield
    connection.close()


class Watch:
    def __init__(self):
        self.first_weights, self.episodes, self.kls = None, [], []

    def on_run_start(self, run):
        self.first_weights = self.first_weights or weights_of(run)

    def on_episode_end(self, run, episode):
        self.episodes.append(episode)

    def after_update(self, run, metrics):
        self.kls += [value for name, value in metrics.items() if name.rpartition("/")[2] == "kl"]


def weights_of(run):
    return {name: role.trainer.policy.get_weights() for name, role in run.trainees.items()}


def play(env, players):
    """One episode, in which the env checks each action."""
    if isinstance(env, toys.Solo):
        (observation, info), reward, flags = env.reset(seed=0), 0.0, ()
        while not any(flags):
            observation, reward, *flags, info = env.step(players["left"].act(observation, reward, info))
    elif isinstance(env, toys.AtOnce):
        (observations, infos), rewards = env.reset(seed=0), dict.fromkeys(players, 0.0)
        while env.agents:
            actions = {x: players[x].act(observations[x], rewards[x], infos[x]) for x in env.agents}
            observations, rewards, _, _, infos = env.step(actions)
    else:
        env.reset(seed=0)
        for agent in env.agent_iter():
            observation, reward, *flags, info = env.last()
            env.step(None if any(flags) else players[agent].act(observation, reward, info))
    assert env.t == env.length


def assert_learnt(row, watch, run):
    for policy, weights in weights_of(run).items():
        assert all(np.isfinite(each).all() for each in weights.values())
        unchanged = {name for name, each in weights.items() if np.array_equal(each, watch.first_weights[policy][name])}
        idle = {"bc": "critic/", "iql": ("critic/", "value_scale/offset"), "pets": "noise"}.get(row["algorithm"], ())
        assert unchanged - {"trained"} == {name for name in weights if name.startswith(idle)}
    # Each batch is one gradient step, so the learner must see what the actor saw, unless that had older weights.
    if row["algorithm"] == "ppo" and row["overlap"] == "no":
        assert watch.kls
        assert max(watch.kls) < 1e-6


def assert_parameters_arrived(row, episodes):
    paid = [episode.info["pay"] for episode in episodes]
    assert paid == pytest.approx([episode.parameters["pay"] for episode in episodes], rel=1e-7)
    drawn = {pay for pay in paid if 3 <= pay <= 4}
    assert len(drawn) > 1
    assert set(paid) - drawn == ({2.0} if row["parameters"] == "curriculum" else set())


def assert_saved_policies_play(row, run):
    players = {}
    for agent in toys.AGENTS:
        name = agent if agent in run.trainees else "default"
        policy = swath.load_policy(run.folder, name, allow_imports=True)
        np.testing.assert_equal(policy.get_weights(), weights_of(run)[name])
        players[agent] = policy.player()
    play(toys.make(**rules_of(row)), players)


def why_not_exact(row):
    return "asynchronously or ahead" if row["algorithm"] in ("impala", "apex") or row["overlap"] == "yes" else None


@pytest.mark.slow
@pytest.mark.parametrize(("row", "algorithm"), [case(*each) for each in (*RUNS, *with_algorithms(rows_for_jax()))])
def test_features_work_together(row, algorithm, tmp_path, request):
    if row["backend"] == "ray":
        request.getfixturevalue("ray")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1 + (row["framework"] == "torch_threads"))
    config, watch = config_of(row, algorithm), Watch()
    if row["resume"] == "yes":
        stopped = swath.train(config | {"stop": {"steps": STOPPED_AT}}, tmp_path / "run", hooks=[watch])
        run = swath.resume(stopped.folder, STEPS, hooks=[watch, again := Watch()])
        np.testing.assert_equal(again.first_weights, weights_of(stopped))
        assert_learnt(row, again, run)
        if reason := why_not_exact(row):
            assert reason in run.inexact_resume
        else:
            assert run.inexact_resume is None
            local = config | {"sampling": config["sampling"] | {"backend": "local"}}
            np.testing.assert_equal(weights_of(run), weights_of(swath.train(local, tmp_path / "unbroken")))
    else:
        run = swath.train(config, tmp_path / "run", hooks=[watch])

    assert run.env_steps >= STEPS
    assert len(run.evaluation.returns) >= 2
    assert_learnt(row, watch, run)
    if row["parameters"] != "none" and algorithm != "bc":  # there, only evaluation steps the env
        assert_parameters_arrived(row, watch.episodes)
    assert_saved_policies_play(row, run)
