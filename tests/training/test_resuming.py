import pytest
from toy_envs import CountingEnv
from training.small_runs import (
    contents,
    metrics,
    run_python,
    small,
    small_ppo,
    toy,
    untimed_metrics,
    weights,
    write_config,
)

import swath

FALLING = {"learning_rate": {"start": 0.01, "end": 0.001}}
HISTORY = {"history": {"observations": 3, "actions": 1, "rewards": 1}}
CASES = {
    "plain": small_ppo(connectors=[]),
    "jax": small_ppo(framework="jax", algorithm=FALLING),
    "lstm": small_ppo(network={"memory": "lstm", "memory_size": 4}),
    "gru_and_history": small_ppo(network={"memory": "gru", "memory_size": 4}, connectors=["normalize", HISTORY]),
    "schedule": small_ppo(algorithm=FALLING),
    "pendulum": small_ppo("Pendulum-v1", sampling={"max_episode_length": 21}),
    "lunar_lander": small_ppo("LunarLander-v3"),
    "hopper": small_ppo("Hopper-v5"),
    "masks": small_ppo({"id": "toy_envs:MaskedEnv", "kwargs": {"source": "info"}}),
    "own_state": small_ppo(toy("Remembering")),
    "between_episodes": small_ppo(toy(length=8)),
    "two_workers": small_ppo(sampling={"workers": 2, "envs_per_worker": 1}),
    "whole_episodes": small_ppo(toy(length=8), sampling={"episodes": 2}),
    "parameters": small_ppo(
        environment_parameters={
            "length": {"sampler_type": "uniform", "sampler_parameters": {"min_value": 0.3, "max_value": 0.7}}
        }
    ),
    "sparse_logging": small_ppo(logging={"every": 48}),
}
CASES = {name: config | {"stop": {"steps": 144}, "horizon": 144} for name, config in CASES.items()}
RESUME_ALL = """
import sys, swath
for folder in sys.argv[1:]:
    try:
        print(swath.resume(folder, 144).inexact_resume)
    except Exception as error:
        print(repr(error).replace("\\n", " "))
"""


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Each case stops at 48, goes on here to 96, and ends in a process that all cases share."""
    root = tmp_path_factory.mktemp("resumed")
    for name, config in CASES.items():
        swath.train(config | {"stop": {"steps": 48}}, root / name)
        swath.resume(root / name, 96)
    reasons = run_python("-c", RESUME_ALL, *(root / name for name in CASES))[0].splitlines()
    return {name: (root / name, reason) for name, reason in zip(CASES, reasons, strict=True)}


@pytest.mark.parametrize("name", CASES)
def test_a_run_resumed_in_a_new_process_is_the_run_that_never_stopped(tmp_path, resumed, name):
    folder, reason = resumed[name]
    swath.train(CASES[name], tmp_path)
    assert reason == "None"
    assert weights(folder) == weights(tmp_path)
    assert untimed_metrics(folder) == untimed_metrics(tmp_path)
    assert (seconds := [line["seconds"] for line in metrics(folder)]) == sorted(seconds)


def test_the_backend_changes_no_weight_even_when_it_changes_on_resuming(tmp_path):
    def on(backend, steps):
        return small_ppo(steps=steps, sampling={"backend": backend, "workers": 2}, horizon=128)

    swath.train(on("local", 128), tmp_path / "local")
    swath.train(on("process", 32), tmp_path / "mixed")
    assert swath.train(on("local", 64), tmp_path / "mixed", resume=True).inexact_resume is None
    assert swath.train(on("process", 128), tmp_path / "mixed", resume=True).inexact_resume is None
    assert weights(tmp_path / "mixed") == weights(tmp_path / "local")


def test_a_larger_total_does_not_bend_a_schedule(tmp_path):
    config = small(steps=32, algorithm={"learning_rate": {"start": 1, "end": 0.1}})
    swath.train(config, tmp_path)
    swath.resume(tmp_path, 48)
    swath.train(config | {"stop": {"steps": 64}}, tmp_path, resume=True)
    assert [line["learning_rate"] for line in metrics(tmp_path)] == pytest.approx([0.55, 0.1, 0.1, 0.1])


def test_going_past_the_end_of_a_schedule_to_zero_is_warned_of(tmp_path, caplog):
    swath.train(small(steps=32, algorithm={"learning_rate": {"start": 1, "end": 0}}), tmp_path)
    assert not caplog.text
    swath.resume(tmp_path, 64)
    assert "learning rate reaches 0" in caplog.text


@pytest.mark.parametrize(
    ("config", "change", "why"),
    [
        (small_ppo(toy("Unseeded")), {}, "somewhere else"),
        (small_ppo(toy()), {"env": toy(length=12)}, "env.kwargs.length was not set, and is 12"),
        (small_ppo(), {"algorithm": {"gamma": 0.5}}, "algorithm.gamma was 0.99, and is 0.5"),
        (small_ppo(), {"sampling": {"envs_per_worker": 3}}, "number of workers or of envs"),
        (small_ppo(network={"memory": "gru"}), {"sampling": {"workers": 2}}, "number of workers or of envs"),
        (small_ppo("Pendulum-v1"), {"framework": "jax"}, "framework"),
        (small(environment_parameters={}), {"environment_parameters": {"length": 2}}, "length was not set, and is 2"),
        (small(environment_parameters={"length": 1}), {"environment_parameters": {"gravity": 2}}, "added or removed"),
    ],
)
def test_a_resume_that_cannot_be_exact_goes_on_and_says_why(tmp_path, caplog, config, change, why):
    swath.train(config, tmp_path)
    config = config | {key: config[key] | x if isinstance(x, dict) else x for key, x in change.items()}
    run = swath.train(config | {"stop": {"steps": 96}}, tmp_path, resume=True)
    assert run.env_steps >= 96
    assert why in (run.inexact_resume or "")
    assert run.inexact_resume in caplog.text


def test_episodes_after_an_inexact_resume_do_not_repeat_the_first_ones(tmp_path):
    firsts = []
    note = swath.hook("after_sampling")(lambda run, batch: firsts.append(batch.columns["observations"][0].tolist()))
    swath.train(small({"id": "CartPole-v1", "vector": True}, steps=16), tmp_path, hooks=[note])
    swath.resume(tmp_path, 32, hooks=[note])
    swath.resume(tmp_path, 48, hooks=[note])
    assert len(set(map(tuple, firsts))) == 3


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"env": "Acrobot-v1"}, "env"),
        ({"network": {"hidden": [4]}}, "network.hidden"),
        ({"network": {"hidden": [8], "activation": "gelu"}}, "network.activation"),
        ({"connectors": [HISTORY]}, "connectors"),
    ],
)
@pytest.mark.parametrize("way", ["passed", "edited"])
def test_a_change_that_would_make_nonsense_of_the_checkpoint_is_refused(tmp_path, change, key, way):
    swath.train(small_ppo(steps=16), tmp_path)
    config = small_ppo(steps=32) | change
    if way == "edited":
        write_config(tmp_path / "config.yaml", config)
    before = contents(tmp_path)
    with pytest.raises(swath.InputError, match=key):
        swath.train(config, tmp_path, resume=True) if way == "passed" else swath.resume(tmp_path)
    assert contents(tmp_path) == before


def test_parts_that_live_only_in_python_are_passed_again(tmp_path):
    def config(steps):
        return small(lambda: CountingEnv([100]), steps)

    swath.train(config(32), tmp_path / "a")
    assert swath.train(config(64), tmp_path / "a", resume=True).inexact_resume is None
    assert weights(tmp_path / "a") == weights(swath.train(config(64), tmp_path / "b").folder)


@pytest.mark.parametrize("file", ["", "policy.safetensors"])
def test_init_from_takes_the_weights_and_statistics_and_counts_from_zero(tmp_path, file):
    earlier, seen = swath.train(small_ppo(), tmp_path / "earlier").folder, []

    def on_run_start(run):
        seen.append((run.env_steps, {name: x.tobytes() for name, x in run.policy.get_weights().items()}))

    swath.train(small_ppo(seed=1, init_from=earlier / file), tmp_path / "later", hooks=[on_run_start])
    assert seen == [(0, weights(earlier))]
    earlier.rename(tmp_path / "moved")
    assert swath.resume(tmp_path / "later", 80).env_steps == 80


@pytest.mark.parametrize("change", [{"env": "Acrobot-v1"}, {"network": {"hidden": [4]}}, {"connectors": []}])
def test_init_from_a_policy_of_another_shape_is_refused(tmp_path, change):
    swath.train(small_ppo(steps=16), tmp_path / "earlier")
    with pytest.raises(swath.InputError, match="init_from"):
        swath.train(small_ppo(init_from=tmp_path / "earlier") | change, tmp_path / "later")
    assert not (tmp_path / "later").exists()


def test_a_resumed_run_leaves_the_thread_count_as_it_was(tmp_path):
    import torch

    swath.train(small_ppo(steps=16), tmp_path)
    before = torch.get_num_threads()
    torch.set_num_threads(before + 1)
    try:
        assert swath.resume(tmp_path, 32).inexact_resume is None
        assert torch.get_num_threads() == before + 1
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("sampling", [{"overlap": True}, {"workers": 2}, {"backend": "process"}])
def test_published_parameters_hold_after_any_resume_and_a_restart(tmp_path, sampling):
    def publish(run):
        if run.env_steps == 32:
            run.sampler.publish(env_update={"length": 2.0})

    def on_run_start(run):
        if run.config.sampling.backend == "process":
            run.sampler._backend.children[0].process.kill()

    swath.train(small(steps=32, sampling={"overlap": sampling.get("overlap", False)}), tmp_path, hooks=[publish])
    played = []
    hooks = [on_run_start, swath.hook("on_episode_end")(lambda run, episode: played.append(episode.parameters))]
    swath.train(small(steps=400, sampling=sampling), tmp_path, hooks=hooks, resume=True)
    assert played[-1] == {"length": 2.0}
