import gymnasium
import numpy as np
import onnxruntime
import pytest

import swath
from swath.networks.weight_noise import WeightNoise

ONE = np.float32([1])


class Lottery(gymnasium.Env):
    """Action 3 pays 1. Action 4 pays 8 in a quarter of the episodes: more on average, and less as a rule."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2, start=3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ONE, {}

    def step(self, action):
        return ONE, 1.0 if action == 3 else 8.0 * (self.np_random.random() < 0.25), True, False, {}


class Actions(list):
    def after_sampling(self, run, batch):
        self.append(batch.steps().actions)


def train(out, steps, hooks=(), resume=False, more=(), **algorithm):
    settings = {"name": "dqn", "learning_starts": 64, "learning_rate": {"start": 0.01, "end": 0, "steps": 4000}}
    config = {"env": Lottery, "connectors": [], "network": {"hidden": [8]}, "stop": {"steps": steps}, "horizon": 4000}
    return swath.train(config | {"algorithm": settings | algorithm} | dict(more), out, hooks=hooks, resume=resume)


def decided(policy):
    return policy.decide(swath.View(ONE[None], None, None, None, None, None))[0]


@pytest.mark.parametrize(("framework", "dueling"), [("jax", True), ("torch", False)])
def test_quantiles_are_those_of_the_return_and_their_mean_decides(framework, dueling, tmp_path):
    train(tmp_path, 4000, quantiles=4, dueling=dueling, exploration=1.0, more={"framework": framework})
    choice = decided(swath.load_policy(tmp_path))
    np.testing.assert_allclose(choice.quantiles[0].T, [[1, 1, 1, 1], [0, 0, 0, 8]], atol=0.3)
    np.testing.assert_allclose(choice.outputs[0], [1, 2], atol=0.15)
    assert choice.mode() == 4


@pytest.mark.parametrize("more", [{}, {"framework": "torch"}, {"learners": 2}], ids=str)
def test_noise_explores_is_learnt_and_resumes_but_is_no_part_of_the_policy(more, tmp_path):
    run = train(
        tmp_path / "whole", 1280, [actions := Actions()], more=more, noisy=True, quantiles=3, learning_rate=1e-3
    )
    assert run.config.algorithm.explorer == "greedy"
    assert {tuple(set(each)) for each in actions[1:]} == {(3,), (4,)}  # one draw for each fragment
    weights = run.trainees["default"].trainer.learner.get_weights()
    assert (weights["deviation/actor/1/weight"] != np.float32(0.5 / 8**0.5)).any()

    policy = swath.load_policy(run.folder)
    np.testing.assert_equal(policy.get_weights(), {k: x for k, x in weights.items() if "deviation" not in k})
    swath.export_onnx(policy, tmp_path / "policy.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, {"observation": ONE[None]})[0]
    assert exported == decided(policy).mode()

    for steps in (640, 1280):
        parts = train(tmp_path / "parts", steps, (), steps > 640, more, noisy=True, quantiles=3, learning_rate=1e-3)
    np.testing.assert_equal(parts.policy.get_weights(), policy.get_weights())


def test_the_noise_is_a_product_of_signed_roots_on_dense_layers_alone():
    names = {
        "encoder/input/0/kernel": (1, 1, 1, 1),
        "memory/input": (4, 4),
        "actor/0/weight": (4, 2),
        "actor/0/bias": 2,
    }
    weights = {name: np.ones(shape, np.float32) for name, shape in names.items()}
    noise = WeightNoise(weights)
    noisy = noise.applied(weights | noise.initial_weights(), np.float32([1, 2, 0, -1, 4, -8]))
    np.testing.assert_equal(noisy, {"actor/0/weight": [[2, -1], [3, -3], [1, 1], [0, 3]], "actor/0/bias": [2, -1]})
    factors = noise.draw(np.random.default_rng(0), 10_000)
    assert (np.mean(factors), np.std(factors * abs(factors))) == pytest.approx((0, 1), abs=0.02)


def test_apex_takes_both_and_init_from_inherits_the_head(tmp_path):
    first = train(tmp_path / "first", 512, name="apex", quantiles=5, noisy=True, more={"framework": "torch"})
    assert first.metrics["loss"] > 0
    second = train(tmp_path / "second", 64, more={"init_from": str(first.folder), "framework": "torch"})
    np.testing.assert_equal(decided(second.policy).quantiles, decided(first.policy).quantiles)
