"""A dataset in the place of the sampler."""

import numpy as np
import pytest
from datasets.recorded import config, play
from gymnasium import spaces
from toy_envs import ConstantEnv, CountingEnv, MaskedEnv, SpacesEnv

import swath
from swath.datasets.passes import DatasetSampler

BOX = spaces.Box(-1, 1, (2,), np.float32)


@pytest.fixture
def counted():
    return swath.write_dataset("count-v0", play(CountingEnv((4, 2, 3)), 9))


def numbers(sampler, **options):
    return [int(each.id_.split("/")[1]) for each in sampler.sample(**options)["default"].finished()]


def test_each_pass_has_every_episode_once_in_an_order_of_its_own(counted):
    samplers = [DatasetSampler(counted, swath.WorkerFactory(CountingEnv, seed=seed), None) for seed in (0, 1)]
    passes = [numbers(sampler, episodes=9) for sampler in samplers for _ in range(2)]
    assert [sorted(each) for each in passes] == [list(range(9))] * 4
    assert len(set(map(tuple, passes))) == 4
    assert samplers[0].steps == 54


def test_batches_end_at_the_first_episode_that_fills_them_and_resume_mid_pass(counted):
    factory = swath.WorkerFactory(CountingEnv, envs_per_worker=2, fragment_length=6)
    sampler, resumed = (DatasetSampler(counted, factory, None) for _ in range(2))
    for _ in range(3):
        lengths = sampler.sample()["default"].chunks.length
        assert lengths[:-1].sum() < 12 <= lengths.sum()
    assert resumed.set_state(sampler.get_state()) is None
    assert numbers(resumed, episodes=20) == numbers(sampler, episodes=20)
    other = DatasetSampler(swath.write_dataset("count-v1", play(CountingEnv(), 2)), factory, None)
    assert other.set_state(sampler.get_state()) == "the dataset has changed"


@pytest.mark.parametrize("memory", ["lstm", "gru"])
def test_memory_and_rescaled_actions_are_what_a_worker_would_have_stored(tmp_path, memory):
    def env():
        return CountingEnv((4, 1, 7), action_space=spaces.Box(10, 30, (2,), np.float32))

    connectors = ["normalize", {"history": {"observations": 2, "actions": 1, "rewards": 1}}, "rescale_actions"]
    network = {"hidden": [8], "memory": memory, "memory_size": 4}
    settings = config(env, None, 32, {"name": "ppo"}, connectors=connectors, network=network)
    policy, factory = swath.train(settings, out=tmp_path / "run").policy.greedy(), swath.WorkerFactory(env)
    with swath.Sampler(factory, policy) as sampler:
        live = sampler.sample(episodes=3)
    as_played = live.with_columns(actions=policy.to_env(live.columns["actions"])).episodes()
    batch = DatasetSampler(swath.write_dataset("live-v0", as_played), factory, policy).sample(episodes=3)["default"]
    ours, theirs = (each.select(np.argsort(each.chunks.length)).steps() for each in (batch, live))
    for name in ("state_out", "actions"):
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
        assert np.abs(theirs[name]).max() > 1e-3


def test_dqn_learns_true_values_from_a_dataset(tmp_path):
    swath.write_dataset("constant-v0", play(ConstantEnv(), 8))
    dqn = {"name": "dqn", "gamma": 0.5, "learning_starts": 0, "learning_rate": 0.02, "updates_per_step": 1}
    settings = config(ConstantEnv, "constant-v0", 256, dqn | {"target_every": 10, "batch_size": 16})
    assert swath.train(settings, out=tmp_path / "run").metrics["q_mean"] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    ("observation_space", "action_space", "why"),
    [
        (spaces.Box(-1, 1, (3,), np.float32), BOX, r"has the observations Box.*\(2,\).*the env has Box.*\(3,\)"),
        (spaces.Dict({"x": BOX}), BOX, "has the observations Box.*the env has Dict"),
        (spaces.Box(0, 255, (2,), np.uint8), BOX, "has the observations Box.*uint8"),
        (BOX, spaces.Box(-2, 2, (2,), np.float32), r"has the actions Box\(-1.*the env has Box\(-2"),
        (BOX, spaces.Discrete(2), "has the actions Box.*the env has Discrete"),
    ],
)
def test_a_dataset_of_other_spaces_is_refused(tmp_path, observation_space, action_space, why):
    dataset = swath.write_dataset("box-v0", play(SpacesEnv(BOX, BOX), 1))
    dataset.require_spaces(spaces.Box(-5, 5, (2,), np.float64), BOX)
    with pytest.raises(swath.InputError, match=f"box-v0 {why}"):
        swath.train(config(lambda: SpacesEnv(observation_space, action_space), "box-v0", 8), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


class InWorkers:
    def before_acting(self, view):
        pass


@swath.connector(place="model_to_env")
def flipped(actions):
    return 1 - actions


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({"dataset": None}, "bc learns from recorded episodes; set dataset"),
        *(({"algorithm": name}, f"{name} learns from episodes that it plays") for name in ("ppo", "impala", "apex")),
        ({"stop": {"return_mean": 0}}, "stop.return_mean needs episodes that the policy plays"),
        ({"hooks": [InWorkers()]}, "a hook that runs in workers needs"),
        ({"connectors": [flipped]}, "the connector flipped cannot be undone"),
    ],
)
def test_what_a_dataset_cannot_serve_is_refused(counted, tmp_path, more, why):
    with pytest.raises(swath.InputError, match=why):
        swath.train(config(CountingEnv, "count-v0", 8) | more, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_action_that_its_mask_forbids_is_refused_unless_masks_are_off(tmp_path):
    def env():
        return MaskedEnv(source="info")

    (episode,) = play(env(), 1)
    episode.set_actions(new_data=int(episode.get_infos(2)["action_mask"].argmin()), at_indices=2)
    swath.write_dataset("cheat-v0", [episode])
    with pytest.raises(swath.InputError, match="cheat-v0/0 takes an action at step 2 that its action_mask forbids"):
        swath.train(config(env, "cheat-v0", 8), out=tmp_path / "masked")
    run = swath.train(config({"id": env, "action_masks": False}, "cheat-v0", 8), out=tmp_path / "free")
    assert run.metrics["entropy"] == pytest.approx(np.log(8), abs=0.01)
