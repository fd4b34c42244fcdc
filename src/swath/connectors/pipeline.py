"""`Pipeline`: raw rows to model inputs. One definition serves acting, learning, replay and export."""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from swath import nested
from swath.connectors.observations import as_numbers, join_frames, vectors
from swath.connectors.protocol import is_own, lookback_of, name_of, on_episodes
from swath.envs.calibration import Calibration, is_pixels
from swath.episodes import rows, spaces
from swath.episodes.episode import Episode
from swath.episodes.rows import Recent
from swath.errors import InputError, SwathError
from swath.frameworks import namespace
from swath.frameworks.maths import as_float, constant, masked
from swath.nested import Array, Nested, Weights

SMALL = 36
"""The side below which a grid of categories is flattened."""


class Pipeline:
    """Connectors from env to model, in order.

    A connector with statistics has `initial_statistics(example)` and `updated_statistics(statistics, x)`,
    and is called with them. They are entries of the weights, so they travel with the weights.

    `hidden` names keys of a Dict observation that these connectors do not see. `calibration` says how to read
    the fields.
    """

    def __init__(
        self,
        connectors: Sequence[Any],
        observation_space: gymnasium.Space[Any],
        action_space: gymnasium.Space[Any],
        hidden: Sequence[str] = (),
        name: str = "connectors",
        calibration: Calibration = Calibration(),  # noqa: B008
    ) -> None:
        for part in connectors[1:]:
            if on_episodes(part):
                raise InputError(f"the connector {name_of(part)} reads raw episodes, so it must come first")
        self.observation_space, self.action_space = observation_space, action_space
        self._on_episodes = connectors[0] if connectors and on_episodes(connectors[0]) else None
        self._stages = [(part, f"{name}/{i}/") for i, part in enumerate(connectors) if not on_episodes(part)]
        self._all_fields = self._fields = spaces.fields(observation_space, "observation")
        self._origins, self._codes = calibration.origins, calibration.codes
        boxes = {k: x for k, x in nested.named_leaves(self._fields, "observation") if isinstance(x, Box)}
        self._bytes = {key for key, box in boxes.items() if is_pixels(box, calibration.joins_frames)}
        self._floats = boxes.keys() - self._bytes
        self._action_fields = spaces.fields(action_space, "action")
        if isinstance(self._fields, dict):
            self._fields = {key: part for key, part in self._fields.items() if key not in hidden}
        if isinstance(self._fields, dict) and not self._fields:
            raise InputError(f"nothing is left of the observation for the model once {list(hidden)} is taken out")
        self._named = nested.map_named(lambda name, space: [name, space], self._fields, "observation")
        self.device_lookback = sum(lookback_of(part) for part, _ in self._stages)
        """How far back the connectors on batches look."""
        self._host_lookback = max(lookback_of(self._on_episodes), self.runs_on_host)
        self.lookback = self.device_lookback + self._host_lookback
        self.reads_actions = any(lookback_of(part) and getattr(part, "reads_actions", True) for part in connectors)
        self._has_own_parts = any(map(is_own, connectors))
        # A CNN on a small grid of categories learns far slower than dense layers do.
        self._flattens_codes = calibration.joins_frames and not self._has_own_parts
        if calibration.joins_frames and (self._has_own_parts or any(len(box.shape) == 4 for box in boxes.values())):
            after = max((index + 1 for index, (part, _) in enumerate(self._stages) if is_own(part)), default=0)
            self._stages.insert(after, (join_frames, ""))
        plain = isinstance(self._fields, Box) and self._fields.dtype == np.float32
        self.changes_nothing = plain and not self._stages and not connectors
        self.initial_statistics: Weights = {}
        self._statistics: dict[str, list[str]] = {}
        self.example = self._try_out()
        """The inputs for a batch of two, which give their structure and shapes."""

    @property
    def runs_on_host(self) -> bool:
        return self._on_episodes is not None

    def __call__(self, weights: Weights, raw: Recent | Nested, stop: int | None = None) -> Nested:
        """Inputs `(B, ...)` from observations or, with `device_lookback`, from a `Recent`.

        `stop` gives instead what the connector of that index is given for the present step.
        """
        if self.changes_nothing:
            return raw
        stages = self._stages if stop is None else self._stages[:stop]
        if not self.device_lookback:
            x = self._numbers(raw)
            for part, prefix in stages:
                x = self._apply(part, prefix, weights, x)
            return x

        # Connectors see every step that a later one looks back on, so time is folded into the batch axis.
        x, span = self._numbers(nested.map_leaves(_fold, raw.observations)), self.device_lookback + 1
        for part, prefix in stages:
            if lookback := lookback_of(part):
                x = self._windows(raw, x, span, lookback, getattr(part, "reads_actions", True))
                span -= lookback
            x = self._apply(part, prefix, weights, x)
        return x if span == 1 else nested.map_leaves(lambda leaf: _unfold(leaf, span)[:, -1, ...], x)

    def gather(self, columns: dict[str, Nested], at: Array) -> Recent | Nested:
        """What `__call__` takes, for `(B,)` rows of columns that have been through `prepare`."""
        if self._on_episodes is not None:
            columns = columns | {"observations": columns["inputs"]}
        elif self._origins:
            columns = columns | {"observations": _replaced(columns["observations"], columns["centred"])}
        if self.device_lookback:
            return rows.recent(columns, at, self.device_lookback)
        return nested.take(columns["observations"], at)

    def prepare(self, columns: dict[str, Nested], chunks: rows.Chunks) -> dict[str, Nested]:
        """The host's part of the work on whole columns."""
        prepared = columns | {"observations": self.narrowed(columns["observations"])}
        if self._origins:  # beside the observations, which a loss may read in the env's own units
            prepared["centred"] = self.centred_fields(columns["observations"])
        if self._on_episodes is not None:
            # A lookback row may lack its own past. No step reads it then, so it is treated as a start.
            reach = chunks.offsets
            recent = rows.recent(columns | {"t": reach}, np.arange(len(reach)), self._host_lookback)
            prepared["inputs"] = self._from_episodes(recent, columns["t"])
        return prepared

    def present(self, observations: Nested, recent: Recent | None) -> Recent | Nested:
        """What `__call__` takes when acting: the host's part of the work on the latest steps."""
        if self._on_episodes is None:
            raw = recent if self.device_lookback else observations
            raw = self.centred(raw) if self._origins else raw
            return nested.map_leaves(copy.copy, raw) if self._has_own_parts else raw  # they may work in place
        assert recent is not None
        own = self._host_lookback
        windows = _slide(recent, self.lookback + 1, own)
        inputs = self._from_episodes(windows, windows.t[:, -1])
        if not self.device_lookback:
            return inputs
        inputs = nested.map_leaves(lambda leaf: _unfold(leaf, self.device_lookback + 1), inputs)
        return Recent(inputs, *nested.take(tuple(recent[1:]), np.s_[:, own:]))

    def narrowed(self, observations: Nested) -> Nested:
        """Observations in dtypes that every framework holds; JAX would wrap a large int64."""
        return nested.map_named(lambda key, x: as_float(x) if key in self._floats else x, observations, "observation")

    def centred(self, raw: Recent | Nested) -> Recent | Nested:
        """Raw observations with the fields that lie far from zero moved there, before float32 can round them."""
        if isinstance(raw, Recent):
            return raw._replace(observations=self.centred(raw.observations))
        return _replaced(raw, self.centred_fields(raw))

    def centred_fields(self, observations: Nested) -> dict[str, Array]:
        found = {name: x for name, x in nested.named_leaves(observations, "observation") if name in self._origins}
        wide = {name: namespace(x).astype(x, namespace(x).float64) for name, x in found.items()}
        return {name: as_float(x - constant(self._origins[name], x)) for name, x in wide.items()}

    def updated_statistics(
        self, weights: Weights, columns: dict[str, Nested], at: Array, alone: bool = False
    ) -> Weights:
        """The statistics after also counting these rows of prepared columns; or, `alone`, those of the rows."""
        updated: Weights = {}
        start = self.initial_statistics if alone else weights
        for index, (part, prefix) in enumerate(self._stages):
            if prefix in self._statistics and len(at):
                seen = self(weights if alone else weights | updated, self.gather(columns, at), stop=index)
                own = part.updated_statistics({key: start[prefix + key] for key in self._statistics[prefix]}, seen)
                updated |= {prefix + key: value for key, value in own.items()}
        return updated

    def merged_statistics(self, weights: Weights, other: Weights) -> Weights:
        """The statistics after also counting what a worker has summarised with `alone`."""
        merged: Weights = {}
        for part, prefix in self._stages:
            if keys := self._statistics.get(prefix):
                if not hasattr(part, "merged_statistics"):
                    raise InputError(
                        f"the connector {name_of(part)} needs merged_statistics to work with replay shards"
                    )
                pair = [{key: each[prefix + key] for key in keys} for each in (weights, other)]
                merged |= {prefix + key: value for key, value in part.merged_statistics(*pair).items()}
        return merged

    def _numbers(self, observations: Nested) -> Nested:
        if self._on_episodes is not None:
            return observations
        if not isinstance(self._fields, dict | tuple):
            return self._field("observation", observations, self._fields)
        return nested.map_leaves(lambda named, x: self._field(named[0], x, named[1]), self._named, observations)

    def _field(self, name: str, x: Array, space: Any) -> Array:
        if name in self._codes:
            return as_float(vectors(x) if self._flattens_codes and max(space.shape) < SMALL else x)
        return x if name in self._bytes else as_numbers(x, space)

    def _apply(self, part: Any, prefix: str, weights: Weights, x: Any) -> Nested:
        try:
            if prefix not in self._statistics:
                return part(x)
            return part(x, {key: weights[prefix + key] for key in self._statistics[prefix]})
        except (TypeError, RuntimeError, AttributeError) as error:
            if isinstance(nested.leaves(x)[0], np.ndarray):
                raise
            raise InputError(
                f"the connector {name_of(part)} works in NumPy but not in the learner's framework; write it with "
                f"swath.namespace(x), or declare on_episodes=True: {str(error).partition(chr(10))[0]}"
            ) from error

    def _windows(self, raw: Recent, x: Nested, span: int, lookback: int, with_actions: bool) -> Recent:
        """What a connector with lookback is given, with zeros before the episode's start."""
        actions = rewards = None
        if with_actions:
            last = np.s_[:, 1 - span :, ...]
            actions = nested.map_leaves(as_numbers, nested.take(raw.actions, last), self._action_fields)
            rewards = as_float(raw.rewards[last])
        observations = nested.map_leaves(lambda leaf: _unfold(leaf, span), x)
        recent = _slide(Recent(observations, actions, rewards, raw.t[:, -span:]), span, lookback)
        mask = recent.mask
        observations = nested.map_leaves(lambda leaf: masked(leaf, mask), recent.observations)
        acted = nested.map_leaves(lambda leaf: masked(leaf, mask[:, :-1]), (recent.actions, recent.rewards))
        return Recent(observations, acted[0], acted[1], recent.t)

    def _from_episodes(self, recent: Recent, t: Array) -> Nested:
        assert self._on_episodes is not None
        space, inputs = self.observation_space, []
        if isinstance(space, gymnasium.spaces.Dict):  # the mask stays, since it is no secret
            space = gymnasium.spaces.Dict([x for x in space.items() if x[0] in (*self._fields, spaces.MASK_KEY)])
            recent = recent._replace(observations={key: recent.observations[key] for key in space})
        for index, known in enumerate(np.clip(recent.mask.sum(axis=1) - 1, 0, lookback_of(self._on_episodes)).tolist()):
            latest = index, slice(recent.rewards.shape[1] - known, None)
            observations, actions, rewards = nested.map_leaves(np.array, nested.take(tuple(recent[:3]), latest))
            episode = Episode.from_arrays(
                id_="",
                observations=observations,
                actions=actions,
                rewards=rewards,
                t_started=max(int(t[index]), 0),
                len_lookback_buffer=known,
                observation_space=space,
                action_space=self.action_space,
            )
            inputs.append(self._on_episodes(episode))
        return nested.map_leaves(lambda x: x if x.dtype in (bool, np.uint8) else as_float(x), nested.batch(inputs))

    def _try_out(self) -> Nested:
        """Run each connector on blank data, to find its statistics and to fail before training does."""

        def blank(leaf_spaces: Nested, steps: int) -> Nested:
            zeros = spaces.zeros(leaf_spaces, 2, steps)
            return nested.map_leaves(lambda x, space: x + getattr(space, "start", False), zeros, leaf_spaces)

        span = self.lookback + 1
        observations, actions = blank(self._all_fields, span), blank(self._action_fields, span - 1)
        recent = Recent(observations, actions, np.zeros((2, span - 1)), np.tile(np.arange(span), (2, 1)))
        part = self._on_episodes
        try:
            with np.errstate(all="ignore"):
                raw = self.present(nested.take(observations, np.s_[:, -1]), recent)
                x = self(self.initial_statistics, raw, stop=0)
                for index, (part, prefix) in enumerate(self._stages):
                    if hasattr(part, "initial_statistics"):
                        own = part.initial_statistics(x)
                        self._statistics[prefix] = list(own)
                        self.initial_statistics |= {prefix + key: value for key, value in own.items()}
                    x = self(self.initial_statistics, raw, stop=index + 1)
                    if {np.shape(leaf)[:1] for leaf in nested.leaves(x)} != {(2,)}:
                        raise ValueError("it must return arrays whose first axis is the batch")
        except SwathError:
            raise
        except Exception as error:
            raise InputError(f"the connector {name_of(part)} fails: {type(error).__name__}: {error}") from error
        return x


def _replaced(observations: Nested, fields: dict[str, Array]) -> Nested:
    return nested.map_named(fields.get, observations, "observation")


def _fold(x: Array) -> Array:
    return namespace(x).reshape(x, (-1, *x.shape[2:]))


def _unfold(x: Array, span: int) -> Array:
    return namespace(x).reshape(x, (-1, span, *x.shape[1:]))


def _slide(recent: Recent, span: int, lookback: int) -> Recent:
    """Each run of `lookback + 1` among `span` observations, folded into the batch axis."""
    count = span - lookback
    if count == 1:
        return recent

    def runs(x: Array) -> Array:
        size = x.shape[1] - count + 1
        stacked = namespace(x).stack([x[:, start : start + size, ...] for start in range(count)], axis=1)
        return _fold(stacked)

    sliding: Recent = nested.map_leaves(runs, recent)
    return sliding
