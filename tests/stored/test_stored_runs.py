import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from stored.small_configs import CONFIGS, STOPPED_AT, TOTAL, config_of
from training.small_runs import metrics, run_python

import swath
from swath.algorithms.registry import BUILT_IN
from swath.files.states import FORMAT_VERSION
from swath.policies.saving import read_policies

STORED = sorted(Path(__file__).parent.glob("format-*/*"))
ASYNCHRONOUS = ("impala", "apex")
RESUME = f"import sys, swath\nfor each in sys.argv[1:]: print(swath.resume(each, {TOTAL}).inexact_resume)"


def policy_bytes(folder):
    return {name: array.tobytes() for name, array in load_file(folder / "policy.safetensors").items()}


def test_every_algorithm_is_stored_in_the_present_format():
    assert {each.name for each in STORED if each.parent.name == f"format-{FORMAT_VERSION}"} == set(CONFIGS)
    assert set(BUILT_IN) - set(CONFIGS) == {
        "bc"
    }  # which needs a dataset, and whose checkpoint is a learner's, as PPO's


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_opens_whole_and_goes_on(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    tensors = load_file(stored / "policy.safetensors")
    for name in read_policies(stored):
        for key, weight in swath.load_policy(stored, name).get_weights().items():
            np.testing.assert_array_equal(weight, tensors[f"policies/{name}/weights/{key}"])

    assert swath.resume(folder).env_steps == STOPPED_AT
    assert policy_bytes(folder) == policy_bytes(stored)  # written anew from the checkpoint
    swath.resume(folder, TOTAL)
    assert [line["env_steps"] for line in metrics(folder)] == [32, 64, 96, 128]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    root = tmp_path_factory.mktemp("resumed")
    for name in CONFIGS:
        swath.train(config_of(name, STOPPED_AT), root / name)
    reasons = run_python("-c", RESUME, *(root / name for name in CONFIGS))[0].splitlines()
    return {name: (root / name, reason) for name, reason in zip(CONFIGS, reasons, strict=True)}


@pytest.mark.slow
@pytest.mark.xdist_group("stored")
@pytest.mark.parametrize("name", CONFIGS)
def test_every_algorithm_resumes_in_a_new_process(name, resumed, tmp_path):
    folder, reason = resumed[name]
    assert metrics(folder)[-1]["env_steps"] == TOTAL
    if name in ASYNCHRONOUS:
        assert "asynchronously" in reason
    else:
        assert reason == "None"
        assert policy_bytes(folder) == policy_bytes(swath.train(config_of(name, TOTAL), tmp_path).folder)


@pytest.mark.slow
def test_cloning_resumes_in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    swath.record_dataset(STORED[0].parent / "ppo", "played-v0", episodes=6)
    config = config_of("curriculum", TOTAL) | {"algorithm": "bc", "dataset": "played-v0", "environment_parameters": {}}
    whole = swath.train(config, tmp_path / "whole")
    swath.train(config | {"stop": {"steps": 32}}, tmp_path / "parts")
    early = policy_bytes(tmp_path / "parts")
    assert run_python("-c", RESUME, tmp_path / "parts")[0] == "None\n"
    assert early != policy_bytes(tmp_path / "parts") == policy_bytes(whole.folder)
