"""Checking a config's data, with errors in plain words that name the file and line at fault."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pydantic

from swath.config.algorithms import find_algorithm
from swath.config.schema import Config
from swath.errors import InputError, suggest
from swath.files.documents import Document

_PLAIN_WORDS = {
    "tuple_type": "a list",
    "model_type": "a mapping",
    "dict_type": "a mapping",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
}
_OTHER_NAMES = {
    "sampling.fragment_length": ("n_steps", "num_steps", "train_freq", "rollout_fragment_length", "frames_per_batch"),
    "sampling.envs_per_worker": ("n_envs", "num_envs", "num_envs_per_env_runner"),
    "sampling.workers": ("num_workers", "num_env_runners"),
    "stop.steps": ("total_timesteps", "n_timesteps", "total_frames"),
    "network.hidden": ("net_arch", "fcnet_hiddens"),
    "algorithm.learning_rate": ("lr",),
    "algorithm.epochs": ("n_epochs", "num_epochs", "update_epochs"),
    "algorithm.entropy_weight": ("ent_coef", "entropy_coeff"),
    "algorithm.value_weight": ("vf_coef", "vf_loss_coeff"),
    "algorithm.updates_per_step": ("gradient_steps",),
    "algorithm.target_every": ("target_update_interval",),
}
"""What other libraries call a setting."""


def validated(data: dict[str, Any], layers: Sequence[Document]) -> Config:
    """`data` is what `layers` merged to."""
    try:
        return Config.model_validate(data)
    except pydantic.ValidationError as failure:
        errors = failure.errors()
    for error in errors:  # a misspelt key comes first, as it often causes the other errors
        if error["type"] == "unknown_key":
            keys = (*error["loc"], error["ctx"]["key"])
            hint = _elsewhere(keys[-1], data) or _translated(keys[-1], error["ctx"]["hint"])
            raise placed_error(layers, keys, f"unknown key {_dotted(keys)}; {hint}")
    raise placed_error(layers, errors[0]["loc"], _explain(errors[0]))


def placed_error(layers: Sequence[Document], keys: tuple[Any, ...], message: str) -> InputError:
    """An error placed in the layer that says most about `keys`, and of those the uppermost."""

    def depth(data: Any, rest: tuple[Any, ...]) -> int:
        return 1 + depth(data[rest[0]], rest[1:]) if rest and isinstance(data, dict) and rest[0] in data else 0

    return max(reversed(layers), key=lambda layer: depth(layer.data, keys)).error(keys, message)


def _explain(error: Any) -> str:
    kind, dotted, context, value = error["type"], _dotted(error["loc"]), error.get("ctx", {}), error["input"]
    if kind == "literal_error":
        known = re.findall("'([^']*)'", context["expected"])
        return f"unknown {dotted} {value}; {suggest(value, known)}"
    if kind == "missing":
        return f"{dotted} is missing"
    if kind == "value_error":
        return f"{dotted}: {context['error']}"
    if kind.startswith("int_") and isinstance(value, float) and 2**63 <= abs(value) < math.inf:
        return f"{dotted} is {value:g}, and the limit is {2**63 - 1:,}"
    wanted = _PLAIN_WORDS.get(kind) or error["msg"].removeprefix("Input should be ").split(",")[0]
    return f"{dotted} should be {wanted}, not {value!r}"


def _dotted(keys: Sequence[Any]) -> str:
    return ".".join(map(str, keys))


def _elsewhere(key: Any, data: dict[str, Any]) -> str | None:
    """A hint for a key that is spelt right but stands in the wrong section."""
    sections = {name: field.annotation for name, field in Config.model_fields.items()}
    with suppress(InputError, AttributeError):
        sections["algorithm"] = find_algorithm(data.get("algorithm", {}).get("name", "ppo"))
    homes = [f"{name}.{key}" for name, kind in sections.items() if key in getattr(kind, "model_fields", ())]
    homes += [key] if key in sections else []
    return f"did you mean {' or '.join(homes)}?" if homes else None


def _translated(key: Any, hint: str) -> str:
    """`hint` has the nearest name in the key's own section. An off-policy algorithm's `n_steps` is its `n_step`."""
    ours = next((name for name, others in _OTHER_NAMES.items() if key in others), None)
    return hint if ours is None or hint == "did you mean n_step?" else f"did you mean {ours}?"
