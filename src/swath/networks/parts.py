"""The parts that a network is assembled from. Each has first weights, and is a pure function of weights and arrays."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from swath import nested
from swath.connectors.protocol import is_own
from swath.errors import InputError, SwathError
from swath.files import references
from swath.files.signatures import require_function
from swath.nested import Array, Nested, Weights
from swath.networks.noise import Noise


class Part(Protocol):
    """A part is given only its own weights and statistics, under the names that it chose."""

    size: int
    """The number of features that an encoder or a memory outputs, or of actor outputs that a head reads."""

    def initial_weights(self, rng: np.random.Generator) -> Weights:
        """Return the initial trainable weights, by name. This method is optional."""
        return {}

    def initial_statistics(self) -> Weights:
        """Return the initial statistics: arrays that are not trained, and that a loss may write. This method is
        optional."""
        return {}


class Encoder(Part, Protocol):
    """A feature extractor: it turns the connectors' output into `size` features. Its constructor may take
    `input_shape`."""

    def __call__(self, weights: Weights, inputs: Nested) -> Array:
        """Features `(B, size)` from float32 inputs `(B, ...)`."""


class Memory(Part, Protocol):
    """A recurrent cell. Its constructor may take `input_size`, and `size`, which is `network.memory_size`.

    Its state is one vector, which is zero when an episode starts. The first `size` numbers are its output.
    """

    def __call__(self, weights: Weights, x: Array, state: Array) -> Array:
        """The next state `(B, state_size)`, from this step's inputs `(B, ...)` and the last state."""

    @property
    def state_size(self) -> int:
        """The length of the state vector. The default is `size`."""
        return self.size

    def project(self, weights: Weights, features: Array) -> Array:
        """Transform the inputs in ways that need no state, which the learner does for all steps at once. By default
        they are unchanged."""
        return features


class Distribution(Protocol):
    """A policy's action distribution for a batch of observations. In a loss, arrays may have several leading axes."""

    def mode(self) -> Nested:
        """The greedy actions."""

    def sample(self, noise: Noise) -> Nested:
        """Sample actions, in NumPy. All randomness must come from `noise`, so that a run is reproducible."""

    def log_prob(self, actions: Nested) -> Array:
        """The log-probability of each action."""

    def entropy(self) -> Array: ...


class Head(Part, Protocol):
    """Turns `size` outputs of the actor into an action distribution. Its constructor may take `action_space`."""

    def __call__(self, weights: Weights, outputs: Array, masks: Array | None) -> Distribution:
        """`outputs` are `(..., size)`. If the env gives `masks`, they are `(..., choices)`, and true where legal."""


class Mounted:
    """A part in a network, among whose weights its own have a prefix."""

    def __init__(self, part: Any, kind: str, prefix: str, *parameters: str) -> None:
        self.part, self._prefix, self.title = part, prefix, f"the {kind} {type(part).__name__}"
        require_function(part, self.title, "weights", *parameters)
        if not isinstance(size := getattr(part, "size", None), int | np.integer) or size < 1:
            raise InputError(f"{self.title} needs a size, which is a whole number of 1 or more, not {size!r}")
        self.size, self._is_own = int(size), is_own(part)
        self._names: dict[str, str] = {}

    def start(self, rng: np.random.Generator) -> tuple[Weights, Weights]:
        """Its first weights and statistics, under their full names."""
        first: Weights = getattr(self.part, "initial_weights", lambda rng: {})(rng)
        trained = float_weights(first, f"the initial_weights of {self.title}")
        statistics: Weights = getattr(self.part, "initial_statistics", dict)()
        self._names = {name: self._prefix + name for name in (*trained, *statistics)}
        return (
            {self._names[name]: x for name, x in trained.items()},
            {self._names[name]: _narrow(np.array(x)) for name, x in statistics.items()},
        )

    def __call__(self, weights: Weights, *arrays: Nested, method: Callable[..., Any] | None = None) -> Any:
        own = {name: weights[full] for name, full in self._names.items()} if self._names else {}
        if not self._is_own:
            return (method or self.part.__call__)(own, *arrays)  # the bound method is the quicker call
        with self.blamed():
            result = (method or self.part)(own, *arrays)
            if isinstance(result, np.ndarray) and not isinstance(nested.leaves(arrays)[0], np.ndarray):
                raise TypeError("it returned a NumPy array to the learner")
            return result

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except (SwathError, MemoryError):
            raise
        except Exception as error:
            raise InputError(
                f"{self.title} fails: {type(error).__name__}: {str(error).partition(chr(10))[0]}; a part takes its "
                "functions from swath.namespace(x), indexes every axis, and does not branch on values"
            ) from error


def make_part(reference: Any, kind: str, built_in: Mapping[str, Any], **sizes: Any) -> Any:
    """From a name, a class, a function that makes it, or `{maker: arguments}`."""
    maker, arguments = references.split(reference)
    references.refuse_python_only(arguments, f"{kind}'s argument")
    maker = references.resolve(maker, kind, built_in) if isinstance(maker, str) else maker
    if framework_needed_by(maker):
        raise InputError(f"the {kind} is a swath.{kind.title()}; a PyTorch or JAX network goes under network.module")
    if not (inspect.isclass(maker) or inspect.isroutine(maker)):
        raise InputError(
            f"give the {kind} as its class, or as {{Class: arguments}}, so that a saved policy can rebuild it"
        )
    arguments = {name: x for name, x in sizes.items() if name in inspect.signature(maker).parameters} | arguments
    return references.call(maker, arguments, f"{kind} {maker.__name__}")


def framework_needed_by(network: Any) -> str | None:
    """For a module, a pair or a class of either. What a function makes is known only once it is called."""
    kinds = (network if inspect.isclass(network) else type(network)).__mro__
    if any(kind.__module__ == "torch.nn.modules.module" for kind in kinds):
        return "torch"
    return "jax" if hasattr(network, "apply") or isinstance(network, tuple | list) else None


def require_shape(result: Any, shape: tuple[int, ...], what: str) -> None:
    if (found := getattr(result, "shape", None)) is None or tuple(found) != shape:
        raise InputError(
            f"{what} returns {'no array' if found is None else f'the shape {tuple(found)}'}, and should {shape}"
        )


def float_weights(given: Any, what: str) -> Weights:
    try:
        return {str(name): np.array(value, np.float32) for name, value in given.items()}
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{what} must be a flat dict from names to arrays of numbers") from None


def _narrow(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float64 else x
