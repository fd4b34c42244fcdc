"""`EpisodeBatch`: the one layout for experience."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import gymnasium
import numpy as np

from swath import nested
from swath.episodes import infos as info_columns
from swath.episodes import rows
from swath.episodes.episode import Episode
from swath.episodes.infos import Infos
from swath.episodes.rows import OBSERVATION_SIDE, RESERVED, Chunks
from swath.episodes.spaces import MASK_KEY, flat_mask
from swath.episodes.windows import Windows
from swath.errors import InputError, suggest
from swath.nested import Array, Nested


def require_free_names(names: Iterable[str], reserved: frozenset[str]) -> None:
    for name in reserved.intersection(names):
        raise InputError(f"an extra model output cannot be named {name}, which is a column of every batch")


@dataclass(frozen=True)
class EpisodeSummary:
    """A summary of one finished episode, over all its chunks."""

    id_: str
    env: int
    """The index, over all workers, of the env that played the episode."""
    return_: float
    """The undiscounted sum of the episode's rewards."""
    length: int
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    """The last step's info."""
    parameters: dict[str, Any]
    """The episode's environment parameters, by name."""
    lessons: tuple[int, ...]
    """The lesson that each curriculum was in when the episode began."""
    agent_id: Any = None
    """In a multi-agent env, the agent whose episode this was."""
    policy: str | None = None
    """In a multi-agent env, the name of the policy that played the episode."""


