"""`Advice`: what a saved policy would have done at each step of another's episodes."""

import os
import zlib
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.actions import ClipActions
from swath.envs.group import Spaces
from swath.episodes import rows, spaces
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError
from swath.nested import Array, Nested
from swath.networks.noise import Noise
from swath.networks.settings import PARAMETERS_KEY
from swath.policies.protocol import View
from swath.policies.saving import load_policy

BLOCK = 1024


class Advice:
    """Labels batches with the greedy actions of the teacher policy saved at `path`, for distillation. It keeps the
    teacher's own history and recurrent state for the episodes that it is shown."""

    def __init__(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        policy = load_policy(path, name, allow_imports=True)
        self._policy, self._path = policy.greedy() if hasattr(policy, "greedy") else policy, path
        model = getattr(policy, "model", None)
        self.spaces: Spaces = policy.spaces if model is None else model.spaces
        """The teacher's observation and action spaces."""
        self.lookback: int = getattr(policy, "lookback", 0)
        """The number of lookback steps that the teacher needs before each chunk."""
        is_shown = model is not None and model.settings.is_shown_parameters
        self.parameters = list(getattr(self.spaces.observation.get(PARAMETERS_KEY), "spaces", ())) if is_shown else []
        """The names of the environment parameters that are part of the teacher's observations."""
        weights = policy.get_weights()
        self.checksum = zlib.crc32(b"".join(np.asarray(weights[name]).tobytes() for name in sorted(weights)))
        """A checksum of the teacher's weights."""
        changes_actions = any(type(each) is not ClipActions for each in getattr(model, "action_connectors", ()))
        if changes_actions and model and model.pipeline.reads_actions:
            raise InputError(f"{path} reads its past actions in units of its own, so it cannot follow another's")
        self._memories: dict[tuple[Any, ...], Array] = {}
        """Of the running episodes."""

    def require_spaces(self, student: Any) -> None:
        """Raise `InputError` if the student model's spaces differ from the teacher's, or its actions are not the
        env's."""
        try:
            own = self.spaces.observation, self.spaces.action
            spaces.require_same(own, student.spaces.observation, student.spaces.action)
        except InputError as error:
            cure = "give the student the env that the teacher had"
            raise InputError(f"the teacher {self._path} is for other spaces; {cure}. In detail, {error}") from None
        if any(type(each) is not ClipActions for each in student.action_connectors):
            raise InputError("a student learns the actions that the env takes; leave out its connectors to the env")

    def __call__(self, batch: EpisodeBatch) -> Nested:
        """A column of the actions that the env would get. Batches must come in the order that they were played."""
        chunks, fields = batch.chunks, spaces.fields(self.spaces.action, "action")
        advice, size = spaces.zeros(fields, batch.num_rows), getattr(self._policy, "state_size", 0)
        if not size:
            for start in range(0, batch.num_steps, BLOCK):
                self._advise(advice, batch, chunks.step_rows[start : start + BLOCK], None)
            return advice
        agents = [None] * len(chunks) if chunks.agent_id is None else chunks.agent_id
        keys = list(zip(chunks.env.tolist(), chunks.episode_id.tolist(), agents, strict=True))
        states = np.array([self._memories.pop(key, np.zeros(size, np.float32)) for key in keys])
        for step in range(chunks.length.max()):
            own = np.flatnonzero(chunks.length > step)
            states[own] = self._advise(advice, batch, chunks.first_rows[own] + step, states[own])
        latest = {env: id_ for env, id_, _ in sorted(keys, key=lambda key: key[1])}
        self._memories = {key: x for key, x in self._memories.items() if latest.get(key[0], key[1]) == key[1]}
        self._memories |= {key: x for key, x, done in zip(keys, states, chunks.done, strict=True) if not done}
        return advice

    def get_state(self) -> Any:
        return self._memories

    def set_state(self, state: Any) -> None:
        self._memories = state

    def _advise(self, advice: Nested, batch: EpisodeBatch, at: Array, state: Array | None) -> Array:
        columns, space = batch.table, self.spaces.action
        masks = spaces.action_masks(columns) if self.spaces.masked else None
        recent = rows.recent(columns, at, self.lookback) if self.lookback else None
        seen, noise = nested.take(columns["observations"], at), Noise(0, [()], len(at))
        actions, extras = self._policy.act(
            View(seen, None if masks is None else masks[at], recent, state, noise, space)
        )
        actions = self._policy.to_env(actions) if getattr(self._policy, "to_env", None) else actions
        nested.put(advice, at, actions)
        return extras.get(rows.STATE)
