"""`init_from`: the settings that a new run inherits from the policy that it names."""

from pathlib import Path
from typing import Any

from swath.connectors.protocol import is_for_learner
from swath.connectors.registry import is_built_in, make_connector
from swath.files.documents import parse_value, read_document
from swath.networks.network import VALUE_SCALE
from swath.networks.settings import PARTS
from swath.policies.saving import is_built_in_part, read_saved, recipe_of

_WITHOUT_CRITIC = ("bc", "distill")
"""The algorithms whose critic has learnt nothing, in any units."""


def settings_of(path: str, name: str | None, algorithm: Any, connectors: list[Any]) -> dict[str, Any]:
    """What the config takes from the source, in place of defaults such as `connectors`. Nothing is imported."""
    policies = (saved := read_saved(path))["policies"]
    source = policies.get(name) or next(iter(policies.values()))
    if source["kind"] == "table":
        return {"algorithm": {key: x for key, x in source["tiling"].items() if key in algorithm.model_fields}}
    if source["kind"] != "network":
        return {}
    recipe, file = recipe_of(source), Path(path).expanduser() / "config.yaml"
    config = read_document(file).data if file.is_file() else parse_value(saved.get("config", "{}"))
    config = config.get("policies", {}).get(name) or config
    if file.is_file() or "roles" in saved:  # the critics' values are in units of the rewards that its learner saw
        connectors = config.get("connectors", connectors)
    for_learner = [each for each in connectors if is_built_in(each) and is_for_learner(make_connector(each))]
    network = {key: value for key, value in recipe["network"].items() if key != "log_std"}
    network = {key: value for key, value in network.items() if key not in PARTS or (value and is_built_in_part(value))}
    inherited = {"network": network, "connectors": [*filter(is_built_in, recipe["connectors"]), *for_learner]}
    if (earlier := config.get("algorithm") or {}).get("name") not in _WITHOUT_CRITIC:
        units = {"normalize_values": VALUE_SCALE in source["weights"], "gamma": earlier.get("gamma")}
        units |= {"quantiles": source.get("quantiles"), "dueling": source["head"] == "dueling" or None}
        inherited["algorithm"] = {key: x for key, x in units.items() if key in algorithm.model_fields and x is not None}
    return inherited
