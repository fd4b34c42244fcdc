"""The seam between Swath's mathematics and NumPy, JAX or PyTorch.

Networks, distributions and losses are written on the array API. The few operations that the standard
lacks, or that are faster native, have one file per framework here.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from swath.errors import require
from swath.nested import Array, Nested, Weights

LEAST_VARIANCE = 1e-5
"""What layer normalization adds to a variance."""


class Framework(Protocol):
    """What each framework's file provides."""

    xp: Any
    """The array API namespace."""

    def dense(self, x: Array, weight: Array, bias: Array) -> Array:
        """`x @ weight + bias`. The weight and the bias may be stacks, and then so may `x`."""

    def stacked(self, layers: Callable[[Weights, Array], Array], weights: Weights, x: Array) -> Array:
        """`layers(weights, x)` for the stacked weights of an MLP."""

    def matmul(self, x: Array, weight: Array) -> Array: ...

    def standardized(self, x: Array) -> Array:
        """Layer normalization along the last axis (Ba et al., 2016), without its scale and shift."""

    def relu(self, x: Array) -> Array: ...

    def tanh(self, x: Array) -> Array: ...

    def sigmoid(self, x: Array) -> Array: ...

    def log_softmax(self, logits: Array) -> Array:
        """Log-probabilities along the last axis."""

    def huber(self, errors: Array) -> Array:
        """Half the square of errors up to 1, and straight beyond."""

    def pick(self, values: Array, indices: Array) -> Array:
        """One entry of the last axis of `values` for each of `indices`, which must lie within it."""

    def split(self, x: Array, parts: int) -> Sequence[Array]:
        """Equal parts of the last axis. Slices would each fill an array of zeros in the backward pass."""

    def split_sizes(self, x: Array, sizes: Sequence[int]) -> Sequence[Array]:
        """Parts of a vector with these sizes."""

    def convolve(self, x: Array, kernel: Array, bias: Array, stride: int, padding: int) -> Array:
        """Of `(B, H, W, C)` images, which may be bytes, with a `(size, size, C, filters)` kernel.

        The size is a multiple of `stride`. Only with a stride of 1 may there be zeros of `padding` around them.
        """

    def stop_gradient(self, x: Array) -> Array: ...

    def reached(self, function: Callable[[Weights], Nested], weights: Weights) -> tuple[set[str], Nested | None]:
        """The weights that the gradient of `function(weights)[0]` has a path to; and the result, unless only traced."""

    def scan(self, step: Callable[[Array, Nested], Array], state: Array, inputs: Nested) -> Array:
        """Every state of `state = step(state, input)` along the first axis of `inputs`, stacked."""

    def shared_count(self, count: Array) -> Array:
        """A count of this learner's as the mean of all learners' counts."""

    def zeros(self, like: Nested, size: int, device: Any) -> Nested:
        """Columns of `size` rows on `device`, for the rows of `like`."""

    def take(self, array: Array, rows: Array) -> Array:
        """`array[rows]` for this framework's `rows`, of any shape, which must lie within it."""

    def gather(self, columns: Nested, rows: Array) -> Nested:
        """These NumPy `rows` of each column, in NumPy."""

    def assign(self, columns: Nested, rows: Array, values: Nested) -> Nested:
        """`columns` with `values` at NumPy `rows`. They may be changed in place, or used up."""

    def compiled(self, function: Callable[..., Any], convolves_on: Any = None) -> Callable[..., Any]:
        """`function`, made fast for calls that need no gradient. If it has convolutions, give their device."""

    def find_device(self, name: str) -> Any:
        """The device called `auto` (a GPU if there is one), `cpu` or `gpu`."""

    def own_device(self, name: str) -> Any:
        """The same for arrays that Swath keeps to itself. For `cpu`, no GPU is opened."""

    def name_of(self, device: Any) -> str:
        """`cpu`, or the model of a GPU."""

    def to_device(self, value: Nested, device: Any) -> Nested:
        """NumPy arrays as this framework's, with 64-bit floats narrowed to 32."""

    def to_numpy(self, value: Nested) -> Nested: ...


_HOMES = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "ndonnx": "onnx"}
_by_type: dict[type, Framework] = {}


def load_framework(name: str) -> Framework:
    """Import `numpy`, `jax` or `torch` and return its side of the seam."""
    if name == "torch":
        require("torch", extra="torch")
    return cast(Framework, importlib.import_module(f"swath.frameworks.{name}_ops"))


def framework_of(array: Array) -> Framework:
    """The framework that `array` belongs to."""
    try:
        return _by_type[type(array)]
    except KeyError:
        homes = {kind.__module__.partition(".")[0] for kind in type(array).__mro__}
        name = next((name for home, name in _HOMES.items() if home in homes), "numpy")
        return _by_type.setdefault(type(array), load_framework(name))


def namespace(array: Array) -> Any:
    """The array API namespace of `array`, for code that runs under NumPy, JAX and PyTorch alike."""
    return framework_of(array).xp


def stop_gradient(array: Array) -> Array:
    """`array` as a constant, through which no gradient flows."""
    return framework_of(array).stop_gradient(array)
