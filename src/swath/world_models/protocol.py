"""What planning needs from a model of the env."""

from typing import Any, Protocol, runtime_checkable

from swath.episodes.batch import EpisodeBatch


@runtime_checkable
class Model(Protocol):
    """Imagined experience has the layout of real experience, so any off-policy learner can take it."""

    def learn(self, batch: EpisodeBatch) -> dict[str, Any]:
        """Take in real experience. Returns metrics."""

    def imagine(self, steps: int, policy: Any = None) -> EpisodeBatch:
        """About `steps` imagined steps, with actions chosen by `policy` if the model needs one."""

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: dict[str, Any]) -> None: ...
