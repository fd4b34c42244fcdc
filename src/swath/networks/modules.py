"""A PyTorch or JAX network of the user's, as an encoder."""

import copy
import inspect
import sys
from typing import Any

import numpy as np

from swath import nested
from swath.errors import InputError, SwathError
from swath.files import references
from swath.frameworks import load_framework, namespace
from swath.nested import Array, Nested, Weights
from swath.networks.parts import Encoder, framework_needed_by


class Module(Encoder):
    framework: str
    is_whole: bool
    """Whether it gives the actor's outputs followed by a value, and not features."""
    convolves: bool

    def _measure(self, result: Any) -> None:
        shapes = [tuple(getattr(part, "shape", ())) for part in (result if isinstance(result, tuple) else (result,))]
        if not (len(shapes[0]) == 2 and shapes[0][0] == 2 and shapes[1:] in ([], [(2,)], [(2, 1)])):
            raise InputError(
                "a network must return features (batch, size), or a pair of policy outputs (batch, size) and "
                f"values (batch,); for a batch of 2 it returned {' and '.join(map(str, shapes))}"
            )
        self.is_whole = len(shapes) == 2
        self.size = shapes[0][1] + self.is_whole

    def updated_statistics(self, weights: Weights, inputs: Nested) -> Weights:
        """Those that change on seeing these NumPy `inputs`."""
        return {}


class TorchModule(Module):
    """A `torch.nn.Module`, run on Swath's copy of its parameters and buffers.

    It always runs in evaluation mode, so that the learner computes what the actor did.
    """

    framework = "torch"

    def __init__(self, module: Any, example: Nested) -> None:
        import torch

        self._frozen = [name for name, part in module.named_modules() if _is_frozen(part)]
        self._module = copy.deepcopy(module).cpu().eval()
        self._recurrent = [(x, x.dropout) for x in self._module.modules() if isinstance(x, torch.nn.RNNBase)]
        for part, _ in self._recurrent:
            vars(part)["flatten_parameters"] = _leave_in_place
        with torch.no_grad():
            self._measure(self._module(load_framework("torch").to_device(example, "cpu")))
        self.convolves = any("Conv" in type(part).__name__ for part in module.modules())

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        return {name: x.detach().numpy() for name, x in self._module.named_parameters() if x.requires_grad}

    def initial_statistics(self) -> Weights:
        tensors = (*self._module.named_parameters(), *self._module.named_buffers())
        return {name: x.numpy() for name, x in tensors if not x.requires_grad}

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        import torch

        # cuDNN gives a recurrent layer's gradient only in training mode, which without dropout computes the same.
        recurrent = self._recurrent if torch.is_grad_enabled() else []
        try:
            for part, _ in recurrent:
                part.training, part.dropout = True, 0.0
            return _joined(torch.func.functional_call(self._module, weights, (inputs,)))
        finally:
            for part, dropout in recurrent:
                part.training, part.dropout = False, dropout

    def updated_statistics(self, weights: Weights, inputs: Nested) -> Weights:
        """The buffers, such as BatchNorm's, after one pass in training mode."""
        import torch

        ops, names = load_framework("torch"), [name for name, _ in self._module.named_buffers()]
        if not names or len(nested.leaves(inputs)[0]) < 2:
            return {}
        tensors = ops.to_device(weights | {name: weights[name].copy() for name in names}, "cpu")
        self._module.train()
        for name in self._frozen:
            self._module.get_submodule(name).training = False
        try:
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)  # dropout must not make a run depend on the global generator
                self(tensors, ops.to_device(inputs, "cpu"))
        finally:
            self._module.eval()
        return {name: tensors[name].numpy() for name in names}


class JaxModule(Module):
    """A pair of `init(key, inputs)` and `apply(variables, inputs)`, as a Flax module has."""

    framework = "jax"

    def __init__(self, init: Any, apply: Any, example: Nested) -> None:
        import jax

        self._init, self._apply, self._example = init, apply, example
        variables = jax.eval_shape(lambda inputs: init(jax.random.key(0), inputs), example)
        program, result = jax.make_jaxpr(apply, return_shape=True)(variables, example)
        self._measure(result)
        self.convolves = "conv_general_dilated" in str(program)
        paths, structure = jax.tree_util.tree_flatten_with_path(variables)
        self._names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        self._skeleton = jax.tree.unflatten(structure, self._names)
        self._untrained: Weights = {}

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        import jax

        with jax.default_device(load_framework("jax").own_device("cpu")):
            values = jax.tree.leaves(self._init(jax.random.key(rng.integers(2**31)), self._example))
        variables = {name: np.asarray(value) for name, value in zip(self._names, values, strict=True)}
        # Flax keeps what is trained under "params", and statistics beside it.
        prefix = "params." if any(name.startswith("params.") for name in variables) else ""
        trained = {name: x for name, x in variables.items() if x.dtype.kind == "f" and name.startswith(prefix)}
        self._untrained = {name: x for name, x in variables.items() if name not in trained}
        return trained

    def initial_statistics(self) -> Weights:
        return self._untrained

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        import jax

        return _joined(self._apply(jax.tree.map(weights.__getitem__, self._skeleton), inputs))


def make_module(reference: Any, example: Nested, seed: int) -> Module:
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
            return TorchModule(network, example)
        if hasattr(network, "init") and hasattr(network, "apply"):
            return JaxModule(network.init, network.apply, example)
        if isinstance(network, tuple | list) and len(network) == 2 and all(map(callable, network)):
            return JaxModule(network[0], network[1], example)
    except SwathError:
        raise
    except Exception as error:
        shapes = nested.map_leaves(lambda leaf: ["batch", *leaf.shape[1:]], example)
        raise InputError(f"the network fails on inputs of shape {shapes}: {error}") from error
    raise InputError(f"a network is a torch.nn.Module or a JAX init/apply pair, not {type(network).__name__}")


def _leave_in_place() -> None:
    """On a GPU `flatten_parameters` would move weights out of the learner's vector, and they would never change."""


def _is_frozen(module: Any) -> bool:
    """Whether the user has put a module in evaluation mode, or fixed all of its parameters."""
    return not module.training or {each.requires_grad for each in module.parameters()} == {False}


def _seeded(make: Any, arguments: dict[str, Any], seed: int) -> Any:
    """A PyTorch module draws its first weights from the global generator, which is put back afterwards."""
    if (torch := sys.modules.get("torch")) is None:
        return make(**arguments)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return make(**arguments)


def _joined(result: Any) -> Array:
    if not isinstance(result, tuple):
        return result
    xp = namespace(result[0])
    return xp.concat([result[0], xp.reshape(result[1], (-1, 1))], axis=1)
