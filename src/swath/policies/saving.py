"""A policy as one file: its spaces and weights, with its network and connectors or its tiling."""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from swath.connectors.protocol import is_for_learner
from swath.connectors.registry import describe_connector, is_built_in, make_connector
from swath.envs.calibration import Calibration
from swath.envs.group import DEFAULT, Spaces
from swath.episodes import spaces
from swath.errors import InputError, suggest
from swath.files import atomic, references
from swath.files.states import load_state, save_state
from swath.networks.memories import MEMORIES
from swath.networks.network import VALUE_SCALE, Network
from swath.networks.settings import PARTS, NetworkSettings
from swath.policies import migrating
from swath.policies.network_policy import NetworkPolicy
from swath.policies.planner import Planner
from swath.policies.protocol import RandomPolicy
from swath.policies.tabular import StateValues, Table, TabularPolicy
from swath.policies.tiles import Tiling

POLICY_FILE = "policy.safetensors"
BEST_POLICY_FILE = f"best_{POLICY_FILE}"


def load_policy(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    network: Any = None,
    connectors: Sequence[Any] = (),
    allow_imports: bool = False,
) -> Any:
    """Load the policy of a run folder, a policy file or a checkpoint, with its connectors. Nothing is unpickled.

    `name` picks one of several policies. Built-in parts need neither JAX nor PyTorch. If the policy has custom parts,
    pass them as `network` and `connectors`, or pass `allow_imports=True` to import the modules that the file names.
    `network` is a module, or a dict of parts by their config keys, such as `{"head": Beta}`.
    """
    return build_policy(pick(read_policies(path), name, path), network, connectors, allow_imports)


def save_policy(policy: Any, path: str | os.PathLike[str]) -> None:
    """Write a policy, with its connectors, as a file for `load_policy`. To evaluate that file, name an env."""
    described = describe_policy(policy) if hasattr(policy, "get_weights") else {"kind": "own"}
    if described["kind"] == "own":
        raise InputError(f"only a policy of Swath's, such as run.policy, can be saved; not a {type(policy).__name__}")
    file = atomic.destination(path)
    if file.name in (POLICY_FILE, BEST_POLICY_FILE) and file.with_name("metrics.jsonl").exists():
        raise InputError(f"{path} is a run's own file; choose another name")
    save_state(file, {"policies": {DEFAULT: described}, "is_loose": True})


def build_policy(
    state: dict[str, Any], network: Any = None, connectors: Sequence[Any] = (), allow_imports: bool = False
) -> Any:
    """The inverse of `describe_policy`."""
    if state["kind"] == "own":
        raise InputError(
            f"this policy is a {state['class']}, which only its algorithm can make; "
            "swath.evaluate(run) plays it, and swath.resume(run).policy gives it"
        )
    if state["kind"] == "random":
        return RandomPolicy()
    observations, actions = (spaces.from_json(state["observation_space"]), spaces.from_json(state["action_space"]))
    env = Spaces(observations, actions, state["masked"], Calibration(**state.get("calibration", {})))
    if state["kind"] == "network":
        return _build_network(state, env, network, connectors, allow_imports)
    if state["kind"] == "planner":
        planner = Planner(env, **state["planner"])
        planner.set_weights(state["weights"])
        return planner
    tiling, followed = Tiling(observations, **state["tiling"]), state.get("followed")
    followed = followed and build_policy(followed, network, connectors, allow_imports)
    policy = StateValues(env, tiling, followed) if "followed" in state else TabularPolicy(env, tiling)
    policy.set_weights(state["weights"])
    return policy


def _build_network(
    state: dict[str, Any], env: Spaces, network: Any, connectors: Sequence[Any], allow_imports: bool
) -> NetworkPolicy:
    state = state | recipe_of(state)
    own = [each for each in connectors if not is_built_in(each) and not is_for_learner(make_connector(each))]
    needed = sum(not is_built_in(each) for each in state["connectors"])
    if own and len(own) != needed:
        raise InputError(f"the policy has {needed} custom connectors, and {len(own)} were passed")
    listed = [
        each if is_built_in(each) else own.pop(0) if own else _named(each, "connectors=", allow_imports)
        for each in state["connectors"]
    ]
    is_section = isinstance(network, Mapping) and network.keys() <= {each.name for each in fields(NetworkSettings)}
    given, stored = network if is_section else {"module": network}, state["network"]
    parts = {key: _part(key, stored.get(key), given.get(key), allow_imports) for key in PARTS if key in stored}
    values: dict[str, Any] = {"normalizes_values": VALUE_SCALE in state["weights"], "quantiles": state.get("quantiles")}
    model = Network(env, NetworkSettings(**stored | parts), listed, state["head"], **values)
    trained, statistics = model.initial_weights(np.random.default_rng(0))
    policy = NetworkPolicy(model, trained | statistics)
    policy.set_weights(state["weights"])
    return policy


