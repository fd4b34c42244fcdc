"""What the `network` section of a config decides. `config/schema.py` says what each key means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

PARTS = ("module", "encoder", "memory", "head")
"""The keys that may hold the user's code."""
PARAMETERS_KEY = "parameters"
"""The field of an observation in which a privileged network finds the environment parameters."""


@dataclass(frozen=True)
class NetworkSettings:
    hidden: Sequence[int] = (64, 64)
    critic_hidden: Sequence[int] | None = None
    trunk: Sequence[int] = ()
    activation: str = "tanh"
    layer_norm: bool = False
    residual: bool = False
    memory: Any = "none"
    memory_size: int = 64
    log_std: float = 0.0
    actor_only: Sequence[str] = ()
    critic_only: Sequence[str] = ()
    sees_parameters: bool = False
    cnn: Any = None
    encoder: Any = None
    head: Any = None
    module: Any = None

    @property
    def is_shown_parameters(self) -> bool:
        """Whether workers add the environment parameters to its observations, for the actor or the critic alone."""
        return self.sees_parameters or PARAMETERS_KEY in self.critic_only

    @property
    def layers(self) -> dict[str, Any]:
        """The options of every MLP."""
        return {"activation": self.activation, "layer_norm": self.layer_norm, "residual": self.residual}
