"""PyTorch's side of the seam."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from swath import nested
from swath.errors import InputError
from swath.frameworks import LEAST_VARIANCE
from swath.frameworks.folding import folded_images, folded_kernel
from swath.nested import Array, Nested, Weights

xp = array_api_compat.torch
matmul = torch.matmul
relu = torch.relu
sigmoid = torch.sigmoid
split_sizes = torch.split
stop_gradient = torch.detach
_LARGE = 1 << 22
"""Rows times weights, from which a matrix product is quicker in oneDNN."""
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


_onednn_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None) if torch.backends.mkldnn.is_available() else None


class _OneDnnDense(torch.autograd.Function):
    """PyTorch multiplies matrices with MKL, which on AMD's CPUs takes twice as long as its own oneDNN."""

    @staticmethod
    def forward(context: Any, x: Array, weight: Array, bias: Array | None) -> Array:
        assert _onednn_linear is not None
        context.save_for_backward(x, weight)
        return _onednn_linear(x, weight.T, None if bias is None else bias.contiguous(), "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[Array | None, ...]:
        (x, weight), needed = context.saved_tensors, context.needs_input_grad
        product: Any = _OneDnnDense.apply
        return (
            product(gradient, weight.T, None) if needed[0] else None,
            product(x.T, gradient, None) if needed[1] else None,
            gradient.sum(0) if needed[2] else None,
        )


def dense(x: Array, weight: Array, bias: Array) -> Array:
    if x.ndim != 2 or weight.ndim != 2:
        return x @ weight + bias
    if x.shape[0] * weight.numel() >= _LARGE and _is_for_onednn(x) and bias.ndim == 1:
        return _OneDnnDense.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return torch.addmm(bias, x, weight)


def stacked(layers: Callable[[Weights, Array], Array], weights: Weights, x: Array) -> Array:
    if x.shape[-2] * max(each.numel() // len(each) for each in weights.values()) < _LARGE or not _is_for_onednn(x):
        return layers(weights, x)
    # oneDNN takes no stacks, and is faster even so.
    apart = {name: (each if name.endswith("weight") else each.squeeze(1)).unbind() for name, each in weights.items()}
    inputs = x.unbind() if x.ndim == 3 else [x] * len(next(iter(weights.values())))
    return torch.stack([layers({name: each[i] for name, each in apart.items()}, own) for i, own in enumerate(inputs)])


def _is_for_onednn(x: Array) -> bool:
    return _onednn_linear is not None and x.is_cpu and x.dtype == torch.float32


def standardized(x: Array) -> Array:
    return torch.layer_norm(x, x.shape[-1:], eps=LEAST_VARIANCE)


def log_softmax(logits: Array) -> Array:
    if logits.shape[-1] >= 16 or not logits.is_cpu:
        return torch.log_softmax(logits, -1)
    # Along a short last axis the CPU's kernel handles one row at a time.
    return torch.log_softmax(logits.movedim(-1, 0), 0).movedim(0, -1)


class _NumPyTanh(torch.autograd.Function):
    """On a CPU, NumPy's tanh can be five times as fast as PyTorch's, which then takes a quarter of a step."""

    @staticmethod
    def forward(context: Any, x: Array) -> Array:
        context.save_for_backward(result := torch.from_numpy(np.tanh(x.detach().numpy())))
        return result

    @staticmethod
    def backward(context: Any, gradient: Array) -> Array:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def tanh(x: Array) -> Array:
    if x.is_cpu and x.numel() >= 1 << 14:
        return _NumPyTanh.apply(x)  # type: ignore[no-untyped-call]
    return torch.tanh(x)


def huber(errors: Array) -> Array:
    """The kernel behind `huber_loss(..., reduction="none")`, which spends as long again in Python."""
    return torch._C._nn.huber_loss(errors, torch.zeros_like(errors), 0)  # type: ignore[arg-type]


def pick(values: Array, indices: Array) -> Array:
    if indices.shape != values.shape[:-1]:  # gather would silently leave rows out
        shape = torch.broadcast_shapes(indices.shape, values.shape[:-1])
        values, indices = values.expand(*shape, -1), indices.expand(shape)
    indices = indices if indices.dtype is torch.int64 else indices.long()
    return values.gather(-1, indices.unsqueeze(-1)).squeeze(-1)


def split(x: Array, parts: int) -> tuple[Array, ...]:
    return torch.chunk(x, parts, dim=-1)


def convolve(x: Array, kernel: Array, bias: Array, stride: int, padding: int) -> Array:
    if x.is_cpu and stride > 1 and x.shape[-1] < 16:
        x, kernel, stride = folded_images(x, len(kernel), stride), folded_kernel(kernel, stride), 1
    x = x.contiguous().to(kernel.dtype)  # channels last, for which oneDNN need not reorder them
    images = torch.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), bias, stride, padding)
    return images.permute(0, 2, 3, 1)


