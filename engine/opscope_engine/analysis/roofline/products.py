"""FLOPs of the operators that run on matrix units. Each formula gives None for shapes that do not fit it."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from opscope_engine.domain.tensors import Shape, Tensor


class CallTensors(NamedTuple):
    """The tensors of one call, without scalars and absent inputs."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    next_input: Shape = ()
    """What the next operator read first. It stands in for a convolution's unrecorded output."""
    is_causal: bool = False


class Product(NamedTuple):
    flops: float
    output_elements: float
    operand: Tensor
    """The tensor whose dtype chooses the peak."""
    upper_bound: bool = False


Formula = Callable[[CallTensors], Product | None]

_NZ_PADDING = 32
_CHANNELS_LAST = ("NHWC", "NDHWC")
_CHANNELS_SPLIT = {"NC1HWC0": 1, "NDC1HWC0": 2}


def matmul(call: CallTensors, grouped: bool = False) -> Product | None:
    """Transposes are not recorded, so K is found by elimination."""
    left, right = call.inputs[:2]
    a, b = _matrix(left), _matrix(right)
    if not call.outputs or min(len(a), len(b), len(out := _matrix(call.outputs[0]))) < 2:
        shared = set(a[-2:]) & set(b[-2:])
        product = _contract(left, right, min(shared)) if shared else None
        return product and product._replace(upper_bound=len(shared) > 1)

    tile = _NZ_PADDING if "FRACTAL_NZ" in (left.format, right.format, call.outputs[0].format) else 1

    def tiles(*sizes: int) -> list[int]:
        return [-(-size // tile) for size in sizes]

    m, n = out[-2:]
    for rows, k in (a[-2:], a[:-3:-1]):
        if tiles(rows) == tiles(m) and tiles(k, n) in (tiles(*b[-2:]), tiles(*b[:-3:-1])):
            # Groups share out the rows of one product, and need not use them all.
            batch = 1 if grouped else math.prod(out[:-2])
            return Product(2 * batch * m * n * k, math.prod(out), left, upper_bound=grouped)
    return None


def grouped_matmul(call: CallTensors) -> Product | None:
    return matmul(call, grouped=True) if call.outputs else None


def plain_matmul(call: CallTensors) -> Product | None:
    """PyTorch records its operands as they multiply."""
    left, right = call.inputs[:2]
    k = _matrix(left)[-1]
    return _contract(left, right, k) if k == _matrix(right)[-2:][0] else None


def biased_matmul(call: CallTensors) -> Product | None:
    """The bias comes first."""
    return plain_matmul(call._replace(inputs=call.inputs[-2:]))


def linear(call: CallTensors) -> Product | None:
    x, weight = call.inputs[:2]
    n, k = _matrix(weight)[0], _matrix(weight)[-1]
    return None if x.elements % k else Product(2 * x.elements * n, x.elements // k * n, x)


def _contract(left: Tensor, right: Tensor, k: int) -> Product | None:
    a, b = _matrix(left), _matrix(right)
    batch = broadcast([a[:-2], b[:-2]])
    if batch is None:
        return None
    outputs = math.prod(batch) * (math.prod(a[-2:]) // k) * (math.prod(b[-2:]) // k)
    return Product(2 * outputs * k, outputs, left)


def _matrix(tensor: Tensor) -> Shape:
    shape = tensor.shape or ()
    if tensor.format == "FRACTAL_NZ" and len(shape) >= 4:
        *batch, column_tiles, row_tiles, rows, columns = shape
        return (*batch, row_tiles * rows, column_tiles * columns)
    return shape


def broadcast(shapes: Sequence[Shape]) -> Shape | None:
    sizes = [
        {shape[-axis] for shape in shapes if len(shape) >= axis} - {1} for axis in range(max(map(len, shapes)), 0, -1)
    ]
    return None if any(len(size) > 1 for size in sizes) else tuple(max(size, default=1) for size in sizes)


def convolution(call: CallTensors) -> Product | None:
    """Every weight is applied once at each output position, whatever the stride, dilation and groups."""
    x, weight = call.inputs[:2]
    if min(len(x.shape or ()), len(weight.shape or ())) < 3:
        return None
    if call.outputs:
        # A transposed convolution applies them at each input position, and has fewer of those.
        return Product(2 * min(_positions(x), _positions(call.outputs[0])) * weight.elements, 0, x)
    filters = _matrix(weight)[0]
    if x.format in _CHANNELS_LAST and filters == 1:
        filters = _matrix(weight)[-1]  # A depthwise weight is 1 x H x W x C.
    y = x._replace(shape=call.next_input)
    follows = len(call.next_input) == len(_matrix(x)) and call.next_input[0] == _matrix(x)[0]
    known = follows and y.elements == filters * _positions(y)
    positions = min(_positions(x), _positions(y)) if known else _positions(x)
    return Product(2 * positions * weight.elements, positions * filters, x, upper_bound=not known)


def convolution_input_gradient(call: CallTensors) -> Product | None:
    tensors = _images(call)
    if len(tensors) != 2:
        return None
    # CANN takes the weight first. The frameworks, which record no outputs, take it last.
    weight_last = not call.outputs or (tensors[1].format or "").startswith("FRACTAL_Z")
    gradient, weight = tensors if weight_last else tensors[::-1]
    return Product(2 * _positions(gradient) * weight.elements, _positions(gradient) * _matrix(weight)[1], gradient)


def convolution_weight_gradient(call: CallTensors) -> Product | None:
    tensors = _images(call)
    if len(tensors) != 2 or not call.outputs:
        return None
    return Product(2 * min(map(_positions, tensors)) * call.outputs[0].elements, 0, tensors[0])


def convolution_gradients(call: CallTensors) -> Product | None:
    """An upper bound, as a first or frozen layer computes only one of the two."""
    if len(tensors := _images(call)) != 3:
        return None
    gradient, x, weight = tensors
    flops = 4 * min(_positions(gradient), _positions(x)) * weight.elements
    return Product(flops, x.elements + weight.elements, x, upper_bound=True)


def _images(call: CallTensors) -> list[Tensor]:
    return [tensor for tensor in call.inputs if len(tensor.shape or ()) >= 3]


def _positions(image: Tensor) -> int:
    """Its elements over its channels."""
    shape = image.shape or ()
    if len(shape) < 3:
        return image.elements
    if image.format in _CHANNELS_SPLIT and len(shape) >= 5:
        return image.elements // (shape[_CHANNELS_SPLIT[image.format]] * shape[-1])
    return image.elements // shape[-1 if image.format in _CHANNELS_LAST else 1]


def attention(call: CallTensors, passes: float = 1) -> Product | None:
    """Dense attention over the longest axis that could be the sequence: layouts are not recorded.

    Of masks only the causal one is, which leaves half of a square.
    """
    if len(call.inputs) < 3:
        return None
    q, k, v = map(_matrix, call.inputs[:3])
    if len(q) not in (3, 4) or len(k) != len(q) or k[:-1] != v[:-1] or q[-1] % k[-1]:
        return None
    if q[0] != k[0] and (len(q) == 4 or q[1] != k[1]):
        return None  # A paged cache, whose shape does not say how much of it is read.
    query, value_width = call.inputs[0], v[-1] / k[-1]
    flops = 2 * query.elements * max(k[-3:-1]) * (1 + value_width) * passes
    if call.is_causal and max(q[-3:-1]) == max(k[-3:-1]):
        flops /= 2
    outputs = query.elements * value_width if passes == 1 else sum(tensor.elements for tensor in call.inputs[:3])
    return Product(flops, outputs, query, upper_bound=True)


def attention_gradients(call: CallTensors) -> Product | None:
    """Five products where the forward pass has two."""
    return attention(call, passes=2.5)


def attention_gradients_after_output(call: CallTensors) -> Product | None:
    """PyTorch puts the output's gradient first."""
    return attention_gradients(call._replace(inputs=call.inputs[1:]))
