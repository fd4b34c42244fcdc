"""Check and time what only a GPU can show. Exits with 1 if a check fails, and with 2 if there is no GPU.

Each check has a process of its own, because a GPU that has been opened stays open.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np

import swath
from swath.frameworks import load_framework

FRAMEWORKS = ("jax", "torch")


class Frames(gymnasium.Env):
    """Random images, in episodes of about 20 steps."""

    observation_space = gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame(), {}

    def step(self, action):
        return self.frame(), float(action == 0), self.np_random.random() < 0.05, False, {}

    def frame(self):
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)


def train(place, env="CartPole-v1", updates=4, hooks=(), **sections):
    """A run of batches of 64 steps, and the median milliseconds that one took."""
    moments = []
    config = {
        "env": env,
        "preset": "none",
        "algorithm": {"name": "ppo", "epochs": 2, "minibatch_size": 32},
        "sampling": {"envs_per_worker": 4, "fragment_length": 16} | sections.pop("sampling", {}),
        "stop": {"steps": 64 * updates},
        "horizon": 10_000,
        "evaluation": {"episodes": 0},
        "logging": {"tensorboard": False},
    }
    hooks = [*hooks, lambda run, metrics: moments.append(time.perf_counter())]
    run = swath.train(config | place | sections, tempfile.mkdtemp(dir="."), hooks=hooks)
    return run, 1000 * np.median(np.diff(moments))


def counting(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def difference(first, second):
    return max(float(np.abs(x - second[name]).max()) for name, x in first.items())


def require_closed(*arguments):
    if bridge := sys.modules.get("jax._src.xla_bridge"):
        assert not bridge.backends_are_initialized(), "JAX has opened its devices"
    if torch := sys.modules.get("torch"):
        assert not torch.cuda.is_initialized(), "PyTorch has opened a GPU"


def cpu_run(place):
    """With `device: cpu` neither the driver nor a CNN's worker opens a GPU, and one can be used afterwards."""
    hook = swath.hook("after_step")(require_closed)
    _, each = train(place | {"device": "cpu"}, Frames, hooks=[hook], sampling={"backend": "process", "workers": 1})
    require_closed()
    train(place)
    return True, f"{each:.0f} ms a batch on the CPU"


def convolutions(place):
    """A CNN learns and acts on the device. Under JAX an update is one compiled call."""
    run, each = train(place, Frames, sampling={"device": place["device"]})
    if place["framework"] == "torch":
        return True, f"{each:.0f} ms a batch"
    with counting(type(run.trainer.learner.optimizer), "_run") as calls:
        train(place, Frames)
    return calls.call_count == 4, f"{each:.0f} ms a batch, {calls.call_count / 4:g} calls"


def own_module(place):
    """A JAX module with no convolution is not stepped from Python."""
    from swath.learning.jax_optimizer import JaxOptimizer

    _, plain = train(place, updates=30)
    with counting(JaxOptimizer, "_run") as calls:
        _, own = train(place, updates=30, network={"module": (lambda key, x: {}, lambda weights, x: x)})
    return calls.call_count == 30, f"{own:.1f} ms a batch with an identity module, {plain:.1f} without"


def weights(place):
    """Weights come to the host once for each batch, and not after each burst of updates."""
    algorithm = {"name": "dqn", "learning_starts": 0, "updates_per_step": 7 / 64, "buffer_size": 10_000}
    optimizer, counts = train(place, updates=2, algorithm=algorithm)[0].trainer.learner.optimizer, []
    with counting(type(optimizer), "weights") as calls:
        _, each = train(place, updates=20, algorithm=algorithm, hooks=[lambda *_: counts.append(calls.call_count)])
    return max(np.diff(counts)) == 1, f"{max(np.diff(counts))} fetch and {each:.1f} ms a batch of 3 bursts"


def replay_compilations(place):
    """`replay_on_device` adds few compilations to a run."""
    import jax

    events, counts, times = [], [], []
    jax.monitoring.register_event_duration_secs_listener(lambda name, seconds, **_: events.append(name))
    for on_device in (False, False, True):  # the first also compiles what any run shares
        algorithm = {"name": "dqn", "learning_starts": 64, "buffer_size": 100_000, "replay_on_device": on_device}
        events.clear()
        times.append(train(place, updates=100, algorithm=algorithm)[1])
        counts.append(sum(name.endswith("backend_compile_duration") for name in events))
    added = counts[2] - counts[1]
    return added <= 12, f"{added} compilations; {times[2]:.1f} ms a batch, and {times[1]:.1f} with replay on the host"