def reached(function: Callable[[Weights], Nested], weights: Weights) -> tuple[set[str], Nested]:
    leaves = [x.requires_grad_() for x in weights.values()]
    value, _ = result = function(weights)
    parts = torch.autograd.grad(value, leaves, retain_graph=True, allow_unused=True) if value.requires_grad else ()
    return {name for name, part in zip(weights, parts, strict=False) if part is not None}, result


def scan(step: Callable[[Array, Nested], Array], state: Array, inputs: tuple[Array, ...]) -> Array:
    # unbind has one backward node, where indexing would fill a whole tensor of zeros for each step.
    steps = zip(*[each.unbind() for each in inputs], strict=True)
    return torch.stack([state := step(state, each) for each in steps])


_average: ContextVar[Callable[[Array], Array] | None] = ContextVar("average", default=None)


@contextmanager
def averaging(mean_over_learners: Callable[[Array], Array]) -> Iterator[None]:
    """Within this, masked means are shares of the mean over all learners' steps."""
    token = _average.set(mean_over_learners)
    try:
        yield
    finally:
        _average.reset(token)


def shared_count(count: Array) -> Array:
    return count if (average := _average.get()) is None else average(count)


def zeros(like: Nested, size: int, device: Any) -> Nested:
    return nested.map_leaves(
        lambda x: x.new_zeros((size, *x.shape[1:])), to_device(nested.take(like, slice(0)), device)
    )


def take(array: Array, rows: Array) -> Array:
    """Each of these takes half the time of indexing."""
    if array.ndim == 1 and rows.dtype == torch.int64 and array.dtype not in _WIDE_UNSIGNED:
        return array.take(rows)
    return torch.embedding(array, rows) if array.ndim == 2 else array[rows]


def gather(columns: Nested, rows: Array) -> Nested:
    return to_numpy(nested.map_leaves(lambda x: x.index_select(0, to_device(rows, x.device)), columns))


def assign(columns: Nested, rows: Array, values: Nested) -> Nested:
    def write(x: Array, new: Array) -> Array:
        return x.index_copy_(0, to_device(rows, x.device), to_device(new, x.device).to(x.dtype))

    return nested.map_leaves(write, columns, values)


def compiled(function: Callable[..., Any], convolves_on: Any = None) -> Callable[..., Any]:
    return torch.no_grad()(function)


def find_device(name: str) -> Any:
    if name == "gpu" and not torch.cuda.is_available():
        raise InputError("PyTorch finds no gpu device; use device: auto, or install PyTorch for it")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


own_device = find_device


def name_of(device: Any) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


def to_device(value: Nested, device: Any) -> Nested:
    def move(leaf: Any) -> Array:
        if not isinstance(leaf, torch.Tensor):
            if type(leaf) is not np.ndarray or not leaf.flags.carray or leaf.dtype == np.float64:
                # from_numpy takes neither read-only arrays nor negative strides.
                leaf = np.asarray(leaf)
                leaf = leaf.astype(np.float32 if leaf.dtype == np.float64 else leaf.dtype, order="C")
            leaf = torch.from_numpy(leaf)
        return leaf if to_cpu and leaf.is_cpu else leaf.to(device)

    to_cpu = getattr(device, "type", device) == "cpu"
    return nested.map_leaves(move, value)


def to_numpy(value: Nested) -> Nested:
    return nested.map_leaves(lambda leaf: leaf.detach().cpu().numpy(), value)
