"""A strided convolution as one that moves by one, over more channels. A CPU's kernels are slow on few channels."""

from swath.frameworks import namespace
from swath.nested import Array


def folded_images(x: Array, size: int, stride: int) -> Array:
    """Each block of `stride` × `stride` pixels as one. The kernel's `size` is a multiple of the stride."""
    if stride == 1:
        return x
    height, width = (((side - size) // stride * stride + size) // stride for side in x.shape[1:3])
    blocks = x[:, : height * stride, : width * stride].reshape(len(x), height, stride, width, -1)
    return namespace(x).permute_dims(blocks, (0, 1, 3, 2, 4)).reshape(len(x), height, width, -1)


def folded_kernel(kernel: Array, stride: int) -> Array:
    size, filters = len(kernel) // stride, kernel.shape[-1]
    blocks = kernel.reshape(size, stride, size, -1, filters)
    return namespace(kernel).permute_dims(blocks, (0, 2, 1, 3, 4)).reshape(size, size, -1, filters)
