"""The most that each size in a config can be. They lie far above real use, to catch a slip before it fills memory."""

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from swath import nested
from swath.config.plain import as_dict
from swath.config.schema import Config
from swath.envs.group import Spaces
from swath.episodes import spaces
from swath.errors import InputError
from swath.sampling import factory

LIMITS: dict[str, int] = {
    **dict.fromkeys(("horizon", "stop.steps", "stop.episodes", "stop.patience"), 2**63 - 1),
    "learners": 1024,
    **{f"sampling.{key}": most for key, most in factory.LIMITS.items()},
    **dict.fromkeys(("sampling.episodes", "evaluation.episodes"), 1_000_000),
    "self_play.pool": 100_000,
    **dict.fromkeys(("network.hidden", "network.critic_hidden", "network.trunk"), 100_000),
    "network.memory_size": 8192,
    **dict.fromkeys(("algorithm.buffer_size", "algorithm.imagined_buffer_size"), 1_000_000_000),
    "algorithm.minibatch_size": 10_000_000,
    **{f"algorithm.{key}": 1_000_000 for key in ("batch_size", "planning_steps", "outcomes", "tiles", "n_step")},
    **{f"algorithm.{key}": 100_000 for key in ("model_batch_size", "imagined_per_step")},
    **{f"algorithm.{key}": 10_000 for key in ("epochs", "sequence_length", "burn_in", "tilings", "shards")},
    **{f"algorithm.{key}": 10_000 for key in ("updates_per_step", "model_updates_per_step", "rollout_length")},
    "algorithm.model_hidden": 4096,
    **dict.fromkeys(("algorithm.ensemble_size", "algorithm.model_window", "algorithm.rounds"), 1000),
    **dict.fromkeys(
        ("algorithm.plan_length", "algorithm.quantiles", "algorithm.candidates", "algorithm.policy_delay"), 10_000
    ),
}
_ENVS = ("sampling.workers", "sampling.envs_per_worker")
_BATCH = (*_ENVS, "sampling.fragment_length")
PRODUCTS = {
    _ENVS: 1_000_000,
    _BATCH: 100_000_000,
    (*_BATCH, "algorithm.epochs"): 1_000_000_000,
    ("algorithm.batch_size", "algorithm.n_step"): 10_000_000,
    ("algorithm.batch_size", "algorithm.sequence_length"): 100_000_000,
    ("algorithm.batch_size", "algorithm.burn_in"): 100_000_000,
    ("algorithm.rounds", "algorithm.candidates", "algorithm.plan_length"): 10_000_000,
    ("algorithm.ensemble_size", "algorithm.model_hidden"): 100_000,
    ("algorithm.ensemble_size", "algorithm.model_batch_size", "algorithm.model_window"): 1_000_000,
}
MAX_LAYERS = 1000
WORKER_BYTES = 20_000_000
"""The least that a worker's process takes."""


def excesses(config: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
    """The keys of each size that is over its limit, and what to say of it."""
    for own in (config.get("policies") or {"": {}}).values():
        sizes = _sizes(config) | _sizes(own or {})
        for keys, most in ({(key,): most for key, most in LIMITS.items()} | PRODUCTS).items():
            if sizes.keys() >= set(keys) and (size := math.prod(max(sizes[key]) for key in keys)) > most:
                yield tuple(keys[-1].split(".")), f"{' × '.join(keys)} is {round(size):,}, and the limit is {most:,}"
        for key, values in sizes.items():
            if len(values) > MAX_LAYERS:
                yield tuple(key.split(".")), f"{key} has {len(values):,} layers, and the limit is {MAX_LAYERS:,}"


def require_memory(config: Config, envs: Mapping[str, Spaces]) -> None:
    """Refuse what is within the limits, and yet cannot fit this machine."""
    rows = (spaces.zeros(spaces.fields(each.observation, "observation"), 1) for each in envs.values())
    row = 32 + max((sum(leaf.nbytes for leaf in nested.leaves(each)) for each in rows), default=0)
    needs: dict[tuple[str, ...], int] = {("algorithm.batch_size",): 2 * row}
    if not config.sampling.episodes:
        needs[_BATCH] = 2 * row
    if config.network.module is None:
        needs["algorithm.batch_size", "network.hidden"] = 8  # a layer's outputs and their gradient
    if config.sampling.backend == "process":
        needs["sampling.workers",] = WORKER_BYTES
    sizes, memory = _sizes(as_dict(config)), os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for keys, each in needs.items():
        if (size := math.prod(max(sizes.get(key, [0])) for key in keys)) * each > memory:
            raise InputError(
                f"{' × '.join(keys)} is {size:,.0f}, which needs over {size * each / 1e9:,.0f} GB, and the limit is "
                f"this machine's {memory / 1e9:,.0f} GB"
            )


def _sizes(sections: Mapping[str, Any]) -> dict[str, list[float]]:
    sizes = {}
    for key in LIMITS:
        section, _, name = key.rpartition(".")
        settings = sections.get(section) if section else sections
        value = settings.get(name) if isinstance(settings, Mapping) else None
        if isinstance(value, dict):
            value = [value.get(each) for each in ("start", "end", "then")]
        values = value if isinstance(value, list | tuple) else [value]
        if numbers := [x for x in values if isinstance(x, int | float)]:
            sizes[key] = numbers
    return sizes
