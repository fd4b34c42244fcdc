"""Shuffled minibatches of one shape, so that a compiler sees few shapes however the batch varies."""

import numpy as np

from swath import nested
from swath.nested import Array, Nested


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def padded(value: Nested, length: int) -> Nested:
    """Each leaf with zeros appended to its first axis, up to `length`."""

    def pad(leaf: Array) -> Array:
        if len(leaf) == length:
            return leaf
        longer = np.zeros((length, *leaf.shape[1:]), leaf.dtype)
        longer[: len(leaf)] = leaf
        return longer

    return nested.map_leaves(pad, value)


def deal(items: int, size: int, epochs: int, rng: np.random.Generator, shares: int = 1) -> tuple[Array, Array]:
    """Indices `(minibatches, width)` in which every item comes once an epoch, and which of them are real.

    Items are spread evenly, so no minibatch is a small, noisy remainder. A few over a whole number of
    minibatches widen them a little rather than add one. `width` is a multiple of `shares`.
    """
    size = min(size, next_power_of_two(items))
    count, width = max(items // size, 1), size
    if items > count * size:
        wider = size + size // 16
        count, width = (count, wider) if items <= count * wider else (count + 1, size)
    width += -width % shares
    places = np.arange(count * width).reshape(width, count).T
    real = places < items
    orders = rng.permuted(np.tile(np.arange(items), (epochs, 1)), axis=1)
    return orders.take(places * real, axis=1).reshape(-1, width), np.tile(real, (epochs, 1))


def cycle(items: int, count: int, width: int, rng: np.random.Generator) -> Array:
    """Indices `(count, width)` with no padding: shuffled passes over the items, as many as it takes."""
    passes = -(-count * width // items)
    order = rng.permuted(np.tile(np.arange(items), (passes, 1)), axis=1)
    return order.ravel()[: count * width].reshape(count, width)
