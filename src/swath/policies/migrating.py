"""The policies in a checkpoint of format 1, which holds their weights only as the trainer keeps them."""

from pathlib import Path
from typing import Any

import numpy as np

from swath.errors import InputError
from swath.nested import Weights


def with_policies(checkpoint: dict[str, Any], latest: dict[str, Any], path: Path) -> dict[str, Any]:
    """`latest` is the run's policy file, which describes them."""
    policies = {
        name: each | {"weights": _weights(checkpoint["roles"][name]["trainer"], each.get("weights", {}))}
        for name, each in latest["policies"].items()
    }
    if any(
        each["weights"].keys() != latest["policies"][name].get("weights", {}).keys() for name, each in policies.items()
    ):
        raise InputError(f"only its algorithm can read the policy in {path}; resume a copy of the run from it")
    played = (lessons for role in checkpoint["roles"].values() for _, _, lessons in role["recent"])
    return {
        "policies": policies,
        "lessons": latest["lessons"] and max(played, default=None),
        "steps": checkpoint["counters"][0],
    }


def _weights(state: Any, like: Weights) -> Weights:
    for holder in ("soft", "learner"):
        state = state.get(holder, state)
    if "optimizer" not in state:
        return dict(state.get("weights", {}))
    # One vector holds all that is trained, and only the policy's shapes are known. So it is cut from both ends.
    found, sizes = dict(state["statistics"]), {name: x.size for name, x in like.items()} | {"log_entropy_weight": 1}
    for way in (1, -1):
        vector = state["optimizer"]["weights"][::way]
        for name in state["names"][::way]:
            if name not in sizes:
                break
            part, vector = np.split(vector, [sizes[name]])
            found[name] = part[::way]
    return {name: found[name].reshape(x.shape) for name, x in like.items() if name in found}
