"""Whole runs of the off-policy algorithms. The envs here raise on any action that is illegal or outside its space."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, VECTOR, WithParts, env_of
from policies.own_parts import Normed
from replay.rigs import masses, recorder, tiny, train
from training.small_runs import untimed_metrics, weights

import swath

pytestmark = pytest.mark.filterwarnings("ignore:.*Casting input x")  # Box.contains, given a scalar

NAMES = ["dqn", "sac", "impala", "apex"]
CONTINUOUS = ["sac", "td3", "crossq", "iql"]
TWO_BOXES = spaces.Tuple([spaces.Box(10, 30, (2, 2), np.float64), spaces.Box(-1, 1, ())])
WIDE = spaces.Tuple([spaces.Box(16_777_217, 2**40, (2,), np.int64), spaces.Box(0, 9, (2,), np.uint16)])
LENGTH = {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0.3, "max_value": 0.7}}
MEMORY = {"network": {"memory": "lstm"}, "connectors": ["normalize", HISTORY]}


def env_for(name, observations=VECTOR):
    return env_of(observations, TWO_BOXES if name in CONTINUOUS else spaces.Discrete(3, start=-1))


def classic(name):
    return "Pendulum-v1" if name in CONTINUOUS else "CartPole-v1"


FEATURES = {
    "images": lambda name: {"env": env_for(name, IMAGE), "connectors": ["history", "clip_rewards"]},
    "nested with memory": lambda name: {"env": env_for(name, NESTED)} | MEMORY,
    "wide dtypes": lambda name: {"env": env_for(name, WIDE), "connectors": ["normalize"]},
    "own module": lambda name: {"env": env_for(name), "network": {"module": Normed}},
    "whole episodes": lambda name: {"env": env_for(name), "sampling": {"episodes": 2}} | MEMORY,
}


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize(
    "name", ["dqn", "sac", *(pytest.param(x, marks=pytest.mark.slow) for x in NAMES[2:] + CONTINUOUS[1:])]
)
def test_every_weight_is_trained_and_the_saved_policy_plays(tmp_path, name, feature):
    first, config = [], FEATURES[feature](name)
    start = swath.hook("on_run_start")(lambda run: first.append(run.trainer.learner.get_weights()))
    run = train(tmp_path, name, hooks=[start], evaluation={"episodes": 1, "max_episode_length": 9}, **config)
    assert [key for key, x in run.trainer.learner.get_weights().items() if (x == first[0][key]).all()] == []
    assert len(run.evaluation.returns) == 1
    policy, env = swath.load_policy(tmp_path, allow_imports=True), run.policy.model.spaces
    observation = env.observation.sample()
    action = policy.player().act(observation)
    assert action in env.action
    flat = [spaces.flatten(env.action, each) for each in (action, run.policy.player().act(observation))]
    np.testing.assert_allclose(*flat, atol=1e-4)


@pytest.mark.parametrize("name", ["dqn", "impala", "apex"])
def test_masks_work_with_memory_and_nested_observations(tmp_path, name):
    run = train(tmp_path, name, WithParts, evaluation={"episodes": 2}, **MEMORY)
    assert run.evaluation.return_mean == 5
    assert abs(run.metrics["loss"]) < 100


def test_steps_from_an_envs_own_vector_class_are_joined_in_replay(tmp_path):
    env, batches = {"id": "CartPole-v1", "vector": True}, []
    replay = train(tmp_path, "dqn", env, [recorder(batches)], stop={"steps": 160}, **MEMORY).trainer.replay
    whole, drawn = swath.EpisodeBatch.concatenate(batches).windows(9), replay.sample(5000, 9)
    np.testing.assert_equal(*(np.unique(each.next_observations, axis=0) for each in (drawn, whole)))


@pytest.mark.parametrize("name", NAMES)
def test_statistics_count_each_observation_once(tmp_path, name):
    batches = []
    run = train(tmp_path, name, env_for(name), [recorder(batches)], connectors=["normalize"])
    seen = np.concatenate([batch.columns["observations"][batch.chunks.new_observation_rows] for batch in batches])
    np.testing.assert_allclose(run.policy.weights["connectors/0/observation.mean"], seen.mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_an_extra_loss_gets_whole_windows_and_reaches_the_policy(tmp_path, name):
    masks, first = [], []

    @swath.extra_loss(window=4, weight=1e6)
    def lower(model, windows):
        masks.append(bool(windows.mask.all() and (windows.t.diff(dim=1) == 1).all()))
        return model.xp.mean(model(windows).outputs)

    algorithm = {"extra_losses": [lower]} | ({"dueling": False} if name == "apex" else {})
    start = swath.hook("on_run_start")(lambda run: first.append(run.policy.weights["actor/1/bias"].copy()))
    run = train(tmp_path, name, env_of(actions=VECTOR if name == "sac" else None), [start], algorithm=algorithm)
    assert set(masks) == {True}
    assert "loss/lower" in run.metrics
    assert (run.policy.weights["actor/1/bias"] < first[0] - 5e-4).all()


@pytest.mark.parametrize("name", NAMES)
def test_environment_parameters_reach_the_envs(tmp_path, name):
    batches, key = [], "l" if name == "sac" else "length"
    train(tmp_path, name, classic(name), [recorder(batches)], environment_parameters={key: LENGTH})
    drawn = set(np.concatenate([batch.chunks.parameters[key] for batch in batches]))
    assert len(drawn) > 1
    assert 0.3 <= min(drawn) < max(drawn) <= 0.7


RESUMED = {
    "dqn": ("dqn", {}),
    "dqn prioritized memory": ("dqn", MEMORY | {"algorithm": {"prioritized": True, "n_step": 3, "buffer_size": 70}}),
    "dqn on device": ("dqn", {"algorithm": {"replay_on_device": True, "target_every": 3, "buffer_size": 40}}),
    "dqn warming up": ("dqn", {"algorithm": {"learning_starts": 60, "updates_per_step": 0.1}}),
    "sac": ("sac", {"connectors": ["normalize"], "algorithm": {"buffer_size": 40}}),
    "sac prioritized memory": ("sac", MEMORY | {"algorithm": {"prioritized": True}}),
    **{f"{x} prioritized memory": (x, MEMORY | {"algorithm": {"prioritized": True}}) for x in CONTINUOUS[1:]},
    "crossq jax": ("crossq", {"framework": "jax"}),
    "dqn jax": ("dqn", {"framework": "jax", "algorithm": {"prioritized": True, "replay_on_device": True}}),
    "sac jax": ("sac", {"framework": "jax"}),
}


@pytest.mark.parametrize("case", [pytest.param(x, marks=[pytest.mark.slow] * ("jax" in x)) for x in RESUMED])
def test_a_resumed_run_is_the_run_that_never_stopped(tmp_path, case):
    name, config = RESUMED[case]
    train(tmp_path / "resumed", name, classic(name), horizon=96, **config)
    assert swath.resume(tmp_path / "resumed", 96).inexact_resume is None
    train(tmp_path / "straight", name, classic(name), horizon=96, stop={"steps": 96}, **config)
    assert weights(tmp_path / "resumed") == weights(tmp_path / "straight")
    assert untimed_metrics(tmp_path / "resumed") == untimed_metrics(tmp_path / "straight")


@pytest.mark.parametrize(
    ("before", "after", "kept"),
    [
        ({"buffer_size": 40}, {"buffer_size": 100}, 40),
        ({}, {"buffer_size": 30, "replay_on_device": True}, 30),
        ({}, {"prioritized": True}, 48),
        ({"prioritized": True}, {"prioritized": False, "buffer_size": 64}, 48),
        ({"prioritized": True}, {"priority_exponent": 0.3}, 48),
    ],
)
def test_a_run_resumes_with_other_settings_of_replay_and_keeps_its_steps(tmp_path, before, after, kept):
    old, found = train(tmp_path, "dqn", "CartPole-v1", algorithm=before).trainer.replay, []

    def on_run_start(run):
        replay = run.trainer.replay
        found.append(replay.get("observations", replay.indices))
        if run.config.algorithm.prioritized:
            np.testing.assert_allclose(masses(replay), masses(old) ** 0.5 if before else np.ones(48))

    config = tiny("dqn", "CartPole-v1", algorithm=before | after, stop={"steps": 64})
    run = swath.train(config, tmp_path, resume=True, hooks=[on_run_start])
    np.testing.assert_equal(found, [old.get("observations", old.indices[-kept:])])
    assert len(run.trainer.replay) == min(kept + 16, run.config.algorithm.buffer_size)
    assert run.metrics["gradient_steps"] > 0


def test_the_first_updates_use_the_compiled_loop_of_the_later_ones(tmp_path, caplog):
    import jax

    settings = {"learning_starts": 21, "updates_per_step": 0.5, "prioritized": True}  # 0, 5 and 8 updates
    with jax.log_compiles():
        run = train(tmp_path, "dqn", "CartPole-v1", algorithm=settings, framework="jax")
    assert run.trainer.learner.get_state()["optimizer"]["steps"] == 13
    assert caplog.text.count("Finished XLA compilation of jit(_steps)") == 1


def test_replay_on_the_device_gives_the_same_run_with_two_threads(tmp_path):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        for on_device in False, True:
            train(tmp_path / str(on_device), "dqn", "CartPole-v1", algorithm={"replay_on_device": on_device})
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(threads)
    assert weights(tmp_path / "True") == weights(tmp_path / "False")


@pytest.mark.parametrize(
    "settings",
    [
        {"exploration": 5},
        {"exploration": {"start": 1, "end": 5}},
        {"worker_exploration": [5]},
        {"priority_exponent": 5, "prioritized": True},
        {"importance_exponent": 5, "prioritized": True},
    ],
)
@pytest.mark.parametrize("name", ["dqn", "apex"])
def test_a_share_above_one_is_refused_before_anything_is_written(tmp_path, name, settings):
    with pytest.raises(swath.InputError, match=f"{next(iter(settings))} must be from 0 to 1, not 5"):
        train(tmp_path / "run", name, "CartPole-v1", algorithm=settings)
    assert not (tmp_path / "run").exists()


def test_an_amount_of_five_is_a_temperature_but_no_probability(tmp_path):
    train(tmp_path / "softmax", "dqn", "CartPole-v1", algorithm={"explorer": "softmax", "exploration": 5})
    with pytest.raises(swath.InputError, match="from 0 to 1, not 5"):
        train(
            tmp_path / "hook", "dqn", "CartPole-v1", [swath.hook("after_update")(lambda run: run.set("exploration", 5))]
        )
    with pytest.raises(swath.InputError, match="from 0 to 1, not 5"):
        swath.train(
            {"env": "FrozenLake-v1", "algorithm": {"name": "sarsa", "exploration": 5}, "stop": {"steps": 8}},
            tmp_path / "table",
        )


@pytest.mark.parametrize("name", ["impala", "apex"])
def test_an_asynchronous_run_resumes_with_what_it_learnt_and_says_why_that_is_not_exact(tmp_path, name):
    first, found = train(tmp_path, name, "CartPole-v1", sampling={"workers": 2}, **MEMORY), []
    start = swath.hook("on_run_start")(lambda run: found.append(run.policy.get_weights()))
    run = swath.resume(tmp_path, 96, hooks=[start])
    np.testing.assert_equal(found, [first.policy.get_weights()])
    assert "asynchronously" in run.inexact_resume
    assert run.env_steps == 96
    assert name == "impala" or len(run.trainer.replay) == 96


@pytest.mark.parametrize("name", ["dqn", pytest.param("sac", marks=pytest.mark.slow)])
def test_processes_give_the_weights_that_local_workers_do(tmp_path, name):
    for backend in "local", "process":
        config = {"algorithm": {"worker_exploration": [0.1, 0.9]}, "sampling": {"backend": backend, "workers": 2}}
        train(tmp_path / backend, name, classic(name), stop={"steps": 96}, **config | MEMORY)
    assert weights(tmp_path / "process") == weights(tmp_path / "local")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["impala", "apex"])
def test_an_asynchronous_algorithm_learns_from_every_process_with_bounded_lag(tmp_path, name):
    batches, sampling = [], {"backend": "process", "workers": 2, "max_lag": 3}
    run = train(tmp_path, name, "CartPole-v1", [recorder(batches)], sampling=sampling, stop={"steps": 480}, **MEMORY)
    assert {env for batch in batches for env in batch.chunks.env} == {0, 1, 2, 3}
    assert run.metrics["policy_lag"] <= 3
    assert run.metrics["gradient_steps"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_the_atari_presets_run_on_single_frames(tmp_path, name):
    algorithm = {"learning_starts": 32, "buffer_size": 1000, "batch_size": 4} if name == "dqn" else {"epochs": 1}
    config, batches = tiny(name, "ALE/Pong-v5", sampling={"envs_per_worker": 1, "fragment_length": 16}), []
    del config["preset"], config["network"]
    run = swath.train(config | {"algorithm": algorithm | {"name": name}}, tmp_path, hooks=[recorder(batches)])
    assert run.metrics["gradient_steps"] > 0
    assert batches[0].steps().observations[0].nbytes == 84 * 84
    assert sorted(run.policy.model.pipeline.example.shape[1:]) == [4, 84, 84]
    assert name == "ppo" or run.trainer.replay.nbytes / 1000 < 7400