@dataclass(frozen=True, eq=False)
class EpisodeBatch:
    """A batch of experience: chunks of episodes, stored in flat NumPy columns. Each chunk has a row for each lookback
    step, a row for each step, and an end row for its last observation."""

    columns: dict[str, Nested]
    """The data by name, with one entry per row: `observations`, `actions`, `rewards`, `versions` and extra model
    outputs."""
    chunks: Chunks
    """The table of chunks, which says where each lies in the rows and how it ended."""
    infos: Infos = field(default_factory=dict)
    observation_space: gymnasium.Space[Any] | None = None
    action_space: gymnasium.Space[Any] | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """What a worker that sent the steps elsewhere has to tell the learner of them."""

    def __repr__(self) -> str:
        return f"EpisodeBatch({self.num_steps} steps in {len(self.chunks)} chunks, columns={list(self.columns)})"

    @property
    def num_steps(self) -> int:
        """The number of steps, without lookback and end rows."""
        return self.chunks.num_steps

    @property
    def num_rows(self) -> int:
        """The length of each column, which includes lookback and end rows."""
        return len(self.columns["rewards"])

    @cached_property
    def table(self) -> dict[str, Nested]:
        """The columns together with `t`, `terminated` and `truncated`, as windows and models read them."""
        return self.columns | self.chunks.boundaries()

    def with_columns(self, **columns: Nested) -> "EpisodeBatch":
        """Return a batch with these columns added or replaced. The other columns are shared, not copied."""
        for name, leaf in nested.named_leaves(columns):
            if np.shape(leaf)[:1] != (self.num_rows,):
                raise InputError(f"column {name} has shape {np.shape(leaf)}; the batch has {self.num_rows} rows")
        return replace(self, columns=self.columns | columns)

    # Views

    def steps(self) -> Windows:
        """Return every step once, in order. Fields have the shape `(num_steps, ...)`."""
        return Windows(self.table, self.chunks.step_rows, np.ones(self.num_steps, bool))

    def windows(self, size: int, stride: int = 1, pad: bool = False) -> Windows:
        """Return windows of `size` consecutive steps of one episode. Fields have the shape `(N_windows, size, ...)`.

        A window starts where the episode's time step is a multiple of `stride`, belongs to the batch that holds its
        last step, and may reach into the lookback. So with a lookback of `size - 1`, the windows do not depend on where
        episodes were cut. `pad` adds the windows that run past an episode's end.
        """
        return Windows(self.table, *rows.windows(self.chunks, size, stride, pad))

    def padded(self, length: int | None = None) -> Windows:
        """Return one window per episode, with all its steps in this batch, padded to `length` or else to the
        longest."""
        return Windows(self.table, *rows.padded(self.chunks, length))

    def minibatches(
        self,
        size: int,
        by: Literal["steps", "windows", "episodes"] = "steps",
        *,
        window: int | None = None,
        stride: int = 1,
        pad: bool = False,
        seed: int | np.random.Generator | None = None,
    ) -> Iterator[Windows]:
        """Make one shuffled pass, in minibatches of `size` steps, windows or episodes. The last may be smaller."""
        if by not in (kinds := ("steps", "windows", "episodes")):
            raise InputError(f"cannot make minibatches by {by}; {suggest(by, kinds)}")
        if size < 1:
            raise InputError(f"a minibatch's size must be at least 1, not {size}")
        if (by == "windows") != (window is not None):
            raise InputError("window= gives the window size for by='windows', and only for that")
        if window is not None:
            whole = self.windows(window, stride, pad)
        else:
            whole = self.steps() if by == "steps" else self.padded()
        order = np.random.default_rng(seed).permutation(len(whole))
        groups = (order[start : start + size] for start in range(0, len(order), size))
        return (Windows(whole.columns, whole.rows[group], whole.mask[group]) for group in groups)

    # Splitting and joining

    def select(self, index: Any) -> "EpisodeBatch":
        """Return a copy of the chunks at `index`, which is a slice, integers or a mask."""
        index = np.atleast_1d(np.arange(len(self.chunks))[index])
        return self._rearranged(self.chunks.take(index), self.chunks.rows_of(index))

    def without_empty_chunks(self) -> "EpisodeBatch":
        return self if np.count_nonzero(self.chunks.length) == len(self.chunks) else self.select(self.chunks.length > 0)

    def joined(self) -> "EpisodeBatch":
        """Return a copy in which consecutive chunks of the same episode are merged."""
        return self._rearranged(*rows.joined(self.chunks))

    def split(self) -> list["EpisodeBatch"]:
        """Split the batch into one batch per episode."""
        whole = self.joined()
        return [whole.select(index) for index in range(len(whole.chunks))]

    def _rearranged(self, chunks: Chunks, source: Array) -> "EpisodeBatch":
        infos = info_columns.take(self.infos, source, self.num_rows)
        return replace(self, columns=nested.take(self.columns, source), chunks=chunks, infos=infos)

    @staticmethod
    def concatenate(batches: Sequence["EpisodeBatch"]) -> "EpisodeBatch":
        """Join the chunks of `batches`, in order. An extra model output that a batch lacks is filled with NaN or
        zero."""
        if not batches:
            raise InputError("cannot concatenate an empty list of batches")
        if len(batches) == 1:
            return batches[0]
        _require_same_fields([batch.columns for batch in batches])
        sizes = [batch.num_rows for batch in batches]
        offsets = np.cumsum([0, *sizes[:-1]]).tolist()
        return replace(
            batches[0],
            columns=rows.join_tables([batch.columns for batch in batches], sizes),
            chunks=Chunks.concatenate([batch.chunks for batch in batches]),
            infos=info_columns.concatenate(zip(offsets, [batch.infos for batch in batches], strict=True)),
        )

    # To and from episodes

    def finished(self) -> list[EpisodeSummary]:
        """Return summaries of the episodes that ended in this batch."""
        index = np.flatnonzero(self.chunks.done)
        ended = self.chunks.take(index)
        infos = info_columns.take(self.infos, self.chunks.end_rows[index], self.num_rows)
        columns = zip(
            map(str, ended.episode_id.tolist()),
            ended.env.tolist(),
            self.returns()[index].tolist(),
            (ended.t_started + ended.length).tolist(),
            ended.terminated.tolist(),
            ended.truncated.tolist(),
            info_columns.to_dicts(infos, len(index)),
            _parameters(ended),
            [()] * len(index) if ended.lessons is None else map(tuple, ended.lessons.tolist()),
            [None] * len(index) if ended.agent_id is None else ended.agent_id,
            strict=True,
        )
        return [EpisodeSummary(*values) for values in columns]

    def returns(self) -> Array:
        """For each chunk, what its episode had earned by the chunk's end."""
        return self.chunks.earlier_return + self.chunks.sums(self.columns["rewards"])

    def episodes(self) -> list[Episode]:
        """Return one `Episode` per chunk, each with its own copy of the data."""
        chunks, infos = self.chunks, info_columns.to_dicts(self.infos, self.num_rows)
        for info, mask in zip(infos, self.columns.get("action_masks", ()), strict=False):
            info.setdefault(MASK_KEY, mask.astype(np.int8))
        episodes = []
        for index, parameters in enumerate(_parameters(chunks)):
            start, end = chunks.first_rows[index] - chunks.lookback[index], chunks.end_rows[index]
            part = {
                name: nested.take(column, np.arange(start, end + (name in OBSERVATION_SIDE)))
                for name, column in self.columns.items()
                if name not in ("action_masks", "env_t")  # the infos hold the masks
            }
            episodes.append(
                Episode.from_arrays(
                    id_=str(chunks.episode_id[index]),
                    agent_id=None if chunks.agent_id is None else chunks.agent_id[index],
                    observations=part.pop("observations"),
                    actions=part.pop("actions"),
                    rewards=part.pop("rewards"),
                    frames=part.pop("frames", None),
                    extra_model_outputs=part,
                    infos=infos[start : end + 1],
                    terminated=bool(chunks.terminated[index]),
                    truncated=bool(chunks.truncated[index]),
                    t_started=int(chunks.t_started[index]),
                    len_lookback_buffer=int(chunks.lookback[index]),
                    observation_space=self.observation_space,
                    action_space=self.action_space,
                    parameters=parameters,
                )
            )
        return episodes

    @staticmethod
    def from_episodes(episodes: Sequence[Episode]) -> "EpisodeBatch":
        """Make a batch with one chunk per episode. Episodes with neither steps nor lookback are left out."""
        parts = [_pack(episode) for episode in episodes if len(episode) + episode.lookback]
        if not parts:
            raise InputError("from_episodes needs at least one episode with a step")
        return EpisodeBatch.concatenate(parts)


