"""`Inputs`: the way from stored rows through connectors and an encoder to features."""

from collections.abc import Callable

import numpy as np

from swath import nested
from swath.connectors.observations import to_float
from swath.connectors.pipeline import Pipeline
from swath.episodes.windows import Windows
from swath.frameworks import framework_of, namespace
from swath.nested import Array, Nested, Weights
from swath.networks.encoders import FieldEncoder
from swath.networks.modules import Module
from swath.networks.parts import Encoder, Mounted


class Inputs:
    def __init__(self, pipeline: Pipeline, encoder: Encoder, prefix: str) -> None:
        self.pipeline, self.encoder, self._prefix = pipeline, Mounted(encoder, "encoder", prefix, "inputs"), prefix
        self.module = encoder if isinstance(encoder, Module) else None
        self.size, self.convolves = self.encoder.size, bool(getattr(encoder, "convolves", False))
        example = pipeline.example
        is_vector = isinstance(example, np.ndarray) and example.ndim == 2 and example.dtype == np.float32
        self._is_built_in = type(encoder) is FieldEncoder
        self._skips_encoder = is_vector and self._is_built_in
        self.changes_nothing = self._skips_encoder and pipeline.changes_nothing

    def start(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        trained, statistics = self.encoder.start(rng)
        return trained, statistics | self.pipeline.initial_statistics

    def __call__(self, weights: Weights, raw: Nested) -> Array:
        """The features of what `pipeline.present` or `pipeline.gather` gives."""
        inputs = self.pipeline(weights, raw)
        return inputs if self._skips_encoder else self.encoder(weights, inputs if self._is_built_in else floats(inputs))

    def connected(self, weights: Weights, windows: Windows) -> Nested:
        """What the connectors give at each step."""
        return _per_row(windows.rows, lambda at: self.pipeline(weights, self.pipeline.gather(windows.columns, at)))

    def at(self, weights: Weights, columns: dict[str, Nested], rows: Array) -> Array:
        """The features at rows of any shape."""
        if self.changes_nothing:
            return framework_of(rows).take(columns["observations"], rows)
        return _per_row(rows, lambda at: self(weights, self.pipeline.gather(columns, at)))

    def updated_statistics(self, weights: Weights, columns: dict[str, Nested], rows: Array) -> Weights:
        """The statistics after also counting these rows of prepared NumPy columns."""
        updated = self.pipeline.updated_statistics(weights, columns, rows)
        if self.module is None:
            return updated
        sample = rows[:: -(-len(rows) // 1024) or 1]
        inputs = floats(self.pipeline(weights | updated, self.pipeline.gather(columns, sample)))
        own = self.encoder(weights, inputs, method=self.module.updated_statistics)
        return updated | {self._prefix + name: x for name, x in own.items()}


def floats(inputs: Nested) -> Nested:
    return nested.map_leaves(to_float, inputs)


def _per_row(at: Array, function: Callable[[Array], Nested]) -> Nested:
    """Apply a function of `(B,)` rows to rows of any shape."""
    if at.ndim == 1:
        return function(at)
    xp = namespace(at)
    return nested.map_leaves(lambda x: xp.reshape(x, (*at.shape, *x.shape[1:])), function(xp.reshape(at, (-1,))))
