import json
import os
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from learning.rigs import HISTORY, IMAGE, NESTED, NESTED_ACTIONS, VECTOR, env_of, train
from policies.own_parts import Shift
from toy_envs import SpacesEnv

import swath
from swath import nested

IN_A_NEW_PROCESS = """
import json, sys
import numpy as np
import swath

built_in, own, thousand = sys.argv[1:]
policy = swath.load_policy(built_in)
player = policy.player()
observations = [{"image": np.full((6, 6, 2), 40 * i, np.uint8), "x": np.array([1010.0])} for i in range(4)]
report = {"actions": [player.act(each, 0.5).tolist() for each in observations]}
policy = swath.load_policy(thousand)
report["input"] = policy.model.pipeline(policy.weights, np.array([[1010.0]])).item()
try:
    swath.load_policy(own)
except swath.InputError as error:
    report["refusal"] = str(error)
report["imported"] = sorted({"jax", "torch", "flax", "optax", "policies.own_parts"} & set(sys.modules))
print(json.dumps(report))
"""


class AroundAThousand(SpacesEnv):
    """Its episodes show 990 and then 1010: a mean of 1000 and a deviation of 10."""

    def __init__(self):
        super().__init__(spaces.Box(0, 2000, (1,)), VECTOR)

    def reset(self, *, seed=None, options=None):
        return np.array([990], np.float32), {}

    def step(self, action):
        return np.array([1010], np.float32), 1.0, True, False, {}


def play(policy, observations):
    player = policy.player()
    return [player.act(each, 0.5) for each in observations]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    seen = spaces.Dict({"image": IMAGE, "x": spaces.Box(990, 1010, (1,))})
    folder, options = tmp_path_factory.mktemp("runs"), {"connectors": ["normalize", HISTORY, "rescale_actions"]}
    return {
        "built_in": train(folder / "built_in", env_of(seen, VECTOR), network={"memory": "lstm"}, **options),
        "own": train(folder / "own", env_of(actions=VECTOR), connectors=["normalize", Shift(3.0), "clip_rewards"]),
        "thousand": train(folder / "thousand", AroundAThousand),
    }


@pytest.fixture(scope="module")
def report(runs):
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, *(run.folder for run in runs.values())]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment).stdout)


def test_a_new_process_plays_the_same_actions(runs, report):
    observations = [{"image": np.full(IMAGE.shape, 40 * i, np.uint8), "x": np.array([1010.0])} for i in range(4)]
    np.testing.assert_allclose(report["actions"], play(runs["built_in"].policy, observations), atol=1e-6)


def test_a_new_process_normalises_as_training_did(report):
    assert report["input"] == pytest.approx(1.0)


def test_loading_imports_no_framework_and_no_module_that_the_file_names(report):
    assert report["imported"] == []
    assert "policies.own_parts:Shift" in report["refusal"]


@pytest.mark.parametrize(
    "options",
    [{"allow_imports": True}, {"connectors": [Shift(3.0)]}, {"connectors": ["normalize", Shift(3.0), "clip_rewards"]}],
)
def test_an_own_connector_is_imported_with_its_arguments_or_passed(runs, options):
    loaded, observations = swath.load_policy(runs["own"].folder, **options), np.eye(3)
    np.testing.assert_equal(play(loaded, observations), play(runs["own"].policy, observations))


def test_the_wrong_number_of_connectors_is_refused(runs):
    with pytest.raises(swath.InputError, match="1 custom connectors, and 2 were passed"):
        swath.load_policy(runs["own"].folder, connectors=[Shift(), Shift()])


def test_a_lambda_must_be_passed_again(tmp_path):
    train(tmp_path, env_of(), connectors=[lambda x: -x])
    with pytest.raises(swath.InputError, match="lives only in Python"):
        swath.load_policy(tmp_path, allow_imports=True)


def test_nested_spaces_and_critic_inputs_survive_saving(tmp_path):
    run = train(tmp_path, env_of(NESTED, NESTED_ACTIONS), network={"critic_only": ["z"], "memory": "gru"})
    loaded, observations = swath.load_policy(tmp_path), [NESTED.sample() for _ in range(3)]
    assert loaded.model.spaces == run.policy.model.spaces
    np.testing.assert_equal(loaded.get_weights(), run.policy.get_weights())
    np.testing.assert_equal(play(loaded, observations), play(run.policy, observations))


def test_weights_are_copied_in_and_out(runs):
    policy = swath.load_policy(runs["thousand"].folder)
    weights = policy.get_weights()
    policy.set_weights(weights)
    nested.map_leaves(lambda leaf: leaf.fill(7), (weights, policy.get_weights()))
    np.testing.assert_equal(policy.get_weights(), runs["thousand"].policy.get_weights())


@pytest.mark.parametrize(
    ("change", "message"), [({"other": 0.0}, r"extra \['other'\]"), ({"actor/0/bias": [0.0]}, "actor/0/bias has shape")]
)
def test_weights_that_do_not_fit_are_refused(runs, change, message):
    policy = swath.load_policy(runs["thousand"].folder)
    with pytest.raises(swath.InputError, match=message):
        policy.set_weights(policy.get_weights() | change)


def test_a_folder_without_a_policy_is_refused(tmp_path):
    with pytest.raises(swath.InputError, match="there is no policy"):
        swath.load_policy(tmp_path)
