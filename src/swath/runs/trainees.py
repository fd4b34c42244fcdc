"""`Trainee`: one policy under training."""

from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from swath.connectors.protocol import is_own
from swath.envs.group import Spaces
from swath.episodes.batch import EpisodeBatch
from swath.errors import InputError, suggest
from swath.learning.algorithm import Algorithm, Trainer
from swath.policies.saving import describe_policy
from swath.settings import Schedule, scheduled

RECENT_EPISODES = 100


class Trainee:
    """Its trainer, its settings and its latest episodes."""

    def __init__(self, algorithm: Algorithm, trainer: Trainer, env: Spaces) -> None:
        # Now, since the lack of get_state would show only at the first checkpoint, and cost the whole run.
        if missing := [name for name in ("policy", "update", "get_state", "set_state") if not hasattr(trainer, name)]:
            raise InputError(f"the trainer that {type(algorithm).__name__}.start returns has no {' or '.join(missing)}")
        self.algorithm, self.trainer, self.calibration = algorithm, trainer, env.calibration
        self.action_space = getattr(trainer.policy, "action_space", env.action)
        """That of the actions which it stores."""
        extras = getattr(getattr(trainer, "learner", None), "extra_losses", ())
        self.schedules = algorithm.schedulable() | {extra.setting: extra.weight for extra in extras}
        self.recent: deque[tuple[float, int, tuple[int, ...]]] = deque()
        """Returns, lengths and lessons: the last hundred, or all of the latest batch if it had more."""
        self.longest = 0
        """Of all its episodes."""
        self._set_by_hooks: dict[str, Any] = {}
        self._published: Any = None

    @property
    def has_other_aims(self) -> bool:
        """Whether the user's own rewards or losses may lead it away from the env's return, as a constraint does."""
        learner = getattr(self.trainer, "learner", None)
        connectors = getattr(getattr(learner, "connectors", None), "connectors", ())
        return bool(getattr(learner, "extra_losses", ())) or any(map(is_own, connectors))

    def settings(self, steps: int, horizon: int | None) -> dict[str, float]:
        return {name: x.at(steps, horizon) if type(x) is Schedule else x for name, x in self.schedules.items()}  # type: ignore[misc]

    def set(self, name: str, value: Any) -> None:
        if name not in self.schedules:
            raise InputError(f"{name} is not a schedulable setting; {suggest(name, self.schedules)}")
        try:
            checked = scheduled(value)
        except ValueError:
            raise InputError(f"{name} must be a schedule or a finite number of 0 or more, not {value!r}") from None
        self.require_shares({name: checked})
        self.schedules[name] = checked
        self._set_by_hooks[name] = checked.model_dump() if isinstance(checked, Schedule) else checked

    def require_shares(self, values: Mapping[str, Any]) -> None:
        """Refuse a probability or an exponent above 1. A stored run keeps those that it had."""
        for name in values.keys() & getattr(self.algorithm, "shares", ()):
            x = values[name]
            numbers = (x.start, x.end, x.then) if isinstance(x, Schedule) else x if type(x) is tuple else [x]
            if (most := max(filter(None, numbers), default=0)) > 1:
                raise InputError(f"algorithm.{name} must be from 0 to 1, not {most:g}")

    def agent_update(self, settings: dict[str, float]) -> Any:
        own = getattr(self.trainer, "agent_update", None)
        self._published = own(settings) if own else self.trainer.policy.get_weights()
        return self._published

    def is_whole(self) -> bool:
        """After an error in an update. A learner undoes a step that fails; another trainer must not have begun."""
        if hasattr(self.trainer, "learner"):
            return True
        before = self._published if isinstance(self._published, Mapping) else {}
        return all(np.array_equal(x, before.get(name, ())) for name, x in self.trainer.policy.get_weights().items())

    def describe_policy(self) -> dict[str, Any]:
        return {"calibration": vars(self.calibration)} | describe_policy(self.trainer.policy)

    def count(self, batch: EpisodeBatch) -> int:
        """Note the episodes that ended in a batch, and return how many did."""
        chunks = batch.chunks
        if not len(done := chunks.done.nonzero()[0]):
            return 0
        lengths = (chunks.t_started + chunks.length)[done].tolist()
        lessons = [()] * len(done) if chunks.lessons is None else map(tuple, chunks.lessons[done].tolist())
        self.longest = max(self.longest, *lengths)
        self.recent = deque(self.recent, max(RECENT_EPISODES, len(lengths)))
        self.recent.extend(zip(batch.returns()[done].tolist(), lengths, lessons, strict=True))
        return len(lengths)

    def mean(self) -> float | None:
        return sum(each[0] for each in self.recent) / len(self.recent) if self.recent else None

    def get_state(self) -> dict[str, Any]:
        played = {"recent": list(self.recent), "longest": self.longest}
        return {"trainer": self.trainer.get_state(), "settings": self._set_by_hooks, **played}

    def set_state(self, state: dict[str, Any]) -> None:
        self.trainer.set_state(state["trainer"])
        self.recent, self.longest = deque(state["recent"]), state["longest"]
        self._set_by_hooks = {name: x for name, x in state["settings"].items() if name in self.schedules}
        self.schedules |= {name: scheduled(value) for name, value in self._set_by_hooks.items()}
