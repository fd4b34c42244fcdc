"""What a GPU would meet, shown with stand-ins."""

import numpy as np
import pytest
import torch
from learning.rigs import IMAGE, Rig, env_of, train
from training.small_runs import TESTS, run_python

import swath
from swath.files.states import load_state, save_state
from swath.frameworks import load_framework

ON_THE_CPU = """
import sys
import jax, swath
from learning import fake_gpu, rigs
from replay.rigs import train

before, out, on_cpu = dict(jax.config.values), sys.argv[1], {"framework": "jax", "device": "cpu"}
sampling = {"backend": "process", "workers": 1}
rigs.train(out + "/a", fake_gpu.images, [fake_gpu.require_closed], sampling=sampling, **on_cpu)
player = swath.load_policy(out + "/a").player()
player.act(fake_gpu.images().reset()[0])
rigs.train(out + "/b", "Pendulum-v1", network={"module": fake_gpu.linear}, learners=2, **on_cpu)
algorithm = {"replay_on_device": True, "optimizer": fake_gpu.noisy, "prioritized": True}
train(out + "/c", "dqn", "learning.fake_gpu:images", algorithm=algorithm, network={"memory": "gru"}, **on_cpu)
swath.resume(out + "/c", 64)
assert not fake_gpu.opened
assert {name: jax.config.values[name] for name in before} == before
assert len(jax.devices()) == 3 and jax.numpy.ones(2).sum() == 2
"""
BROKEN = """
import os, sys
os.environ["BROKEN_GPU"] = "1"
from learning import fake_gpu, rigs

rigs.train(sys.argv[1] + "/a", "CartPole-v1", framework="jax", device="cpu")
print("trained")
rigs.train(sys.argv[1] + "/b", "CartPole-v1", framework="jax")
"""


def test_runs_on_the_cpu_open_no_gpu_and_leave_it_usable(tmp_path):
    run_python("-c", ON_THE_CPU, tmp_path)


def test_a_broken_gpu_stops_only_a_run_that_wants_it_and_is_named(tmp_path):
    output, errors = run_python("-c", BROKEN, tmp_path, status=1)
    assert output == "trained\n"
    assert "use device: cpu" in errors.splitlines()[-1]
    assert "the driver is too old" in errors.splitlines()[-1]


def convolving():
    import jax

    def apply(weights, x):
        x = x.astype(np.float32)
        return jax.lax.conv(x, weights["kernel"], (1, 1), "SAME").reshape(len(x), -1)

    return lambda key, x: {"kernel": np.full((1, x.shape[1], 1, 1), 1e-3, np.float32)}, apply


def identity():
    return lambda key, x: {}, lambda weights, x: x


@pytest.mark.parametrize(
    ("env", "network", "on_cpu", "calls"),
    [
        (env_of(IMAGE), {"module": convolving}, True, 4),
        (env_of(IMAGE), {"module": convolving}, False, 1),
        (env_of(IMAGE), {}, True, 1),
        (env_of(), {"module": identity}, True, 1),
    ],
)
def test_only_xlas_own_convolutions_on_the_cpu_are_stepped_from_python(env, network, on_cpu, calls):
    rig = Rig(env, "jax", network=network, epochs=2, minibatch_size=4)
    optimizer, made = rig.learner.optimizer, []
    optimizer._on_cpu, loop = on_cpu, optimizer._loop
    optimizer._loop = lambda *arguments: made.append(None) or loop(*arguments)
    assert rig.update()["gradient_steps"] == 4
    assert len(made) == calls


