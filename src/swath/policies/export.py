"""A policy as one ONNX graph, recorded from the same source that acts and learns."""

import os
from typing import Any

import numpy as np

from swath import nested
from swath.connectors.protocol import is_own, name_of
from swath.connectors.registry import is_built_in, make_connector
from swath.episodes import spaces
from swath.episodes.rows import Recent
from swath.errors import InputError, require
from swath.files import atomic
from swath.frameworks import namespace
from swath.frameworks.maths import integers
from swath.nested import Array, Nested
from swath.networks.network import Network
from swath.policies.network_policy import NetworkPolicy


def export_onnx(policy: Any, path: str | os.PathLike[str]) -> dict[str, dict[str, str]]:
    """Export a policy's greedy step as an ONNX graph. Returns the types of its `inputs` and `outputs`, by name.

    The graph maps a batch of raw observations to actions for the env. History and recurrent state are inputs named
    `state.*`, whose next values are the outputs named `next_state.*`. Set them all to zero to start an episode.
    """
    model, path = _exportable(policy), atomic.destination(path)
    xp = require("ndonnx", extra="onnx")
    inputs = nested.map_leaves(
        lambda x: xp.argument(shape=("batch", *x.shape[1:]), dtype=getattr(xp, x.dtype.name)), _blanks(model)
    )
    try:
        outputs = _step(model, {name: xp.asarray(value) for name, value in policy.weights.items()}, inputs)
    except Exception as error:
        own = [f"the connector {name_of(make_connector(each))}" for each in model.connectors if not is_built_in(each)]
        own += [each.title for each in (model.inputs.encoder, model.memory, model.head) if each and is_own(each.part)]
        if not own:
            raise
        cause = error.__cause__ or error
        raise InputError(
            f"cannot export {' or '.join(own)}: {type(cause).__name__}: {cause}; write it on "
            "swath.namespace(x), index every axis, reshape the batch with -1 and do not branch on values"
        ) from error
    named = {"inputs": dict(nested.named_leaves(inputs)), "outputs": dict(nested.named_leaves(outputs))}
    graph = xp.build(named["inputs"], named["outputs"])
    graph.producer_name = "swath"
    for output in graph.graph.output:  # shape inference loses the name in a reshape
        output.type.tensor_type.shape.dim[0].dim_param = "batch"
    with atomic.replacing(path) as temporary:
        temporary.write_bytes(graph.SerializeToString())
    return {side: {name: _type_text(x) for name, x in arrays.items()} for side, arrays in named.items()}


def _exportable(policy: Any) -> Network:
    if not isinstance(policy, NetworkPolicy):
        raise InputError(f"only a policy with a network can be exported, not a {type(policy).__name__}; use its player")
    model = policy.model
    if model.settings.module is not None:
        raise InputError(
            "a network.module cannot be exported; write it as a swath.Encoder, or use its framework's ONNX exporter"
        )
    if model.pipeline.runs_on_host:
        parts = map(make_connector, model.connectors)
        name = next(name_of(part) for part in parts if getattr(part, "on_episodes", False))
        raise InputError(f"cannot export the connector {name}, which reads Episodes; rewrite it on batches")
    return model


def _blanks(model: Network) -> dict[str, Nested]:
    """The graph's inputs for a batch of none, which give their names, shapes and dtypes."""
    seen, lookback = spaces.fields(model.spaces.observation, "observation"), model.pipeline.lookback
    if isinstance(seen, dict):
        seen = {key: part for key, part in seen.items() if key not in model.settings.critic_only}
    actions = spaces.fields(model.spaces.action, "action")
    inputs = {"observation": spaces.zeros(seen, 0), "state": {}}
    if model.spaces.masked and not (isinstance(seen, dict) and spaces.MASK_KEY in seen):
        inputs[spaces.MASK_KEY] = np.zeros((0, sum(spaces.mask_sizes(actions))), bool)
    if lookback:
        inputs["reward"] = np.zeros(0, np.float32)
        inputs["state"] = {
            "observations": spaces.zeros(_without_masks(seen), 0, lookback),
            "actions": spaces.zeros(actions, 0, lookback),
            "rewards": np.zeros((0, lookback), np.float32),
            "steps": np.zeros(0, np.int64),
        }
    if model.memory:
        inputs["state"]["memory"] = np.zeros((0, model.memory.state_size), np.float32)
    return inputs


def _step(model: Network, weights: dict[str, Array], inputs: dict[str, Nested]) -> dict[str, Nested]:
    """What a `Player` does in one call, as a pure function."""
    raw, state, lookback = _without_masks(inputs["observation"]), inputs["state"], model.pipeline.lookback
    if lookback:
        t = state["steps"][:, None] + integers(-lookback, 1, like=state["steps"])
        rewards = _newest(_appended(state["rewards"], inputs["reward"]))
        raw = Recent(_appended(state["observations"], raw), state["actions"], rewards, t)
    outputs, memory = model.step(weights, model.pipeline.centred(raw), state.get("memory"))
    actions = _in_dtypes(model, model.head(weights, outputs, _masks(inputs)).mode())
    following = {"memory": memory}
    if lookback:
        following |= {
            "observations": _newest(raw.observations),
            "actions": _newest(_appended(raw.actions, actions)),
            "rewards": raw.rewards,
            "steps": state["steps"] + 1,
        }
    return {"action": _in_dtypes(model, model.to_env(actions)), "next_state": following}


def _masks(inputs: dict[str, Nested]) -> Array | None:
    columns = {"action_masks": inputs[spaces.MASK_KEY]} if spaces.MASK_KEY in inputs else {}
    return spaces.action_masks(columns | {"observations": inputs["observation"]})


def _without_masks(observation: Nested) -> Nested:
    if not isinstance(observation, dict):
        return observation
    return {key: part for key, part in observation.items() if key != spaces.MASK_KEY}


def _in_dtypes(model: Network, actions: Nested) -> Nested:
    fields, xp = spaces.fields(model.spaces.action, "action"), namespace(nested.leaves(actions)[0])
    return nested.map_leaves(lambda space, x: xp.astype(x, getattr(xp, space.dtype.name)), fields, actions)


def _appended(past: Nested, present: Nested) -> Nested:
    return nested.map_leaves(lambda old, new: namespace(old).concat([old, new[:, None, ...]], axis=1), past, present)


def _newest(steps: Nested) -> Nested:
    return nested.take(steps, np.s_[:, 1:, ...])


def _type_text(x: Array) -> str:
    return f"{x.dtype}[{', '.join(map(str, ('batch', *x.shape[1:])))}]"
