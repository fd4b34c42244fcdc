"""Train while killing one of the run's own workers every few seconds.

    python benchmarks/soak.py --backend ray --seconds 60

The status is 1 unless training finishes, every step that is sampled or stored is a true transition of a counting
env, the driver's memory is flat, and no process is left. Ray runs as a private cluster, on loopback alone.
"""

import argparse
import logging
import os
import random
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from statistics import median

import gymnasium
import numpy as np
import psutil

import swath

LIMIT_SECONDS = 600
"""For the whole script, starting and stopping included."""
MOST_GROWTH_MIB = 16


class CountingEnv(gymnasium.Env):
    """Observes (process, episode, step, last action), and pays the number of the step."""

    observation_space = gymnasium.spaces.Box(0, 2**24, (4,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.np_random.integers(2**24), 0
        return np.array([os.getpid(), self.episode, 0, 0], np.float32), {}

    def step(self, action):
        self.t += 1
        observation = np.array([os.getpid(), self.episode, self.t, action], np.float32)
        return observation, float(self.t), self.t > self.episode % 50, False, {}


def false_transitions(windows):
    before, after = windows.observations[:, 0], windows.next_observations[:, 0]
    expected = np.column_stack([before[:, :2], before[:, 2] + 1, windows.actions[:, 0]])
    true = (after == expected).all(axis=1) & (windows.rewards[:, 0] == after[:, 2])
    return int((~true | (windows.terminated[:, 0] != (after[:, 2] > after[:, 1] % 50))).sum())


class Soak:
    """The hook that checks. Kills come from a thread, so that they fall at any point of the loop."""

    def __init__(self, every):
        self.every, self.kills, self.checked, self.false = every, 0, 0, 0
        self.workers, self.seen, self.memory = set(), set(), []
        self._over = threading.Event()

    def on_run_start(self, run):
        threading.Thread(target=self._kill, daemon=True).start()

    def after_sampling(self, run, batch):
        self._check(windows := batch.windows(1))
        self.workers |= set(windows.observations[:, 0, 0].astype(int).tolist())

    def after_update(self, run, metrics):
        if metrics["gradient_steps"]:  # the first loads more of the framework
            self.memory.append(psutil.Process().memory_full_info().uss / 2**20)
        if len(getattr(run.trainer, "replay", ())):
            self._check(run.trainer.replay.sample(256))

    def on_run_end(self, run):
        self._over.set()
        self.seen.update(psutil.Process().children(recursive=True))

    def growth(self):
        """Of the driver's private memory, from the second quarter of the updates to the last."""
        if not (quarter := len(self.memory) // 4):
            return float("nan")
        return median(self.memory[-quarter:]) - median(self.memory[quarter : 2 * quarter])

    def left_running(self):
        children = self.seen | set(psutil.Process().children(recursive=True))
        deadline = time.monotonic() + 10
        while (left := [each for each in children if _runs(each)]) and time.monotonic() < deadline:
            time.sleep(0.1)
        return left

    def _check(self, windows):
        self.checked, self.false = self.checked + len(windows), self.false + false_transitions(windows)

    def _kill(self):
        while not self._over.wait(self.every):
            self.seen.update(children := psutil.Process().children(recursive=True))
            victims = [each for each in children if each.pid in self.workers and _runs(each)]
            # One at a time: where a restart takes longer than the interval, there would be no training left.
            if len(victims) > 1:
                with suppress(psutil.NoSuchProcess):
                    random.choice(victims).kill()
                    self.kills += 1


def _runs(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _give_up(*_):
    raise SystemExit(f"failed: not finished within {LIMIT_SECONDS} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", choices=["process", "ray"], default="process")
    parser.add_argument("--algorithm", choices=["dqn", "impala", "ppo"], default="dqn")
    parser.add_argument("--seconds", type=float, default=480, help="of training, from 20 to 540")
    parser.add_argument("--every", type=float, default=4, help="seconds between kills")
    arguments = parser.parse_args()
    if not 20 <= arguments.seconds <= LIMIT_SECONDS - 60 or arguments.every <= 0:
        parser.error("--seconds must be from 20 to 540, and --every above 0")
    os.environ.pop("RAY_ADDRESS", None)
    logging.getLogger("swath").setLevel(logging.ERROR)
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(LIMIT_SECONDS - 20)

    replay = {"buffer_size": 10_000, "updates_per_step": 1 / 64} if arguments.algorithm == "dqn" else {}
    layout = {"workers": 2, "envs_per_worker": 4, "fragment_length": 32}
    config = {
        "env": CountingEnv,
        "framework": "torch",
        "algorithm": {"name": arguments.algorithm, **replay},
        "network": {"hidden": [32]},
        "connectors": ["normalize"],
        "sampling": {"backend": arguments.backend, "max_restarts": 10_000, **layout},
        "stop": {"seconds": arguments.seconds},
        "horizon": 1_000_000,
        "evaluation": {"episodes": 0},
    }
    with tempfile.TemporaryDirectory() as out:
        run = swath.train(config, out, hooks=[soak := Soak(arguments.every)])
    restarts, growth, left = run.sampler.restarts, soak.growth(), soak.left_running()
    each_once = soak.kills - restarts in (0, 1)  # the last kill may come too late to be noticed
    results = {
        f"{run.env_steps:,} steps, {soak.kills} kills, {restarts} restarts": restarts > 0 and each_once,
        f"{soak.false} false transitions in {soak.checked:,}": not soak.false,
        f"the driver's memory changed by {growth:+.1f} MiB": growth < MOST_GROWTH_MIB,
        f"{len(left)} processes left {' '.join(str(each.pid) for each in left)}": not left,
    }
    for line, passed in results.items():
        print("ok    " if passed else "FAILED", line.strip())
    sys.exit(not all(results.values()))


if __name__ == "__main__":
    main()