def test_weights_leave_the_device_once_for_each_batch_however_many_updates_it_brings(tmp_path, monkeypatch):
    from replay.rigs import train

    from swath.learning.torch_optimizer import TorchOptimizer

    fetches, counts, weights = [], [], TorchOptimizer.weights
    monkeypatch.setattr(TorchOptimizer, "weights", lambda self: fetches.append(None) or weights(self))
    algorithm = {"learning_starts": 0, "updates_per_step": 7 / 16}  # bursts of 4, 2 and 1
    train(tmp_path, "dqn", "CartPole-v1", [lambda run, metrics: counts.append(len(fetches))], algorithm=algorithm)
    assert counts == [0, 1, 2]


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.norm = torch.nn.LSTM(1, 4, 2, dropout=0.5, batch_first=True), torch.nn.BatchNorm1d(4)

    def forward(self, x):
        return self.norm(torch.nn.functional.dropout(self.lstm(x[..., None])[0][:, -1], 0.5, self.training))


def test_an_lstm_learns_as_cudnn_requires_and_computes_what_it_acted_with(monkeypatch):
    lstm, modes = torch._VF.lstm, set()

    def like_cudnn(x, state, weights, has_biases, layers, dropout, is_training, *rest):
        if torch.is_grad_enabled():
            modes.add((is_training, dropout))
        return lstm(x, state, weights, has_biases, layers, dropout, is_training, *rest)

    def flatten_like_cudnn(self):
        for weight in self._flat_weights:
            weight.data = weight.data.clone()

    monkeypatch.setattr(torch._VF, "lstm", like_cudnn, raising=False)
    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", flatten_like_cudnn)
    rig = Rig(env_of(), network={"module": Recurrent}, epochs=1, minibatch_size=8, learning_rate=0.05)
    before = rig.policy.get_weights()
    assert [rig.update()["kl"] for _ in range(3)] == pytest.approx([0, 0, 0], abs=1e-7)
    assert modes == {(True, 0.0)}
    assert all((x != before[name]).any() for name, x in rig.policy.weights.items() if "lstm" in name or "norm" in name)


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_resuming_compares_the_devices_in_use(tmp_path, monkeypatch, framework):
    train(tmp_path, "CartPole-v1", framework=framework, device="cpu")
    (tmp_path / "config.yaml").write_text(
        (tmp_path / "config.yaml").read_text().replace("\ndevice: cpu", "\ndevice: auto")
    )
    assert swath.resume(tmp_path, 48).inexact_resume is None
    monkeypatch.setattr(load_framework(framework), "name_of", lambda device: "NVIDIA L4")
    assert swath.resume(tmp_path, 64).inexact_resume == "device was cpu, and is NVIDIA L4"


def test_a_checkpoint_that_says_only_auto_is_exact_on_the_cpu(tmp_path):
    train(tmp_path, "CartPole-v1")
    state = load_state(path := max(tmp_path.glob("checkpoints/step-*")))
    save_state(path, state | {"arithmetic": state["arithmetic"] | {"device": "auto"}})
    assert swath.resume(tmp_path, 48).inexact_resume is None


def test_cudnn_is_deterministic_only_while_the_learner_computes(monkeypatch):
    optimizer, cudnn = Rig(env_of()).learner.optimizer, torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)
    optimizer.device, optimizer._on_cpu = torch.device("meta"), False
    assert optimizer.call(lambda weights: (cudnn.deterministic, cudnn.benchmark), {}) == (True, False)
    assert (cudnn.deterministic, cudnn.benchmark) == (False, True)


def test_jax_asks_for_deterministic_kernels_on_a_gpu():
    from swath.frameworks.jax_ops import compiler_options

    assert compiler_options(on_cpu=False, convolves=True) == {"xla_gpu_deterministic_ops": True}


def test_the_gpu_benchmark_says_when_there_is_no_gpu():
    if torch.cuda.is_available() or load_framework("jax").find_device("auto").platform != "cpu":
        pytest.skip("there is a GPU")
    assert "no GPU" in run_python(TESTS.parent / "benchmarks/gpu.py", status=2)[1]


@pytest.mark.slow
def test_the_gpu_benchmark_passes_on_the_cpu():
    assert "FAILED" not in run_python(TESTS.parent / "benchmarks/gpu.py", "--device", "cpu")[0]
