"""`init_from`: a new run starts with the same function as the policy that it names, and with its critics."""

from pathlib import Path
from typing import Any

from swath.connectors.registry import describe_connector, is_built_in, make_connector
from swath.errors import InputError
from swath.files import references
from swath.files.states import load_state
from swath.learning.warm_starts import trained_weights
from swath.nested import Weights
from swath.networks.settings import PARTS, NetworkSettings
from swath.policies.saving import describe_policy, is_built_in_part, pick, read_saved, recipe_of
from swath.runs.folder import RunFolder

_TRAINED_BY = {
    "actor_critic": "ppo, impala or bc, or if its actions are not continuous with iql",
    "squashed": "sac, crossq, mbpo or iql",
    "deterministic": "td3",
    "q": "dqn or apex, with dueling false",
    "dueling": "dqn or apex, with dueling true",
}
"""By head."""


def source_of(path: str, name: str) -> tuple[dict[str, Any], Weights]:
    """The described policy, and its weights beside all others that were trained with them."""
    saved = read_saved(path)
    name = name if len(saved["policies"]) > 1 else next(iter(saved["policies"]))
    source = pick(saved["policies"], name, path)
    if source["kind"] == "planner":
        raise InputError(f"init_from does not fit: {path} plans with a model, and has no network to go on from")
    if Path(path).expanduser().is_dir() and (checkpoint := RunFolder(path).checkpoints().get(saved["steps"])):
        saved = load_state(checkpoint)
    return source, trained_weights(saved.get("roles", {}).get(name, {}).get("trainer")) | source.get("weights", {})


def require_parts(source: dict[str, Any] | None, network: Any, path: str) -> None:
    """The user's own parts are not inherited, since that would import what a file names."""
    stored = recipe_of(source)["network"] if source and source["kind"] == "network" else {}
    for key in PARTS:
        if not is_built_in_part(stored.get(key)) and is_built_in_part(getattr(network, key)):
            raise InputError(f"init_from does not fit: {path} has network.{key} {_bare(stored[key])}; give that again")


def require_same_function(source: dict[str, Any], policy: Any, path: str) -> None:
    """Weights of the right shapes may yet be another function."""
    theirs, ours = _function(source), _function(describe_policy(policy))
    if (head := theirs.get("the head")) != ours.get("the head", head) and head in _TRAINED_BY:
        raise InputError(f"init_from does not fit this algorithm: {path} can go on with {_TRAINED_BY[head]}")
    for key in theirs.keys() & ours.keys():
        if theirs[key] != ours[key]:
            raise InputError(
                f"init_from does not fit: {path} has {key} {theirs[key]}, and this run has {ours[key]}; "
                "leave the setting out to inherit it, or give the same"
            )


def _function(policy: dict[str, Any]) -> dict[str, Any]:
    if policy["kind"] != "network":
        return {f"algorithm.{key}": references.describe(x) for key, x in policy.get("tiling", {}).items()}
    recipe = recipe_of(policy)
    connectors = [each for each in map(_comparable, recipe["connectors"]) if each != "clip_actions"]
    network = vars(NetworkSettings(**recipe["network"]))
    shape = {f"network.{key}": network[key] for key in ("activation", "residual")}
    parts = {f"network.{key}": _bare(network[key] or "none") for key in ("encoder", "memory", "head")}
    return shape | parts | {"connectors": connectors, "the head": policy["head"]}


def _comparable(connector: Any) -> Any:
    """A built-in one has all its arguments."""
    return _bare(describe_connector(make_connector(connector)) if is_built_in(connector) else connector)


def _bare(part: Any) -> Any:
    """Without the name of its module, since it may have moved to another."""
    name, arguments = references.split(part[0] if isinstance(part, list) else part)
    name = name.removeprefix(references.PYTHON_ONLY).rpartition(":")[2].rpartition(".")[2]
    return {name: references.describe(arguments)} if arguments else name
