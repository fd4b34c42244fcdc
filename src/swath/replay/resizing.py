"""A saved replay buffer's newest steps, laid out for another capacity."""

from typing import Any

import numpy as np

from swath import nested
from swath.episodes.links import STEP
from swath.nested import Array


def resized(state: dict[str, Any], capacity: int) -> dict[str, Any]:
    """The steps that are kept are numbered from 0 again, and so fill the first rows in order."""
    old, links, stores = state["settings"]["capacity"], state["links"], dict(state["stores"])
    first = max(links["total"] - min(old, capacity), 0)
    rows = np.arange(first, links["total"]) % old
    steps = links["steps"].view(STEP)[rows]
    steps["earlier"] = np.maximum(steps["earlier"] - first, -1)
    steps["later"] = later = np.where(steps["later"] < 0, steps["later"], (steps["later"] - first) % old)
    tails = {key: (number - first, *rest) for key, (number, *rest) in links["tails"].items() if number >= first}

    slots, selection = nested.gather(state["state_slots"], rows), state["selection"]
    for name, saved in stores.items():
        used = {"ends": -later, "states": slots}.get(name)
        stores[name] = nested.gather(saved, rows) if used is None else _freeing_all_but(used, saved)
    return state | {
        "links": {"steps": steps.view(np.uint8), "total": len(rows), "tails": tails},
        "selection": selection and selection | {"masses": selection["masses"][rows]},
        "stores": stores,
        "state_slots": slots,
    }


def _freeing_all_but(used: Array, pool: dict[str, Any]) -> dict[str, Any]:
    return pool | {"free": np.setdiff1d(np.arange(1, len(nested.leaves(pool["rows"])[0])), used)}
