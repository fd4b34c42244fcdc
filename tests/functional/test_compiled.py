"""A compiled fragment leaves what stepping from Python leaves."""

import logging
from functools import partial

import numpy as np
import pytest
from functional.jax_envs import Count, Drift
from sampling.probes import Always, Probe, contents

import swath
from swath import nested
from swath.envs.group import DEFAULT
from swath.networks.network import Network
from swath.networks.settings import NetworkSettings
from swath.policies.explorers import Exploring
from swath.policies.network_policy import NetworkPolicy

DRAWN = {"pull": {"uniform": [0.2, 1]}, "wall": {"uniform": [1.5, 3]}, "windy": {"choice": [True, False]}}
DISTURBED = {
    **{f"{side}_noise": {"uniform": [0, 0.3]} for side in ("observation", "action")},
    **{f"{side}_delay": {"integers": [0, 2]} for side in ("observation", "action")},
    "reset_seed": {"integers": [0, 9]},
}
LEVELS = {
    "action": ["discrete", "masked", "box"],
    "limit": [None, 1, 3, 7],
    "fragment": [1, 2, 5, 13],
    "envs": [1, 3, 4],
    "memory": ["none", "lstm", "gru"],
    "connectors": [[], ["normalize"], ["flatten", {"history": {"observations": 3, "actions": 2, "rewards": 4}}]],
    "lookback": [0, 2, 6],
    "parameters": [None, DRAWN, DRAWN | {"resampling-interval": 11}, DRAWN | DISTURBED],
    "explorer": [None, "persistent", "epsilon_greedy"],
}


def cases(count):
    """Seeded, and dealt so that each level of each feature comes as often as the others."""
    rng = np.random.default_rng(0)
    dealt = {name: rng.permutation(count) % len(levels) for name, levels in LEVELS.items()}
    return [{name: LEVELS[name][dealt[name][case]] for name in LEVELS} for case in range(count)]


def assert_alike(found, expected):
    """XLA and NumPy round a network's arithmetic differently."""
    assert dict(nested.named_leaves(found)).keys() == dict(nested.named_leaves(expected)).keys()
    for (name, a), b in zip(nested.named_leaves(found), nested.leaves(expected), strict=True):
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype), name
        if np.asarray(a).dtype.kind == "f":
            np.testing.assert_allclose(a, b, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_equal(a, b, err_msg=name)


def everything(batch):
    columns, chunks, _ = contents(batch)
    episodes = [(each.parameters, list(each.get_infos())) for each in batch.episodes()]
    return {"columns": dict(columns), "chunks": chunks, "episodes": tuple((x, tuple(y)) for x, y in episodes)}


class Counting(Probe):
    def is_compiled(self):
        return self._compiled()[0] is not None


def play(compiled, action, limit, fragment, envs, memory, connectors, lookback, parameters, explorer):
    parameters = parameters and {k: x for k, x in parameters.items() if (k, action) != ("action_delay", "masked")}
    options = {"lookback": lookback, "parameters": parameters, "compiled": compiled, "worker_class": Counting}
    factory = swath.WorkerFactory(partial(Drift, action, limit), 1, envs, fragment, **options)
    model, rng = (
        Network(factory.spaces()[DEFAULT], NetworkSettings((8,), memory=memory), connectors),
        np.random.default_rng(1),
    )
    trained, statistics = model.initial_weights(rng)
    policy = NetworkPolicy(model, trained | statistics)
    policy = Exploring(policy, explorer) if explorer else policy
    with swath.Sampler(factory, policy) as sampler:
        assert sampler.call("is_compiled") == [compiled]
        for turn in range(12):
            weights = statistics | {name: rng.normal(0, 0.3, x.shape).astype("f") for name, x in trained.items()}
            weights = policy.update([0.4], warming_up=turn == 0) | weights if explorer else weights
            sampler.publish(weights, swath.EnvUpdate({"pull": 0.1}, reset=turn == 6) if turn in (3, 6) else None)
            yield sampler.sample(episodes=2) if turn == 9 else sampler.sample()


@pytest.mark.parametrize("case", [pytest.param(x, marks=[pytest.mark.slow] * (i > 2)) for i, x in enumerate(cases(12))])
def test_compiled_and_stepped_sampling_give_the_same_episodes(case):
    compiled, stepped = list(play(True, **case)), list(play(False, **case))
    for found, expected in zip(compiled, stepped, strict=True):
        assert_alike(everything(found), everything(expected))
    assert sum(len(batch.finished()) for batch in compiled) >= 2


@swath.connector()
def doubled(observations):
    return 2 * observations


@swath.connector(place="model_to_env")
def flipped(actions):
    return 1 - actions


@swath.connector(place="model_to_env", pure=True)
def purely_flipped(actions):
    return 1 - actions


@swath.connector(place="model_to_env", pure=True)
def flipped_by_numpy(actions):
    return 1 - np.asarray(actions)


@swath.connector(on_episodes=True)
def latest(episode):
    return episode.get_observations(-1)


class Looking:
    def after_step(self, worker, event):
        pass


def trained(tmp_path, hooks=(), **more):
    sampling = {"workers": 2, "envs_per_worker": 2, "fragment_length": 8} | more.pop("sampling", {})
    config = {"env": Count, "sampling": sampling, "stop": {"steps": 96}, "evaluation": {"episodes": 2}}
    config |= {"framework": "torch", "network": {"hidden": [4]}, "algorithm": {"name": "ppo", "epochs": 1}}
    return swath.train(config | more, tmp_path, hooks=hooks)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"hooks": [Looking()]}, "a hook runs at after_step"),
        ({"connectors": [latest]}, "on_episodes"),
        ({"env": {"id": Count, "wrappers": ["RecordEpisodeStatistics"]}}, "wrappers"),
        ({"connectors": [flipped]}, "pure = True"),
        ({"connectors": [flipped_by_numpy]}, "needs NumPy"),
        ({"connectors": [doubled, purely_flipped]}, None),
        ({"sampling": {"compiled": False}}, None),
    ],
)
def test_a_run_says_once_why_it_is_stepped_from_python(more, reason, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "swath"):
        assert trained(tmp_path, **more).evaluation.return_mean == 3
    notices = [line for line in caplog.messages if "stepped from Python" in line]
    assert [reason in line for line in notices] == [True] * bool(reason)


def test_a_hook_that_makes_a_run_step_changes_no_result(tmp_path):
    env = {"id": Drift, "kwargs": {"limit": 6}}
    runs = trained(tmp_path / "compiled", env=env), trained(tmp_path / "stepped", [Looking()], env=env)
    assert_alike(*(run.policy.get_weights() for run in runs))


def test_a_policy_of_ones_own_is_not_frozen_by_compiling(caplog):
    with swath.Sampler(swath.WorkerFactory(Count, fragment_length=4), Always(0)) as sampler:
        assert set(sampler.sample().steps().actions) == {0}
        assert set(sampler.sample(agent_update={"action": np.array(1)}).steps().actions) == {1}
    assert "the policy Always acts in Python" in caplog.text