def _pack(episode: Episode) -> EpisodeBatch:
    episode.validate()
    data = episode.to_arrays()
    require_free_names(data["extra_model_outputs"], RESERVED - {"versions"})
    acted = {"actions": data["actions"], "rewards": np.asarray(data["rewards"], np.float64)}
    columns = nested.map_leaves(
        lambda leaf: np.concatenate([leaf, np.zeros_like(leaf[:1])]), acted | data["extra_model_outputs"]
    )
    seen = {name: nested.map_leaves(np.array, data[name]) for name in ("observations", "frames")}
    columns = {name: column for name, column in (seen | columns).items() if column is not None}
    if data["infos"] and all(MASK_KEY in info for info in data["infos"][:-1]):
        masks = [flat_mask(info.get(MASK_KEY, data["infos"][0][MASK_KEY])) for info in data["infos"]]
        columns["action_masks"] = np.array(masks)
    chunks = Chunks(
        episode_id=np.array([episode.id_]),
        env=np.array([0]),
        t_started=np.array([episode.t_started]),
        lookback=np.array([episode.lookback]),
        length=np.array([len(episode)]),
        terminated=np.array([episode.is_terminated]),
        truncated=np.array([episode.is_truncated]),
        earlier_return=np.array([np.nan if episode.t_started else 0.0]),
        agent_id=None if episode.agent_id is None else np.fromiter([episode.agent_id], object),
        parameters={name: info_columns.as_column([value]) for name, value in episode.parameters.items()},
    )
    infos = info_columns.from_dicts(range(len(data["infos"] or [])), data["infos"] or [])
    return EpisodeBatch(columns, chunks, infos, episode.observation_space, episode.action_space)


def _parameters(chunks: Chunks) -> list[dict[str, Any]]:
    each: list[dict[str, Any]] = [{} for _ in range(len(chunks))]
    for name, column in chunks.parameters.items():
        for parameters, value in zip(each, column.tolist(), strict=True):
            if value is not None and value == value:  # None or NaN: this episode had no such parameter
                parameters[name] = value
    return each


def _require_same_fields(tables: list[dict[str, Nested]]) -> None:
    first: dict[str, dict[str, tuple[int, ...]]] = {}
    for table in tables:
        for name, column in table.items():
            shapes = {path: leaf.shape[1:] for path, leaf in nested.named_leaves(column, name)}
            if first.setdefault(name, shapes) != shapes:
                raise InputError(f"cannot join chunks whose {name} differ in shape: {first[name]} and {shapes}")
