"""A size that is a slip is refused before anything is made."""

import re
import shutil
from pathlib import Path

import pytest

import swath
from swath.config.algorithms import BUILT_IN, find_algorithm
from swath.config.limits import LIMITS
from swath.config.schema import Config

NOT_SIZES = {"seed", "every", "swap_every", "keep", "max_restarts", "max_lag", "max_episode_length"}
NOT_SIZES |= {"learning_starts", "target_every"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"network": {"hidden": [1e6, 1e6]}}, "network.hidden is 1,000,000, and the limit is 100,000"),
        ({"network": {"hidden": [1e5, 1e5]}}, "the limit is 250,000,000; lower network.hidden"),
        ({"network": {"hidden": [1] * 5000}}, "network.hidden has 5,000 layers"),
        ({"connectors": [{"history": {"observations": 10**9}}]}, "history.observations is 1,000,000,000, and the"),
        ({"connectors": [{"history": {"observations": 1e9}}]}, "history.observations is 1,000,000,000, and the"),
        ({"algorithm": {"name": "dqn", "batch_size": 1e9}}, "algorithm.batch_size is 1,000,000,000, and the limit"),
        ({"algorithm": {"name": "mbpo", "rollout_length": {"start": 1, "end": 1e9}}}, "algorithm.rollout_length"),
        ({"sampling": {"envs_per_worker": 1e7}}, "sampling.envs_per_worker is 10,000,000, and the limit is 100,000"),
        ({"sampling": {"workers": 1e6}}, "sampling.workers is 1,000,000, and the limit is 10,000"),
        ({"sampling": {"fragment_length": 1e9}}, "sampling.fragment_length is 1,000,000,000, and the limit"),
        ({"sampling": {"workers": 1e4, "envs_per_worker": 1e4}}, "sampling.workers × sampling.envs_per_worker is"),
        ({"policies": {"a": {"network": {"memory_size": 1e6}}}}, "network.memory_size"),
        ({"env": "ALE/Pong-v5", "sampling": {"fragment_length": 1e7}}, "the limit is this machine's"),
        ({"stop": {"steps": 10**400}}, "and the limit is 9,223,372,036,854,775,807"),
        ({"algorithm": {"name": "dqn", "batch_size": 1e6}, "network": {"hidden": [1e5]}}, "× network.hidden is"),
        ({"seed": 1e30}, "seed is 1e+30, and the limit is 9,223,372,036,854,775,807"),
        ({"algorithm": {"n_steps": 5}}, "did you mean sampling.fragment_length?"),
        ({"algorithm": {"name": "dqn", "n_steps": 5}}, "did you mean n_step?"),
    ],
)
def test_a_size_past_its_limit_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(swath.InputError, match=re.escape(message)):
        swath.train({"env": "CartPole-v1", "framework": "torch"} | change, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_keeps_a_size_that_it_trained_with_before_there_was_a_limit(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/self_play", tmp_path / "run")
    file = folder / "config.yaml"
    file.write_text(re.sub(r"pool: \d+", "pool: 1000000000", file.read_text()))
    assert len(swath.evaluate(folder, 1).episodes) == 1
    assert [swath.resume(folder, total).env_steps for total in (96, 128)] == [96, 128]
    file.write_text(file.read_text().replace("pool: 1000000000", "pool: 2000000000"))
    with pytest.raises(swath.InputError, match=r"self_play\.pool is 2,000,000,000, and the limit"):
        swath.resume(folder, 160)


def test_every_whole_number_in_a_config_has_a_limit_or_is_no_size():
    sections = [(f"{name}.", type(getattr(Config(env="", self_play=True), name))) for name in Config.model_fields]
    sections += [("", Config), *(("algorithm.", find_algorithm(name)) for name in BUILT_IN)]
    whole = {
        prefix + name
        for prefix, kind in sections
        for name, field in getattr(kind, "model_fields", {}).items()
        if re.search(r"\bint\b", str(field.annotation)) and name not in NOT_SIZES
    }
    assert len(whole) > 20 and not whole - LIMITS.keys()
