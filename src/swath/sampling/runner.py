"""`PolicyRunner`: one policy at work inside a worker."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from swath import nested
from swath.envs.group import Event
from swath.episodes import spaces
from swath.episodes.batch import EpisodeBatch, require_free_names
from swath.episodes.fragments import FragmentBuffer, Records
from swath.episodes.rows import RESERVED
from swath.errors import InputError
from swath.nested import Array, Nested
from swath.networks.noise import Noise
from swath.policies.history import AgentHistory
from swath.policies.protocol import View
from swath.sampling.link import Link, State

_ALL = slice(None)


class PolicyRunner:
    """Acts for `count` slots and records what they see and do."""

    def __init__(self, policy: Any, link: Link, count: int, lookback: int, noise: Noise) -> None:
        self.link, checker = link, link.checker
        self.linked: State = {}
        """The link's state. While it is empty, the link does nothing."""
        self._spaces = checker.observation_space, checker.action_space
        self._action_fields = spaces.fields(checker.action_space, "action")
        self._usual = (count, *(checker.action_space.shape or ())), checker.action_space.dtype
        self.count, self.noise = count, noise
        self.use(policy)
        self.history = AgentHistory(policy, *self._spaces, count)
        self.buffer = FragmentBuffer(lookback + getattr(policy, "row_lookback", getattr(policy, "lookback", 0)))

    def use(self, policy: Any) -> None:
        if hasattr(policy, "check_spaces"):
            policy.check_spaces(*self._spaces)
        self.policy, self._to_env = policy, getattr(policy, "to_env", None)

    def can_continue_with(self, policy: Any) -> bool:
        """Whether `policy` can take over running episodes, given the history and memory kept for this one."""

        def needs(each: Any) -> tuple[Any, ...]:
            kept = [getattr(each, name, 0) for name in ("lookback", "row_lookback", "state_size")]
            return (*kept, *((type(each), getattr(each, "is_greedy", None)) if self.buffer.lookback else ()))

        return needs(policy) == needs(self.policy)

    def act(self, slots: Array, before_acting: Sequence[Callable[[View], None]] = ()) -> Nested:
        """Choose and record actions for these slots, in rising order, and return them as envs take them."""
        index = _ALL if (count := len(slots)) == self.count else slots
        view = self.history.view(index, self.noise)
        for hook in before_acting:
            hook(view)
        result = self.policy.act(view)
        if type(result) is not tuple or len(result) != 2 or type(result[1]) is not dict:
            raise InputError("a policy's act must return a pair: the actions, and a dict of extra outputs")
        actions, extras = result
        if type(actions) is np.ndarray and (actions.shape, actions.dtype) == self._usual and index is _ALL:
            actions = actions.copy()
        else:
            actions = nested.map_leaves(partial(_own, count), self._action_fields, actions)
        columns = {"actions": actions}
        for name, extra in extras.items():  # copies, because a policy may reuse its buffers
            fits = type(extra) is np.ndarray and extra.ndim and len(extra) == count and name not in RESERVED
            columns[name] = extra.copy() if fits else _own_extra(name, extra, count)
        self.history.act(index, actions, extras)
        self.buffer.act(slots, columns)
        actions = actions if self._to_env is None else self._to_env(actions)
        return self._through(self.link.sent, index, actions, view) if self.linked else actions

    def make_room(self, values: dict[str, Array]) -> None:
        """For episodes with any of these values of the link's parameters."""
        self.linked = self.link.fitted(self.linked, values, self.noise, self.count)
        self.link.prepare(self.linked)

    def begin(self, event: Event, records: Records, values: dict[str, Array], **whose: Array) -> None:
        """`values` are the episodes' own of the link's parameters."""
        if values:
            self.make_room(values)
            self._see_through(event, self.link.begun, values)
        self.history.begin(event.slots, event.columns["observations"], event.action_masks)
        self.buffer.begin(event.slots, event.columns, event.infos, records, **whose)

    def advance(self, event: Event) -> None:
        index = _ALL if len(event.slots) == self.count else event.slots
        if self.linked:
            self._see_through(event, self.link.advanced)
        self.history.advance(index, event.columns["observations"], event.action_masks, event.rewards)
        self.buffer.see(event.slots, event.columns, event.rewards, event.infos)
        if event.ended is not None:
            self.buffer.end(event.ended, event.terminated, event.truncated)

    def record_fragment(
        self,
        begun: Event,
        moments: Array,
        records: Records,
        whose: dict[str, Array],
        stepped: Event,
        actions: Nested,
        extras: dict[str, Nested],
    ) -> None:
        """Many steps of all slots at once, in the order of time. Episodes were `begun` before the steps `moments`."""
        buffer, count = self.buffer, len(stepped.slots)
        if len(begun.slots):
            buffer.begin(begun.slots, begun.columns, begun.infos, records, **whose)
        actions = nested.map_leaves(lambda space, x: x.astype(space.dtype, copy=False), self._action_fields, actions)
        buffer.act(stepped.slots, {"actions": actions} | extras)
        buffer.see(stepped.slots, stepped.columns, stepped.rewards, stepped.infos)
        if stepped.ended is not None:
            buffer.end(stepped.ended, stepped.terminated, stepped.truncated)
        buffer.date(np.concatenate([moments, np.arange(count // self.count).repeat(self.count)]))

    def pack(self, version: int) -> EpisodeBatch | None:
        """The steps completed since the last call. New actions are labelled with `version`."""
        if (packed := self.buffer.pack(partial(self._finish, version))) is None:
            return None
        columns, chunks, infos = packed
        if "actions" not in columns:  # agents have arrived, and none has acted yet
            columns["actions"] = spaces.zeros(self._action_fields, len(columns["rewards"]))
        return EpisodeBatch(columns, chunks, infos, *self._spaces).without_empty_chunks()

    def grow(self, count: int, noise: Noise) -> None:
        self.count, self.noise, self._usual = count, noise, ((count, *self._usual[0][1:]), self._usual[1])
        self.history.grow(count)
        self.linked = nested.map_leaves(lambda x: np.resize(x, (count, *x.shape[1:])), self.linked)

    def get_state(self) -> dict[str, Any]:
        return {key: part.get_state() for key, part in self._saved_parts().items()} | {"link": self.linked}

    def set_state(self, state: dict[str, Any]) -> None:
        for key, part in self._saved_parts().items():
            part.set_state(state[key])
        self.linked = nested.map_leaves(np.array, state.get("link", {}))
        self.link.prepare(self.linked)

    def _through(self, passage: Callable[..., tuple[State, Nested]], slots: Any, *arguments: Any) -> Nested:
        state, result = passage(before := nested.take(self.linked, slots), *arguments)
        for key in (key for key in state if state[key] is not before[key]):
            nested.put(self.linked[key], slots, state[key])
        return result

    def _see_through(self, event: Event, passage: Callable[..., tuple[State, Nested]], *arguments: Any) -> None:
        seen = self._through(passage, event.slots, event.columns["observations"], *arguments)
        event.columns = event.columns | {"observations": seen}

    def _saved_parts(self) -> dict[str, Any]:
        """By their keys in a checkpoint."""
        return {"noise": self.noise, "trail": self.history, "tape": self.buffer}

    def _finish(self, version: int, columns: dict[str, Nested]) -> dict[str, Nested]:
        if hasattr(self.policy, "finish"):
            columns = self.policy.finish(columns)
        count = len(nested.leaves(columns["actions"])[0])
        return columns | {"versions": np.array([version], np.int32).repeat(count)}


def _own(count: int, space: Any, actions: Array) -> Array:
    """A copy of one field of a policy's actions, in its space's dtype."""
    actions = np.asarray(actions)
    if actions.shape != (count, *space.shape) or (actions.dtype.kind == "f" and space.dtype.kind != "f"):
        raise InputError(
            f"for {count} envs with {space} the policy must give {space.dtype} actions of shape "
            f"{(count, *space.shape)}, not {actions.dtype} of shape {actions.shape}"
        )
    return actions.astype(space.dtype)


def _own_extra(name: str, extra: Nested, count: int) -> Nested:
    require_free_names([name], RESERVED)
    extra = nested.map_leaves(np.array, extra)
    for path, leaf in nested.named_leaves(extra, name):
        if leaf.shape[:1] != (count,):
            raise InputError(f"the policy's extra output {path} has shape {leaf.shape}; it needs {count} rows")
    return extra
