"""Encoders: nested model inputs to one vector of features, by built-in layers or the user's network."""

import copy
import inspect
import math
import sys
from typing import Any, Protocol

import numpy as np

from swath import nested
from swath.connectors.observations import flatten, to_float
from swath.episodes.spaces import channel_axis
from swath.errors import InputError, SwathError
from swath.files import references
from swath.frameworks import load_framework, namespace
from swath.nested import Array, Nested, Weights
from swath.networks.layers import CNN


class Encoder(Protocol):
    framework: str | None
    """The framework that it needs, if any."""
    heavy: bool
    """Whether it is better run by a framework than by NumPy."""
    sizes: tuple[int, ...]
    """The number of features; or, for a whole network, of policy outputs and of values."""

    def initial_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        """Those that are trained, and those that are not."""

    def __call__(self, weights: Weights, inputs: Nested) -> Array: ...


class BuiltInEncoder:
    """Each image goes through a CNN of its own. Everything else is flattened, and all are joined."""

    framework: str | None = None

    def __init__(self, name: str, example: Nested) -> None:
        shapes = {path: leaf.shape[1:] for path, leaf in nested.named_leaves(example, "input")}
        self._cnns = {p: CNN(f"{name}/{p}", shape) for p, shape in shapes.items() if channel_axis(shape) is not None}
        size = sum(self._cnns[path].size if path in self._cnns else math.prod(shapes[path]) for path in shapes)
        self.sizes: tuple[int, ...] = (size,)
        self.heavy = bool(self._cnns)
        self.changes_nothing = isinstance(example, np.ndarray) and example.ndim == 2 and example.dtype == np.float32

    def initial_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        return {name: value for cnn in self._cnns.values() for name, value in cnn.initial_weights(rng).items()}, {}

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        if self.changes_nothing:
            return inputs

        def encode(path: str, x: Array) -> Array:
            return self._cnns[path](weights, to_float(x)) if path in self._cnns else x

        return flatten(nested.map_named(encode, inputs, "input"))


class TorchEncoder:
    """A `torch.nn.Module`, run on Swath's copy of its parameters and buffers.

    It always runs in evaluation mode, so that the learner computes what the actor did.
    """

    framework: str | None = "torch"
    heavy = True

    def __init__(self, module: Any, example: Nested) -> None:
        import torch

        self._frozen = [name for name, part in module.named_modules() if _is_frozen(part)]
        self._module = copy.deepcopy(module).cpu().eval()
        with torch.no_grad():
            self.sizes = _sizes(self._module(load_framework("torch").to_device(_floats(example), "cpu")))

    def initial_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        trained: Weights = {}
        fixed: Weights = {}
        for name, tensor in (*self._module.named_parameters(), *self._module.named_buffers()):
            (trained if tensor.requires_grad else fixed)[f"network/{name}"] = tensor.detach().numpy().copy()
        return trained, fixed

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        import torch

        own = {name.removeprefix("network/"): w for name, w in weights.items() if name.startswith("network/")}
        return _joined(torch.func.functional_call(self._module, own, (_floats(inputs),)))

    def updated_buffers(self, weights: Weights, inputs: Nested) -> Weights:
        """The buffers, such as BatchNorm's, after one pass in training mode over NumPy `inputs`."""
        import torch

        ops, names = load_framework("torch"), [f"network/{name}" for name, _ in self._module.named_buffers()]
        if not names or len(nested.leaves(inputs)[0]) < 2:
            return {}
        tensors = ops.to_device(weights | {name: weights[name].copy() for name in names}, "cpu")
        self._module.train()
        for name in self._frozen:
            self._module.get_submodule(name).training = False
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)  # dropout must not make a run depend on the global generator
                self(tensors, ops.to_device(inputs, "cpu"))
        finally:
            self._module.eval()
        return {name: tensors[name].numpy() for name in names}