def replay_restoring(place):
    """Restoring a buffer takes little memory beyond its own size, and gives back the same steps."""
    saved = swath.ReplayBuffer(5000)
    with swath.Sampler(swath.WorkerFactory(Frames, fragment_length=1000), swath.RandomPolicy()) as sampler:
        for _ in range(5):
            saved.add(sampler.sample())
    ops = load_framework(place["framework"])
    replay, state = swath.ReplayBuffer(5000, device="{framework}:{device}".format(**place)), saved.get_state()
    tracemalloc.start()
    began = time.perf_counter()
    replay.set_state(state)
    ends = saved.indices[[0, -1]]
    is_same = np.array_equal(replay.get("observations", ends), saved.get("observations", ends))
    seconds, host = time.perf_counter() - began, tracemalloc.get_traced_memory()[1] / replay.nbytes
    text = f"{replay.nbytes / 2**20:.0f} MiB in {seconds:.2f} s; {host:.2f} times that in NumPy"
    if place["device"] == "cpu":
        return is_same and host < 0.5, text
    if place["framework"] == "jax":
        peak = ops.find_device("gpu").memory_stats()["peak_bytes_in_use"] / replay.nbytes
    else:
        peak = sys.modules["torch"].cuda.max_memory_allocated() / replay.nbytes
    return is_same and host < 0.5 and peak < 1.5, f"{text}, and {peak:.2f} on the GPU"


def lstm(place):
    """A module with `nn.LSTM` learns, and computes what it acted with."""
    import torch

    class Recurrent(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = torch.nn.LSTM(1, 16, 2, dropout=0.5, batch_first=True)

        def forward(self, x):
            return self.lstm(x[..., None])[0][:, -1]

    seen = []
    algorithm = {"name": "ppo", "epochs": 1, "minibatch_size": 64, "learning_rate": 0.01}
    hook = lambda run, metrics: seen.append((run.policy.get_weights(), metrics["kl"]))  # noqa: E731
    _, each = train(place, updates=8, network={"module": Recurrent}, algorithm=algorithm, hooks=[hook])
    moved = all((x != seen[0][0][name]).any() for name, x in seen[-1][0].items() if "lstm" in name)
    kl = max(abs(kl) for _, kl in seen)
    return moved and kl < 1e-6, f"{each:.1f} ms a batch; KL from the actor {kl:.1g}"


def resuming(place):
    """A CNN's run that another process resumes ends as an unbroken one does. On another device it warns."""
    env = "gpu:Frames"
    whole, half = train(place, env)[0], train(place | {"device": place["device"].replace("gpu", "auto")}, env, 2)[0]
    resume = [sys.executable, "-m", "swath", "resume", half, "--steps"]
    subprocess.run([*resume, "256"], check=True, capture_output=True)
    gap = difference(whole.policy.get_weights(), swath.load_policy(half).get_weights())
    if place["device"] == "cpu":
        return gap == 0, f"weights differ by {gap:g}"
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    warns = "and is cpu" in subprocess.run([*resume, "320"], env=hidden, capture_output=True, text=True).stderr
    return gap == 0 and warns, f"weights differ by {gap:g}; {'a' if warns else 'no'} warning on the CPU"


def find(place):
    ops = load_framework(place["framework"])
    return True, ops.name_of(ops.find_device(place["device"]))


CHECKS = {
    cpu_run: FRAMEWORKS,
    convolutions: FRAMEWORKS,
    own_module: ["jax"],
    weights: FRAMEWORKS,
    replay_compilations: ["jax"],
    replay_restoring: FRAMEWORKS,
    lstm: ["torch"],
    resuming: FRAMEWORKS,
}


def run_apart(check, framework, device):
    """Whether it passed, and its figures or its error."""
    here = Path(__file__).resolve()
    paths = os.pathsep.join([str(here.parent), str(Path(swath.__file__).resolve().parents[1])])
    variables = os.environ | {"PYTHONPATH": paths, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    command = [sys.executable, here, "--device", device, "--frameworks", framework, "--inside", check.__name__]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return done.returncode == 0, (done.stdout.strip() or done.stderr.strip() or "no output").splitlines()[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=FRAMEWORKS)
    parser.add_argument("--checks", nargs="+", choices=[each.__name__ for each in CHECKS])
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        passed, text = globals()[options.inside]({"framework": options.frameworks[0], "device": options.device})
        print(text)
        return int(not passed)
    results = []
    for framework in filter(importlib.util.find_spec, options.frameworks):
        is_found, name = run_apart(find, framework, options.device)
        print(f"{framework}: {name}" if is_found else f"{framework} is left out: {name}", flush=True)
        for check, frameworks in CHECKS.items() if is_found else ():
            if framework in frameworks and check.__name__ in (options.checks or [check.__name__]):
                passed, text = run_apart(check, framework, options.device)
                results.append(passed)
                print(f"  {'ok' if passed else 'FAILED':7}{check.__name__:21}{text}", flush=True)
    if not results:
        print("Nothing was checked: there is no GPU for these checks. --device cpu runs them here.", file=sys.stderr)
        return 2
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
