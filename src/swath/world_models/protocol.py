"""What planning needs from a model of the env."""

from typing import Any, Protocol, runtime_checkable

from swath.episodes.batch import EpisodeBatch


@runtime_checkable
class Model(Protocol):
    """A learnt model of the env (a world model). Imagined experience has the layout of real experience, so any
    off-policy learner can train on it."""

    def learn(self, batch: EpisodeBatch) -> dict[str, Any]:
        """Learn from a batch of real experience, and return metrics."""

    def imagine(self, steps: int, policy: Any = None) -> EpisodeBatch:
        """Return about `steps` imagined steps, with actions chosen by `policy` if the model needs one."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...
