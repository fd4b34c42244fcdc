"""`FragmentBuffer`: what happens in many episodes at once, logged by time and packed by episode."""

from collections.abc import Callable
from typing import Any

import numpy as np

from swath import nested
from swath.episodes import infos as info_columns
from swath.episodes.infos import Infos, as_column
from swath.episodes.rows import Chunks, ranges, unbroken
from swath.files.states import can_save
from swath.nested import Array, Nested

Columns = dict[str, Nested]
StepInfos = list[dict[Any, Any]] | Infos
Records = list[tuple[dict[str, Any], tuple[int, ...]]]
"""The environment parameters and lessons of each episode; empty if there are none."""


class FragmentBuffer:
    """Two logs, of what slots saw and of what they did. A slot plays one episode after another.

    Recording only appends, so its cost does not depend on how many slots there are. `pack` sorts both logs
    by slot, which puts them in the order of packed rows. It keeps the tail of each running episode, as the
    next chunk's lookback, and any action whose outcome has not been seen yet.
    """

    def __init__(self, lookback: int) -> None:
        self.lookback = lookback
        self.clear()

    def clear(self) -> None:
        """Forget everything, running episodes included."""
        self._seen: list[tuple[Array, Columns, Array]] = []
        self._acted: list[tuple[Array, Columns]] = []
        self._info_dicts: list[dict[Any, Any]] = []
        self._info_entries: list[int] = []
        self._info_columns: list[tuple[int, Infos]] = []
        self._openings: list[Columns] = []
        self._first_entries: list[int] = []
        self._records: Records = []
        self._endings: list[tuple[Array, Array, Array]] = []
        self._entries = 0
        self._by_time: Array | None = None
        self._kept: dict[str, Any] | None = None

    def begin(self, slots: Array, columns: Columns, infos: StepInfos, records: Records, **whose: Array) -> None:
        """First observations. `whose` has the fields of `Chunks` that identify the episodes."""
        self._openings.append(whose)
        self._first_entries += range(self._entries, self._entries + len(slots))
        self._records += records
        self.see(slots, columns, np.zeros(len(slots)), infos)

    def act(self, slots: Array, columns: Columns) -> None:
        self._acted.append((slots, columns))

    def see(self, slots: Array, columns: Columns, rewards: Array, infos: StepInfos) -> None:
        """The observations and rewards that followed these slots' last actions."""
        self._seen.append((slots, columns, rewards))
        if infos and isinstance(infos, list):
            self._info_dicts += infos
            self._info_entries += range(self._entries, self._entries + len(slots))
        elif infos:
            self._info_columns.append((self._entries, infos))  # type: ignore[arg-type]
        self._entries += len(slots)

    def end(self, positions: Array, terminated: Array, truncated: Array) -> None:
        """These of the latest observations are final."""
        self._endings.append((positions + (self._entries - len(self._seen[-1][0])), terminated, truncated))

    def date(self, moments: Array) -> None:
        """The latest observations were logged out of turn, and were seen at these moments."""
        earlier = self._entries - len(moments)
        self._by_time = np.concatenate([np.arange(earlier), earlier + _by_slot(moments)])

    def pack(self, finish: Callable[[Columns], Columns]) -> tuple[Columns, Chunks, Infos] | None:
        """Everything since the last call, or None if nothing was seen. `finish` completes new actions."""
        if not self._seen:
            return None
        if self._is_unbroken():
            return self._pack_unbroken(finish)
        slots, seen, arrived = nested.concatenate(self._seen)
        order = _by_slot(slots) if self._by_time is None else self._by_time[_by_slot(slots[self._by_time])]
        slots, row_of = slots[order], np.empty_like(order)
        row_of[order] = np.arange(len(order))
        chunks = self._chunks(row_of)

        columns = nested.gather(seen, order)
        columns["rewards"] = np.zeros(len(order))
        columns["rewards"][:-1] = arrived[order[1:]]
        columns["rewards"][chunks.end_rows] = 0.0
        acted, pending = self._actions(slots, chunks, finish)
        infos = self._infos(order)
        self._keep(slots, columns, acted, pending, chunks, infos)
        if pending is not None:
            nested.map_leaves(lambda leaf: leaf.__setitem__(chunks.end_rows, 0), acted)
        return columns | acted, chunks, infos

    def get_state(self) -> dict[str, Any] | None:
        """What the last `pack` kept, less any infos that a file cannot hold."""
        if self._kept is None:
            return None
        infos = {key: tuple(each) for key, each in self._kept["infos"].items() if can_save({key: each})}
        return self._kept | {"infos": infos, "chunks": self._kept["chunks"].table()}

    def set_state(self, state: dict[str, Any] | None) -> None:
        self.clear()
        if state is not None:
            infos = {key: info_columns.InfoColumn(*each) for key, each in state["infos"].items()}
            self._start_with(state | {"infos": infos, "chunks": Chunks(**state["chunks"])})

    def _is_unbroken(self) -> bool:
        """Whether every running episode took every step, and none began or ended or has lookback."""
        if self._openings or self._endings or self.lookback or self._kept is None or self._kept["acted"] is not None:
            return False
        slots = self._seen[-1][0]
        return (
            len(self._acted) == len(self._seen) - 1 > 0
            and len(slots) == len(self._kept["chunks"])
            and all(each[0] is slots for each in (*self._acted, *self._seen[1:]))
        )

    def _pack_unbroken(self, finish: Callable[[Columns], Columns]) -> tuple[Columns, Chunks, Infos]:
        """The logs are then rectangles, and need no sorting. Most short fragments are so, and take a third as long."""
        assert self._kept is not None
        _, seen, rewards = zip(*self._seen, strict=True)
        steps, before, latest = len(self._acted), self._kept["chunks"], self._seen[-1]
        order, rows, owners, step_rows = unbroken(len(before), steps)
        earned = np.concatenate(rewards[1:])
        acted = {"rewards": earned} | finish(nested.concatenate([each[1] for each in self._acted]))
        columns = nested.gather(nested.concatenate(seen), order) | nested.spread(acted, rows, len(order))
        # Copies, because whoever gets the batch may write to it.
        chunks = Chunks(**nested.map_leaves(np.ndarray.copy, before.table()) | {"length": before.length + steps})
        chunks.step_rows, infos = step_rows.copy(), self._infos(order)
        after = before.changed(
            t_started=before.t_started + steps, earlier_return=before.earlier_return + np.bincount(owners, earned)
        )
        last_infos = info_columns.take(infos, chunks.end_rows, len(order)) if infos else {}
        self.clear()
        self._start_with({"seen": latest, "acted": None, "infos": last_infos, "chunks": after})
        return columns, chunks, infos

    def _infos(self, order: Array) -> Infos:
        if not (self._info_dicts or self._info_columns):
            return {}
        dicts = info_columns.from_dicts(self._info_entries, self._info_dicts)
        return info_columns.take(info_columns.concatenate([*self._info_columns, (0, dicts)]), order, len(order))

    def _chunks(self, row_of: Array) -> Chunks:
        parts, entries = [], []
        if self._kept is not None:
            parts.append(kept := self._kept["chunks"])
            entries.append(kept.first_rows - kept.lookback)
        if self._openings:
            fields = nested.concatenate(self._openings)
            entries.append(np.array(self._first_entries))
            if self._records:
                values, lessons = zip(*self._records, strict=True)
                fields["parameters"] = {name: as_column([each[name] for each in values]) for name in values[0]}
                fields["lessons"] = np.array(lessons, np.int64)
            zero, no = np.zeros(len(entries[-1]), np.int64), np.zeros(len(entries[-1]), bool)
            blank: Columns = {"t_started": zero, "lookback": zero, "length": zero, "terminated": no, "truncated": no}
            parts.append(Chunks(**fields, **blank, earlier_return=np.zeros(len(zero))))
        starts = row_of[np.concatenate(entries)]
        chunks = parts[0] if len(parts) == 1 else Chunks.concatenate(parts)
        if len(starts) > 1 and (starts[1:] < starts[:-1]).any():
            order = starts.argsort()
            chunks, starts = chunks.take(order), starts[order]
        end_rows = np.concatenate([starts[1:], [len(row_of)]]) - 1
        flags = np.zeros((2, len(starts)), bool)
        if self._endings:
            ended, terminated, truncated = nested.concatenate(self._endings)
            flags[:, end_rows.searchsorted(row_of[ended])] = terminated, truncated
        return chunks.changed(length=end_rows - starts - chunks.lookback, terminated=flags[0], truncated=flags[1])

    def _actions(
        self, slots: Array, chunks: Chunks, finish: Callable[[Columns], Columns]
    ) -> tuple[Columns, Array | None]:
        """The action-side columns; and which chunks, if any, hold a pending action in their end row."""
        parts = [self._kept["acted"]] if self._kept is not None and self._kept["acted"] is not None else []
        if self._acted:
            acting, columns = nested.concatenate(self._acted)
            parts.append((acting, finish(columns)))
        if not parts:
            return {}, None
        acting, columns = parts[0] if len(parts) == 1 else nested.concatenate(parts)
        has_action, pending = np.ones(len(slots), bool), None
        has_action[chunks.end_rows] = False
        if len(acting) > len(slots) - len(chunks):
            count = slots[-1] + 1
            waits = np.bincount(acting, minlength=count) > np.bincount(slots[has_action], minlength=count)
            pending = has_action[chunks.end_rows] = waits[slots[chunks.end_rows]] & ~chunks.done
        rows = np.empty(len(acting), np.int64)
        rows[_by_slot(acting)] = has_action.nonzero()[0]
        return nested.spread(columns, rows, len(slots)), pending

    def _keep(
        self, slots: Array, seen: Columns, acted: Columns, pending: Array | None, chunks: Chunks, infos: Infos
    ) -> None:
        self.clear()
        running = (~chunks.done).nonzero()[0]
        if len(running) == 0:
            return
        earned = chunks.earlier_return + chunks.sums(seen["rewards"])
        end_rows, cut = (chunks.end_rows[running], chunks.take(running))
        lookback = np.minimum(cut.lookback + cut.length, self.lookback)
        rows = action_rows = ranges(end_rows - lookback, lookback + 1) if self.lookback else end_rows
        if pending is not None or self.lookback:
            action_rows = ranges(end_rows - lookback, lookback if pending is None else lookback + pending[running])
        keeps_actions = (pending is not None or self.lookback) and len(action_rows)
        columns = nested.gather({name: column for name, column in seen.items() if name != "rewards"}, rows)
        self._start_with(
            {
                "seen": (slots[rows], columns, seen["rewards"][rows - 1]),
                "acted": (slots[action_rows], nested.take(acted, action_rows)) if keeps_actions else None,
                "infos": info_columns.take(infos, rows, len(slots)),
                "chunks": cut.changed(
                    t_started=cut.t_started + cut.length,
                    lookback=lookback,
                    length=np.zeros_like(lookback),
                    earlier_return=earned[running],
                ),
            }
        )

    def _start_with(self, kept: dict[str, Any]) -> None:
        self._kept = kept
        self.see(*kept["seen"], kept["infos"])  # type: ignore[call-arg]


def _by_slot(slots: Array) -> Array:
    """NumPy sorts 16-bit keys by radix, in linear time."""
    return (slots.astype(np.uint16) if len(slots) > 256 and slots.max() < 2**16 else slots).argsort(kind="stable")
