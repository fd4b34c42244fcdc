"""How a config differs from the one that a checkpoint or a policy was made with."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from swath.errors import InputError
from swath.files import references
from swath.files.documents import parse_value
from swath.files.writing import write_document
from swath.runs.folder import RunFolder
from swath.settings import fixed_path

_FREE = (
    *("stop.", "evaluation.", "checkpoint.", "logging.", "preset", "sampling.backend", "sampling.ray."),
    *("sampling.timeout", "sampling.max_restarts", "sampling.keep_", "framework", "device", "learners"),
)
"""These leave training as it is, or are compared as the run comes to use them."""
_USERS_OWN = re.compile(r"kwargs\.|environment_parameters\.|:")
"""Keys that the user has named. Any other that a stored config lacks is a setting newer than the run."""


def changes(plain: dict[str, Any], state: dict[str, Any], files: RunFolder) -> list[str]:
    """The settings that differ from the checkpoint's, in words. Those that give it its meaning must not."""
    stored = None if state["config"] is None else parse_value(state["config"])
    kept = state["identity"] if stored is None else _identity(stored)
    kept["dataset"] = fixed_path(kept["dataset"])
    for key, after in references.describe(_identity(plain)).items():
        if (before := references.describe(kept.get(key, after))) != after and are_known(before, after):
            raise InputError(f"cannot resume {files} with {key} {after}: the run has {before}")
    return [
        f"{key} was {old:.80}, and is {new:.80}"
        for key, old, new in ([] if stored is None else differences(stored, plain))
        if not key.startswith(_FREE) and not key.endswith("init_from") and are_known(old, new)
    ]


def differences(
    stored: Mapping[str, Any], given: Mapping[str, Any], every_key: bool = False
) -> list[tuple[str, str, str]]:
    """Each dotted key whose value or type has changed, with both values as text.

    Settings that are newer than `stored` count only with `every_key`.
    """
    old, new = dict(as_texts(stored)), dict(as_texts(given))
    keys = (
        key for key in old | new if every_key or key in old or key.rpartition(".")[0] in old or _USERS_OWN.search(key)
    )
    return [(key, old.get(key, "not set"), new.get(key, "not set")) for key in keys if old.get(key) != new.get(key)]


def as_texts(plain: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each dotted key, and its value as a file has it."""
    for key, value in plain.items():
        if isinstance(value, Mapping) and (value or _USERS_OWN.search(prefix) is None):
            yield from as_texts(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", re.sub(r"\n *", " ", write_document(value).strip())


def are_known(*values: Any) -> bool:
    return references.PYTHON_ONLY not in str(values)


def _identity(plain: dict[str, Any]) -> dict[str, Any]:
    """The settings that give a checkpoint its meaning, and so cannot change when a run is resumed."""
    kept = {"env.id": plain["env"]["id"], "dataset": plain["dataset"], "policies": list(plain["policies"])}
    kept["teacher.name"] = (plain.get("teacher") or {}).get("name")
    kept["self_play"] = plain["self_play"] is not None
    for prefix, own in ({f"policies.{name}.": each for name, each in plain["policies"].items()} or {"": plain}).items():
        kept |= {
            f"{prefix}algorithm.name": (own["algorithm"] or {}).get("name"),
            f"{prefix}connectors": own["connectors"],
        }
        kept |= {f"{prefix}network.{key}": value for key, value in (own["network"] or {}).items() if key != "log_std"}
    return kept
