"""The unit of observation noise: how much each number that an env shows varies under random play."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.moments import Moments
from swath.envs import global_generators
from swath.envs.calibration import true_bounds
from swath.nested import Array
from swath.policies.protocol import RandomPolicy
from swath.sampling.link import can_be_noisy

FRAGMENTS, LENGTH = 50, 20


def measure_spreads(factory: Any, policies: Sequence[str]) -> dict[str, dict[str, Array]]:
    """By policy and field. The seed is fixed and the env has its own parameters, so every run finds the same."""
    count = factory.envs_per_worker if factory.vector else 1
    plain = {"hooks": (), "sinks": {}, "shown_parameters": {}, "keep_infos": False, "keep_frames": False}
    probe = replace(factory, envs_per_worker=count, fragment_length=LENGTH, seed=0, parameters=None, **plain)
    probe.compiled, moments = False, dict[str, dict[str, Moments]]()
    shown = {}
    with (
        global_generators.Separate().in_use(),
        closing(probe(0, {name: RandomPolicy() for name in policies})) as worker,
    ):
        for _ in range(FRAGMENTS):
            for name, batch in worker.collect(1).items():
                own, fields = moments.setdefault(name, {}), nested.leaves(worker.envs.checkers[name].fields)
                seen = nested.named_leaves(batch.steps().next_observations, "observation")
                for (field, x), space in zip(seen, fields, strict=True):
                    if can_be_noisy(space):  # an image has one unit, or its still parts would get no noise
                        x = (x if x.dtype.kind == "f" else x.reshape(-1, 1)).astype(np.float64)
                        own[field] = own.get(field, Moments.empty(x.shape[1:])).including(x)
                        shown[name, field] = space
    return {name: {field: _unit(x, shown[name, field]) for field, x in own.items()} for name, own in moments.items()}


def _unit(seen: Moments, space: Any) -> Array:
    """A number that stood still counts as spread evenly over its bounds. Without any, the unit is its size, or 1."""
    low, high = true_bounds(space)
    size = np.where(seen.mean == 0, 1, abs(seen.mean))
    assumed = np.where(np.isfinite(high - low), (high - low) / 12**0.5, size)
    return np.where(seen.varies, seen.std, assumed).astype(seen.std.dtype)