class JaxEncoder:
    """A pair of `init(key, inputs)` and `apply(variables, inputs)`, as a Flax module has."""

    framework: str | None = "jax"
    heavy = True

    def __init__(self, init: Any, apply: Any, example: Nested) -> None:
        import jax

        self._init, self._apply, self._example = init, apply, _floats(example)
        variables = jax.eval_shape(init, jax.random.key(0), self._example)
        self.sizes = _sizes(jax.eval_shape(apply, variables, self._example))
        paths, structure = jax.tree_util.tree_flatten_with_path(variables)
        self._names = [f"network/{jax.tree_util.keystr(path, simple=True, separator='.')}" for path, _ in paths]
        self._skeleton = jax.tree.unflatten(structure, self._names)

    def initial_weights(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        import jax

        values = jax.tree.leaves(self._init(jax.random.key(rng.integers(2**31)), self._example))
        weights = {name: np.asarray(value) for name, value in zip(self._names, values, strict=True)}
        # Flax keeps what is trained under "params", and statistics beside it.
        flax = any(name.startswith("network/params.") for name in weights)
        trained = {
            name: value
            for name, value in weights.items()
            if value.dtype.kind == "f" and (name.startswith("network/params.") or not flax)
        }
        return trained, {name: value for name, value in weights.items() if name not in trained}

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        import jax

        return _joined(self._apply(jax.tree.map(weights.__getitem__, self._skeleton), _floats(inputs)))


def user_encoder(reference: Any, example: Nested, seed: int) -> Encoder:
    """From a module or pair; or a class or function that makes one, with any `input_shape` it asks for."""
    network, arguments = references.split(reference)
    references.refuse_python_only(arguments, "network's argument")
    if isinstance(network, str):
        network = references.resolve(network, "network", {})
    try:
        if inspect.isclass(network) or inspect.isroutine(network):
            if "input_shape" in inspect.signature(network).parameters:
                arguments.setdefault("input_shape", nested.map_leaves(lambda leaf: list(leaf.shape[1:]), example))
            network = _seeded(network, arguments, seed)
        if framework_needed_by(network) == "torch":
            return TorchEncoder(network, example)
        if hasattr(network, "init") and hasattr(network, "apply"):
            return JaxEncoder(network.init, network.apply, example)
        if isinstance(network, tuple | list) and len(network) == 2 and all(map(callable, network)):
            return JaxEncoder(network[0], network[1], example)
    except SwathError:
        raise
    except Exception as error:
        shapes = nested.map_leaves(lambda leaf: ["batch", *leaf.shape[1:]], example)
        raise InputError(f"the network fails on inputs of shape {shapes}: {error}") from error
    raise InputError(f"a network is a torch.nn.Module or a JAX init/apply pair, not {type(network).__name__}")


def framework_needed_by(network: Any) -> str | None:
    """For a module, a pair or a class of either. What a function makes is known only once it is called."""
    kinds = (network if inspect.isclass(network) else type(network)).__mro__
    if any(kind.__module__ == "torch.nn.modules.module" for kind in kinds):
        return "torch"
    return "jax" if hasattr(network, "apply") or isinstance(network, tuple | list) else None


def _is_frozen(module: Any) -> bool:
    """Whether the user has put a module in evaluation mode, or fixed all of its parameters."""
    return not module.training or {each.requires_grad for each in module.parameters()} == {False}


def _seeded(make: Any, arguments: dict[str, Any], seed: int) -> Any:
    """A PyTorch module draws its first weights from the global generator, which is put back afterwards."""
    if (torch := sys.modules.get("torch")) is None:
        return make(**arguments)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return make(**arguments)


def _floats(inputs: Nested) -> Nested:
    return nested.map_leaves(to_float, inputs)


def _sizes(result: Any) -> tuple[int, ...]:
    shapes = [tuple(getattr(part, "shape", ())) for part in (result if isinstance(result, tuple) else (result,))]
    if len(shapes[0]) == 2 and shapes[0][0] == 2 and shapes[1:] in ([], [(2,)], [(2, 1)]):
        return (shapes[0][1], 1)[: len(shapes)]
    raise InputError(
        "a network must return features (batch, size), or a pair of policy outputs (batch, size) and "
        f"values (batch,); for a batch of 2 it returned {' and '.join(map(str, shapes))}"
    )


def _joined(result: Any) -> Array:
    if not isinstance(result, tuple):
        return result
    xp = namespace(result[0])
    return xp.concat([result[0], xp.reshape(result[1], (-1, 1))], axis=1)
