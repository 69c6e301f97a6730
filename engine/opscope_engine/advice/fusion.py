"""Rules about work that is spelt out in several kernels, where one fused kernel exists."""

from collections.abc import Callable

from opscope_engine.advice.case import Case, device, shapes
from opscope_engine.advice.finding import Evidence
from opscope_engine.advice.kernel_rule import KernelRule, op_types, types_sql
from opscope_engine.advice.kernel_scan import Test, letter, one_of
from opscope_engine.advice.workload import workload
from opscope_engine.platforms.op_classes import OpClass

LEAST_VOCABULARY = 8000

_FUSED_LOSS_GAIN = 0.6
_FIRST_SHAPE = "split(split_part(input_shapes, ';', 1), ',')"
_EXPONENTIAL = "^exp$|exp_kernel"
_COMPILE = "Let torch.compile fuse them"


def _has(wanted: str) -> Callable[[Case], bool]:
    """Whether any operator is one of the letters without which a run need not be searched for."""
    return lambda case: any(letter(name) in wanted for name in op_types(case))


# The functions of torch are those of 2.14.1, nn/functional.py; of torch_npu, 2.15.0, _op_plugin_docs.py; of
# MindSpore, 2.10.0, ops; and of Liger Kernel, 0.8.7, transformers/__init__.py.


@KernelRule.of(
    "unfused-attention",
    {
        "pytorch": "Replace the two matmuls and the softmax by torch.nn.functional.scaled_dot_product_attention.",
        "torch_npu": "Replace the two matmuls and the softmax by torch_npu.npu_fusion_attention.",
        "mindspore Ascend": "Replace the two matmuls and the softmax by mindspore.ops.flash_attention_score.",
        "any": "Replace the two matmuls and the softmax by a fused attention kernel.",
    },
    "With 16-bit inputs it never writes the scores to memory, so it cannot return them.",
    needs=[device, _has("Sx")],
)
def unfused_attention(case: Case) -> Test:
    """A classifier's softmax also lies between two matmuls, but it has no axis for heads, and no scale or mask."""
    softmax = f"({types_sql(case, OpClass.SOFTMAX)} OR {types_sql(case, named=_EXPONENTIAL)})"
    unshaped = types_sql(case, named="batch_?matmul|mulfunctor|^muls?$|div|mask|where")
    telling = f"if(input_shapes IS NULL, {unshaped}, {softmax} AND len({_FIRST_SHAPE}) >= 3)"
    return Test("Attention is not fused", task=telling, sequence="k{0,2}M[k*/+e]{0,8}(S|s[+e]xs/)[k*/e]{0,6}M")


@KernelRule.of(
    "unfused-norm",
    {
        "pytorch": f"{_COMPILE}, or call torch.nn.functional.rms_norm, or layer_norm if the mean is subtracted.",
        "torch_npu": "Call torch_npu.npu_rms_norm, or torch.nn.functional.layer_norm if the mean is subtracted.",
        "mindspore Ascend": "Call mindspore.ops.rms_norm, or layer_norm if the mean is subtracted.",
        "any": "Use a fused norm kernel.",
    },
    needs=[device, _has("r")],
)
def unfused_norm(_: Case) -> Test:
    """A square, its mean, an epsilon, a root, and the scaling by that and by the weight."""
    return Test("Norms are not fused", sequence=r"k?[p*]m\+?r[*/]k?\*?")


@KernelRule.of(
    "unfused-rotary",
    {
        "pytorch": f"{_COMPILE}, or call a fused kernel such as Liger Kernel's liger_rotary_pos_emb.",
        # MindSpeed fad5ae8, docs/en/features/rotary-embedding.md
        "torch_npu megatron": "Pass MindSpeed --use-fused-rotary-pos-emb, with --position-embedding-type rope.",
        "torch_npu": "Call torch_npu.npu_rotary_mul.",
        "any": "Use a fused rotary kernel.",
    },
    needs=[device, _has("n")],
)
def unfused_rotary(_: Case) -> Test:
    """`x * cos + cat(-x2, x1) * sin`."""
    return Test("Rotary embeddings are not fused", sequence=r"\*?k{0,2}nk{0,2}c\*{1,2}\+")


@KernelRule.of(
    "unfused-cross-entropy",
    {
        # megatron-core 0.16.1, model_parallel_config.py; Megatron-LM 000c4ac refuses it in deterministic mode.
        "pytorch megatron": "Pass --cross-entropy-loss-fusion, unless the run must be deterministic.",
        "pytorch": "Fuse the loss with the output layer, so that the logits are never stored whole: "
        "LigerFusedLinearCrossEntropyLoss in Liger Kernel does that.",
        "torch_npu": "Where the vocabulary is not split over ranks, call torch_npu.npu_cross_entropy_loss on the "
        "logits as tokens × vocabulary.",
        "any": "Use a fused cross-entropy, which reads the logits once.",
    },
    needs=[device, lambda case: "training" in workload(case.selection.whole), shapes],
)
def unfused_cross_entropy(case: Case) -> Test | None:
    """The passes over the logits, which are known by an exponential or a likelihood over a very long last axis."""
    width = f"TRY_CAST({_FIRST_SHAPE}[-1] AS BIGINT)"
    vocabulary = case.selection.value(f"""
        SELECT max({width}) FROM task_sums
        WHERE {types_sql(case, named=f"{_EXPONENTIAL}|nll_?loss")} AND len({_FIRST_SHAPE}) >= 2""")
    if (vocabulary or 0) < LEAST_VOCABULARY:
        return None
    passes = f"NOT {types_sql(case, OpClass.MATMUL, OpClass.OPTIMIZER)} AND NOT {types_sql(case, named='trans_?data')}"
    fault = Evidence("it is one of several passes over logits of {vocabulary} classes", vocabulary=vocabulary)
    wide = f"SELECT DISTINCT input_shapes FROM task_sums WHERE len({_FIRST_SHAPE}) >= 2 AND {width} = {vocabulary}"
    logits = f"{one_of('input_shapes', sorted(text for (text,) in case.selection.rows(wide)))} AND {passes}"
    return Test("Cross-entropy is not fused", logits, saving=str(_FUSED_LOSS_GAIN), figures=lambda _: fault)
