"""Stores runs in the present format, each with what it did in `expected.json`. Every later Swath must do the same.

In the folder `tests`, run `python -m stored.storing NAME ...` with names from small_configs.py.
What is stored already is never changed.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from stored.small_configs import STOPPED_AT, TOTAL, config_of

import swath
from swath.files.states import FORMAT_VERSION

EXPECTED = "expected.json"
MOVES = 8
WEIGHTS_PER_ARRAY = 24


def by_resume(folder, hooks):
    return swath.resume(folder, config_of(folder.name, TOTAL)["stop"].get("steps"), hooks=hooks)


def by_train(folder, hooks):
    return swath.train(config_of(folder.name, TOTAL), out=folder, hooks=hooks, resume=True)


def policies(folder):
    names = config_of(folder.name, TOTAL).get("policies", [None])
    return {name or "default": swath.load_policy(folder, name) for name in names}


def actions(stored, moves):
    """What each policy answers to these observations and rewards."""
    players = {
        f"{name} {manner}": policy.player(greedy=manner == "greedy", seed=5)
        for name, policy in policies(stored).items()
        for manner in ("greedy", "sampled")
    }
    return {name: [player.act(*move).tolist() for move in moves] for name, player in players.items()}


class Returns(list):
    def on_episode_end(self, run, episode):
        self.append(episode.return_)


def outcome(stored, way, scratch):
    """Where the run gets to, as lists of numbers by name."""
    returns = Returns()
    run = way(shutil.copytree(stored, Path(scratch, stored.name)), [returns])
    results = {
        "steps, episodes and mean return": [run.env_steps, run.episodes, run.return_mean or 0],
        "is exact": [int(run.inexact_resume is None)],
        "returns": list(returns),
        # A policy file holds neither SAC's critics nor any target network, but the loss hangs on them.
        "losses": [value for key, value in sorted(run.metrics.items()) if key.split("/")[-1] == "loss"],
    }
    for name, policy in policies(run.folder).items():
        for key, array in policy.get_weights().items():
            places = np.unique(np.linspace(0, array.size - 1, WEIGHTS_PER_ARRAY).astype(int))
            largest = np.abs(array).argmax()  # since most of a table is zero
            results[f"{name} {key}"] = [*np.ravel(array)[places].tolist(), float(np.ravel(array)[largest])]
    return results


def read_expected(stored):
    def restore(value):
        return np.array(value["values"], value["dtype"])[()] if "dtype" in value else value

    return json.loads((stored / EXPECTED).read_text(encoding="utf-8"), object_hook=restore)


def write_expected(stored):
    factory = swath.WorkerFactory(config_of(stored.name, TOTAL)["env"], fragment_length=MOVES)
    with swath.Sampler(factory, swath.RandomPolicy()) as sampler:
        episodes = sampler.sample().episodes()
    moves = [(each.get_observations(t), float(t)) for each in episodes for t in range(each.env_steps())]
    with tempfile.TemporaryDirectory() as scratch:
        expected = {"moves": moves, "actions": actions(stored, moves), "outcome": outcome(stored, by_resume, scratch)}
    text = json.dumps(expected, default=lambda array: {"dtype": array.dtype.name, "values": array.tolist()})
    (stored / EXPECTED).write_text(text + "\n", encoding="utf-8")


def store(name):
    def pause(run):
        if run.env_steps >= STOPPED_AT:
            run.stop()

    stored = Path(__file__).parent / f"format-{FORMAT_VERSION}" / name
    if not stored.exists():
        swath.train(config_of(name, STOPPED_AT), stored, hooks=[SimpleNamespace(after_update=pause)])
        for unneeded in (stored / ".lock", *stored.glob("best_*")):
            unneeded.unlink(missing_ok=True)
    if not (stored / EXPECTED).exists():
        write_expected(stored)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        store(each)
