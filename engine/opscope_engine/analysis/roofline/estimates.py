"""The work of one operator call, estimated from its name, shapes and dtypes."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from opscope_engine.analysis.roofline import products
from opscope_engine.analysis.roofline.products import CallTensors, Formula, broadcast
from opscope_engine.domain.tensors import Shape, Tensor, dtype_bytes
from opscope_engine.platforms.op_classes import OpClass, bare_name, op_class


class WorkEstimate(NamedTuple):
    flops: float | None
    bytes: float | None
    """The least traffic: each tensor read or written once."""
    dtype: str | None
    on_matrix_unit: bool = False
    upper_bound: bool = False


_TORCH_ATTENTION = r"(scaleddotproduct\w*attention|(flash|efficient|cudnn)attention)"

# Matched against the whole name, in lower case and without namespace, underscores and version.
_FORMULAS: dict[str, Formula] = {
    r"aten::(mm|bmm|matmul|mv|intmm|scaledmm)": products.plain_matmul,
    r"aten::(addmm|baddbmm|addmv|addmmactivation)": products.biased_matmul,
    r"aten::linear|fullyconnected|dense": products.linear,
    r"(fused|quant|weightquant)?(batch)?matmul(ext)?|(fused)?gemm": products.matmul,
    r"groupedmatmul": products.grouped_matmul,
    r"aten::(cudnn|miopen|mkldnn)?(depthwise)?(conv[123]d|convolution|convdepthwise2d)": products.convolution,
    r"(fused|depthwise)?conv([123]d)?": products.convolution,
    r"(depthwise)?conv[23]dbackpropinputd?": products.convolution_input_gradient,
    r"aten::(cudnn|miopen)convolutionbackwardinput": products.convolution_input_gradient,
    r"(depthwise)?conv[23]dbackpropfilterd?": products.convolution_weight_gradient,
    r"aten::convolutionbackward": products.convolution_gradients,
    r"(prompt|incre)flashattention|(flash|fusedinfer)attentionscore": products.attention,
    rf"aten::{_TORCH_ATTENTION}(forward|forcpu)?|flashattn(varlen)?func": products.attention,
    r"flashattentionscoregrad": products.attention_gradients,
    rf"aten::{_TORCH_ATTENTION}(forcpu)?backward": products.attention_gradients_after_output,
}
_POINTWISE = (OpClass.ELEMENTWISE, OpClass.ROTARY)
_STREAMING = {
    *_POINTWISE,
    OpClass.NORMALISATION,
    OpClass.SOFTMAX,
    OpClass.REDUCTION,
    OpClass.POOLING,
    OpClass.CAST,
}
_READS_WHAT_IT_WRITES = re.compile(r"gather|(strided)?sliced?|asstrided")
_VIEWS = re.compile(r"reshape|flatten|(un)?squeeze|expanddims")
_WRITES_ITS_ARGUMENT = ("aten::copy", "aten::fill", "aten::zero")


def estimate(
    name: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], next_input: Shape = (), is_causal: bool = False
) -> WorkEstimate | None:
    """A call's work, or None for an operator with no formula, and for shapes that are unknown or do not fit it."""
    if not outputs and _ends_in_out_argument(name, inputs):
        inputs, outputs = inputs[:-1], inputs[-1:]
    call = CallTensors(
        [t for t in inputs if t.shape != ()], [t for t in outputs if t.shape != ()], next_input, is_causal
    )
    if not (call.inputs or call.outputs) or not all(t.shape and t.elements for t in (*call.inputs, *call.outputs)):
        return None
    if formula := _formula(name):
        return _product_work(formula, call)
    return _recorded_work(name, call) if call.outputs else _inferred_work(name, call)


def _ends_in_out_argument(name: str, inputs: Sequence[Tensor]) -> bool:
    """`torch.mul(x, 2, out=y)` records `y` as an input."""
    fits = len(inputs) >= 3 and inputs[-2].shape == () and inputs[-1].shape == inputs[0].shape
    return fits and name.startswith("aten::") and op_class(name) is OpClass.ELEMENTWISE


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    return re.sub(r"_|v\d$", "", bare_name(name).lower())


@lru_cache(maxsize=4096)
def _formula(name: str) -> Formula | None:
    return next((formula for names, formula in _FORMULAS.items() if re.fullmatch(names, _key(name))), None)


def _product_work(formula: Formula, call: CallTensors) -> WorkEstimate | None:
    product = formula(call) if len(call.inputs) >= 2 else None
    if product is None:
        return None
    outputs = call.outputs or [Tensor((int(product.output_elements),), product.operand.dtype)]
    return WorkEstimate(product.flops, _bytes(*call.inputs, *outputs), product.operand.dtype, True, product.upper_bound)


def _recorded_work(name: str, call: CallTensors) -> WorkEstimate | None:
    kind, dtype = op_class(name), (call.inputs or call.outputs)[0].dtype
    if kind is OpClass.FILL:
        return WorkEstimate(None, _bytes(*call.outputs), dtype)
    if _READS_WHAT_IT_WRITES.fullmatch(_key(name)):
        return WorkEstimate(None, _bytes(*call.outputs, *call.outputs), dtype)
    if kind in {*_STREAMING, OpClass.OPTIMIZER, OpClass.COPY} or (
        kind is OpClass.LAYOUT and not _VIEWS.fullmatch(_key(name))
    ):
        flops = sum(tensor.elements for tensor in call.outputs) if kind in _POINTWISE else None
        return WorkEstimate(flops, _bytes(*call.inputs, *call.outputs), dtype)
    return None


def _inferred_work(name: str, call: CallTensors) -> WorkEstimate | None:
    """For the frameworks, which record no outputs. A custom operator may take its outputs as inputs, so it has none."""
    kind, key = op_class(name), _key(name)
    largest = max(call.inputs, key=lambda tensor: tensor.elements)
    if key in _WRITES_ITS_ARGUMENT:
        return WorkEstimate(None, _bytes(*call.inputs), largest.dtype)
    if (
        kind not in _STREAMING
        or kind is OpClass.CAST
        or re.match(r"(?!aten::)\w*::|triton|aten::(select|foreach)", key)
    ):
        return None
    if kind in _POINTWISE:
        shape = broadcast([tensor.shape or () for tensor in call.inputs])
        if shape is None:
            return None
        return WorkEstimate(math.prod(shape), _bytes(*call.inputs, Tensor(shape, largest.dtype)), largest.dtype)
    outputs = [] if kind in (OpClass.REDUCTION, OpClass.POOLING) else [largest]
    return WorkEstimate(None, _bytes(*call.inputs, *outputs), largest.dtype)


def _bytes(*tensors: Tensor) -> float | None:
    total = 0.0
    for tensor in tensors:
        if (width := dtype_bytes(tensor.dtype)) is None:
            return None
        total += width * tensor.elements
    return total
