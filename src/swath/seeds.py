"""Random streams spawned from a run's seed."""

import zlib

import numpy as np


def seed_sequence(seed: int, purpose: str, *key: int) -> np.random.SeedSequence:
    """A stream independent of that of any other seed, purpose or key. `seed + index` would not be."""
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *key))


def generator(seed: int, purpose: str, *key: int) -> np.random.Generator:
    return np.random.default_rng(seed_sequence(seed, purpose, *key))


def integer(seed: int, purpose: str, *key: int, bits: int = 31) -> int:
    """One whole number from a stream. Many envs take no seed above 31 bits."""
    return int(seed_sequence(seed, purpose, *key).generate_state(1, np.uint64)[0]) >> (64 - bits)