def is_built_in_part(reference: Any) -> bool:
    return reference in (None, "none", *MEMORIES)


def _part(key: str, stored: Any, given: Any, allow_imports: bool) -> Any:
    """A class or function that is given alone gets the arguments that were stored with it."""
    if given is None:
        argument = "network=" if key == "module" else f'network={{"{key}": ...}}'
        return stored if is_built_in_part(stored) else _named(stored, argument, allow_imports)
    is_maker = inspect.isclass(given) or inspect.isroutine(given)
    return {given: references.split(stored)[1]} if is_maker and isinstance(stored, Mapping) else given


def policy_file(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    file = file / POLICY_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"there is no policy at {path}: expected a run folder with {POLICY_FILE}")
    return file


def read_saved(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A policy file, a run folder's or a checkpoint as plain data, with `policies`, `lessons` and `steps`."""
    state = load_state(file := policy_file(path))
    if not isinstance(state, dict) or not state.keys() & {"policies", "roles"}:
        raise InputError(f"{file} is neither a policy file nor a checkpoint")
    if "policies" in state:
        return state
    return state | migrating.with_policies(state, read_saved(file.absolute().parents[1]), file)


def read_policies(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    return read_saved(path)["policies"]  # type: ignore[no-any-return]


def pick(policies: Mapping[str, Any], name: str | None, path: str | os.PathLike[str]) -> Any:
    """The one with this name, or the only one."""
    if name is None and len(policies) > 1:
        raise InputError(f"{path} has several policies; name one of {', '.join(policies)}")
    if name is not None and name not in policies:
        raise InputError(f"{path} has no policy {name}; {suggest(name, policies)}")
    return policies[name or next(iter(policies))]


def recipe_of(state: dict[str, Any]) -> dict[str, Any]:
    """The `network` and `connectors` of a described network, as a config gives them."""
    if "recipe" not in state:  # format 1
        return {key: state[key] for key in ("network", "connectors")}
    from swath.files.documents import parse_value

    return parse_value(state["recipe"])  # type: ignore[no-any-return]


def describe_policy(policy: Any) -> dict[str, Any]:
    """As plain data. Of a policy of any other class than Swath's, that is only its weights."""
    if type(policy) is RandomPolicy:
        return {"kind": "random"}
    if type(policy) not in (NetworkPolicy, TabularPolicy, StateValues, Planner):
        return {"kind": "own", "class": type(policy).__name__, "weights": policy.get_weights()}
    env = policy.model.spaces if isinstance(policy, NetworkPolicy) else policy.spaces
    common = {
        "observation_space": spaces.to_json(env.observation),
        "action_space": spaces.to_json(env.action),
        "masked": env.masked,
        "calibration": vars(env.calibration),
        "weights": policy.get_weights(),
    }
    if isinstance(policy, Planner):
        return common | {"kind": "planner", "planner": policy.arguments}
    return common | (_describe_table(policy) if isinstance(policy, Table) else _describe_network(policy.model))


def _describe_table(policy: Table) -> dict[str, Any]:
    state: dict[str, Any] = {"kind": "table", "tiling": policy.tiling.arguments}
    if isinstance(policy, StateValues):
        can_hold = type(policy.followed) in (RandomPolicy, TabularPolicy, NetworkPolicy)
        state["followed"] = describe_policy(policy.followed) if can_hold else None
    return state


def _describe_network(model: Network) -> dict[str, Any]:
    from swath.files.writing import write_document

    settings = vars(model.settings)
    recipe = {
        "network": {
            key: (references.describe_part if key in PARTS else references.describe)(x) for key, x in settings.items()
        },
        "connectors": [describe_connector(each) for each in model.connectors],
    }
    return {"kind": "network", "head": model.head_name, "quantiles": model.quantiles, "recipe": write_document(recipe)}


def _named(reference: Any, argument: str, allow_imports: bool) -> Any:
    name = reference if isinstance(reference, list) else references.split(reference)[0]
    if references.PYTHON_ONLY in str(name):
        name = str(name).replace(references.PYTHON_ONLY, "")
        raise InputError(f"this policy uses {name}, which lives only in Python; pass it to load_policy as {argument}")
    if not allow_imports:
        raise InputError(f"this policy uses {name}; pass it as {argument}, or pass allow_imports=True to import it")
    return [references.resolve(each, "network", {}) for each in name] if isinstance(name, list) else reference
