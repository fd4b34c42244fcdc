"""A policy as one file: its spaces and weights, with its network and connectors or its tiling."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from swath.connectors.protocol import place_of
from swath.connectors.registry import describe_connector, is_built_in, make_connector
from swath.envs.group import Spaces
from swath.episodes import spaces
from swath.errors import InputError, suggest
from swath.files import references
from swath.files.states import load_state, save_state
from swath.policies.model import Model, Network
from swath.policies.network_policy import NetworkPolicy
from swath.policies.protocol import RandomPolicy
from swath.policies.tabular import StateValues, Table, TabularPolicy
from swath.policies.tiles import Tiling

POLICY_FILE = "policy.safetensors"


def save_policies(
    policies: Mapping[str, Any], path: Path, lessons: tuple[int, ...] | None = None, steps: int = 0
) -> None:
    """A run's policies by name (a single one is `default`), and the lessons and steps that they had reached."""
    save_state(
        path,
        {"policies": {name: _describe(each) for name, each in policies.items()}, "lessons": lessons, "steps": steps},
    )


def load_policy(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    network: Any = None,
    connectors: Sequence[Any] = (),
    allow_imports: bool = False,
) -> Any:
    """The policy of a run folder or a policy file, with its connectors. Nothing is unpickled.

    `name` picks one of several. Built-in parts need only NumPy. A policy with parts of your own needs them
    passed as `network` and `connectors`, or `allow_imports=True` to import the modules that the file names.
    """
    return _build(read_policy(path, name), network, connectors, allow_imports)


def _build(state: dict[str, Any], network: Any, connectors: Sequence[Any], allow_imports: bool) -> Any:
    if state["kind"] == "random":
        return RandomPolicy()
    observations, actions = (spaces.from_json(state["observation_space"]), spaces.from_json(state["action_space"]))
    env = Spaces(observations, actions, state["masked"])
    if state["kind"] == "network":
        return _build_network(state, env, network, connectors, allow_imports)
    tiling, followed = Tiling(observations, **state["tiling"]), state.get("followed")
    followed = followed and _build(followed, network, connectors, allow_imports)
    policy = StateValues(env, tiling, followed) if "followed" in state else TabularPolicy(env, tiling)
    policy.set_weights(state["weights"])
    return policy


def _build_network(
    state: dict[str, Any], env: Spaces, network: Any, connectors: Sequence[Any], allow_imports: bool
) -> NetworkPolicy:
    own = [each for each in connectors if not is_built_in(each) and place_of(make_connector(each)) != "learner"]
    needed = sum(not is_built_in(each) for each in state["connectors"])
    if own and len(own) != needed:
        raise InputError(f"the policy has {needed} custom connectors, and {len(own)} were passed")
    listed = [
        each if is_built_in(each) else own.pop(0) if own else _named(each, "connectors=", allow_imports)
        for each in state["connectors"]
    ]
    if network is None and state["network"]["module"] is not None:
        network = _named(state["network"]["module"], "network=", allow_imports)
    model = Model(env, Network(**state["network"] | {"module": network}), listed, state["head"])
    trained, statistics = model.initial_weights(np.random.default_rng(0))
    policy = NetworkPolicy(model, trained | statistics)
    policy.set_weights(state["weights"])
    return policy


def read_policies(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """The contents of a policy file, or of a run folder's, as plain data."""
    file = Path(path).expanduser()
    file = file / POLICY_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"there is no policy at {path}: expected a run folder with {POLICY_FILE}")
    state = load_state(file)
    if not isinstance(state, dict) or "policies" not in state:
        raise InputError(f"{file} is not a policy file")
    return state["policies"]  # type: ignore[no-any-return]


def read_policy(path: str | os.PathLike[str], name: str | None = None) -> dict[str, Any]:
    policies = read_policies(path)
    if name is None and len(policies) > 1:
        raise InputError(f"{path} has several policies; name one of {', '.join(policies)}")
    if name is not None and name not in policies:
        raise InputError(f"{path} has no policy {name}; {suggest(name, policies)}")
    return policies[name or next(iter(policies))]


def _describe(policy: Any) -> dict[str, Any]:
    if type(policy) is RandomPolicy:
        return {"kind": "random"}
    env = policy.spaces if isinstance(policy, Table) else policy.model.spaces
    return {
        "observation_space": spaces.to_json(env.observation),
        "action_space": spaces.to_json(env.action),
        "masked": env.masked,
        "weights": policy.get_weights(),
    } | (_describe_table(policy) if isinstance(policy, Table) else _describe_network(policy.model))


def _describe_table(policy: Table) -> dict[str, Any]:
    state: dict[str, Any] = {"kind": "table", "tiling": policy.tiling.arguments}
    if isinstance(policy, StateValues):
        can_hold = type(policy.followed) in (RandomPolicy, TabularPolicy, NetworkPolicy)
        state["followed"] = _describe(policy.followed) if can_hold else None
    return state


def _describe_network(model: Model) -> dict[str, Any]:
    network = {field.name: getattr(model.network, field.name) for field in fields(Network)}
    return {
        "kind": "network",
        "head": model.head,
        "network": references.describe(network) | {"module": references.describe_part(network["module"])},
        "connectors": [describe_connector(each) for each in model.connectors],
    }


def _named(reference: Any, argument: str, allow_imports: bool) -> Any:
    name = reference if isinstance(reference, list) else references.split(reference)[0]
    if references.PYTHON_ONLY in str(name):
        name = str(name).replace(references.PYTHON_ONLY, "")
        raise InputError(f"this policy uses {name}, which lives only in Python; pass it to load_policy as {argument}")
    if not allow_imports:
        raise InputError(f"this policy uses {name}; pass it as {argument}, or pass allow_imports=True to import it")
    return [references.resolve(each, "network", {}) for each in name] if isinstance(name, list) else reference
