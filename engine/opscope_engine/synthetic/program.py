"""One training step of a small transformer, as the calls that the host makes in order."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from opscope_engine.synthetic.kernels import KernelSpec, attention, copy_to_device, matmul, on_aicpu, vector
from opscope_engine.synthetic.spec import JobSpec

_TOKENS, _HIDDEN, _HEADS, _FFN, _VOCABULARY = 4096, 2048, 16, 5632, 32_003
_STATE = (_TOKENS, _HIDDEN)
_LAYER_WEIGHTS = 4 * _HIDDEN * _HIDDEN + 3 * _HIDDEN * _FFN
_EMBEDDING_WEIGHTS = _VOCABULARY * _HIDDEN
_MOST_BUCKETS = 4

_STEP = "train.py(58): train_step"
_MODEL = (_STEP, "nn.Module: Transformer_0", "model.py(141): forward")
_LOSS = (_STEP, "train.py(31): masked_loss")
_BACKWARD = (_STEP, "torch/_tensor.py(581): backward")
_CLIP = (_STEP, "train.py(44): clip_gradients")
_OPTIMIZER = (_STEP, "torch/optim/adamw.py(220): step")


class Collective(Struct, frozen=True):
    op: str
    role: str
    """`dp`: among the ranks of a stage. `pp`: between each of them and its twin in the next stage."""
    bytes: int
    blocks: bool = True
    """Whether later kernels wait for it."""


class ProgramCall(Struct, frozen=True):
    operator: str
    frames: tuple[str, ...]
    """The main thread's Python stack, outermost first."""
    work: KernelSpec | Collective | None = None
    stage: int | None = None
    """None is every stage."""
    host_ns: int = 45_000
    compile_ns: int = 0
    """What it costs besides, in a warm-up step."""
    synchronises: bool = False
    forward: int | None = None
    """The place in the program of the call that this is the backward pass of."""


LOAD_BATCH = ProgramCall(
    "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
    ("torch/utils/data/dataloader.py(701): __next__",),
    host_ns=6_000_000,
)


def weights(spec: JobSpec) -> int:
    """About how many a rank holds."""
    return spec.layers * _LAYER_WEIGHTS + _EMBEDDING_WEIGHTS


def step_program(spec: JobSpec) -> list[ProgramCall]:
    """The calls of all stages, in an order in which each depends only on earlier ones."""
    forward = [LOAD_BATCH, *_forward(spec)]
    program = [*forward, *_backward(spec, forward), *_update(spec)]
    alone = spec.ranks_per_stage == 1
    return [call for call in program if not (alone and isinstance(call.work, Collective) and call.work.role == "dp")]


def _forward(spec: JobSpec) -> Iterator[ProgramCall]:
    yield ProgramCall("aten::copy_", (_STEP, "train.py(22): to_device"), copy_to_device((2, _TOKENS), 350_000))
    lookup = vector("GatherV2", (_VOCABULARY, _HIDDEN), (_TOKENS,), output=_STATE)
    yield ProgramCall("aten::embedding", (*_MODEL, "nn.Module: Embedding_0"), replace(lookup, dur_ns=48_000), stage=0)
    for stage in range(spec.stages):
        if stage:
            handover = Collective("batchSendRecv", "pp", 2 * _TOKENS * _HIDDEN)
            yield ProgramCall("c10d::send", (_STEP, "pipeline.py(77): exchange"), handover, stage - 1)
        for layer in range(spec.layers):
            yield from (replace(call, stage=stage) for call in _layer(stage * spec.layers + layer))
    last, logits = spec.stages - 1, (_TOKENS, _VOCABULARY)
    # A longer step needs a longer stall to stand out.
    compile_ns = 16_000_000 * max(3, spec.layers)
    head = (*_MODEL, f"nn.Module: Linear_{4 * spec.stages * spec.layers}")
    yield ProgramCall("aten::mm", head, matmul(_TOKENS, _HIDDEN, _VOCABULARY), last)
    yield ProgramCall(
        "aten::index_put_", _LOSS, on_aicpu("IndexPut", (_TOKENS,), 2_900_000), last, compile_ns=compile_ns
    )
    yield ProgramCall("aten::_to_copy", _LOSS, vector("Cast", logits), last)
    yield ProgramCall("aten::_log_softmax", _LOSS, vector("LogSoftmaxV2", logits, vec=0.86, dtype="FLOAT"), last)


def block_frame(layer: int) -> str:
    return f"nn.Module: Block_{layer}"


def _layer(number: int) -> Iterator[ProgramCall]:
    block = (*_MODEL, block_frame(number), "model.py(102): forward")
    mixing = (*block, f"nn.Module: Attention_{number}", "model.py(48): forward")
    feeding = (*block, f"nn.Module: FeedForward_{number}", "model.py(79): forward")

    def norm(nth: int) -> ProgramCall:
        frames = (*block, f"nn.Module: RMSNorm_{2 * number + nth}")
        return ProgramCall("npu::npu_rms_norm", frames, vector("RmsNorm", _STATE, (_HIDDEN,), vec=0.78))

    def linear(frames: tuple[str, ...], nth: int, width_in: int, width_out: int) -> ProgramCall:
        frames = (*frames, f"nn.Module: Linear_{4 * number + nth}")
        return ProgramCall("aten::mm", frames, matmul(_TOKENS, width_in, width_out))

    residual = ProgramCall("aten::add", block, vector("Add", _STATE, _STATE))
    yield norm(0)
    yield linear(mixing, 0, _HIDDEN, 3 * _HIDDEN)
    yield ProgramCall("aten::contiguous", mixing, vector("Transpose", (_TOKENS, 3 * _HEADS, _HIDDEN // _HEADS)))
    yield ProgramCall(
        "npu::npu_fusion_attention", mixing, attention((1, _HEADS, _TOKENS, _HIDDEN // _HEADS), backward=False)
    )
    yield linear(mixing, 1, _HIDDEN, _HIDDEN)
    yield residual
    yield norm(1)
    yield linear(feeding, 2, _HIDDEN, 2 * _FFN)
    yield ProgramCall(
        "npu::npu_swiglu", feeding, vector("SwiGlu", (_TOKENS, 2 * _FFN), output=(_TOKENS, _FFN), vec=0.84)
    )
    yield linear(feeding, 3, _FFN, _HIDDEN)
    yield residual


def _backward(spec: JobSpec, forward: list[ProgramCall]) -> Iterator[ProgramCall]:
    """The forward calls in reverse, with gradients reduced in buckets while the pass goes on."""
    buckets = min(spec.layers, _MOST_BUCKETS)
    edges = [spec.layers * bucket // buckets for bucket in range(buckets + 1)]
    bucket_layers = {first: stop - first for first, stop in pairwise(edges)}
    for place, call in reversed(list(enumerate(forward))):
        if isinstance(call.work, Collective):
            yield call
        elif call.work:
            for kernel in _gradients(call.work):
                yield ProgramCall(call.operator, _BACKWARD, kernel, call.stage, forward=place)
            module, _, number = call.frames[-1].rpartition("_")
            starts_layer = module.endswith("RMSNorm") and int(number) % 2 == 0
            if starts_layer and (layers := bucket_layers.get(int(number) // 2 % spec.layers)):
                bucket = Collective("allReduce", "dp", 2 * layers * _LAYER_WEIGHTS, blocks=False)
                yield ProgramCall("c10d::allreduce_", _BACKWARD, bucket, call.stage)
    for stage in range(spec.stages):
        yield ProgramCall("c10d::allreduce_", _BACKWARD, Collective("allReduce", "dp", 2 * _EMBEDDING_WEIGHTS), stage)


def _gradients(kernel: KernelSpec) -> list[KernelSpec]:
    if kernel.unit == "AI_CORE":
        (m, k), (_, n) = kernel.inputs
        return [matmul(m, n, k), matmul(k, m, n)]
    if kernel.unit == "MIX_AIC":
        return [attention(kernel.output, backward=True)]
    if kernel.op_type in ("RmsNorm", "SwiGlu", "LogSoftmaxV2", "GatherV2"):
        op_type = f"{kernel.op_type}Grad"
        return [replace(kernel, op_type=op_type, api=f"aclnn{op_type}", dur_ns=2 * kernel.dur_ns)]
    return [kernel] if kernel.unit == "AI_VECTOR_CORE" else []


def _update(spec: JobSpec) -> Iterator[ProgramCall]:
    """Reading the gradient norm drains the device, so the small kernels after it wait for the host."""
    yield ProgramCall("aten::linalg_vector_norm", _CLIP, vector("LpNormV2", (_EMBEDDING_WEIGHTS,), output=(1,)))
    for stage in range(spec.stages):
        yield ProgramCall("c10d::allreduce_", _CLIP, Collective("allReduce", "dp", 4), stage)
    yield ProgramCall("aten::item", _CLIP, synchronises=True)
    for _ in range(spec.layers):
        for operator, op_type in (("aten::mul_", "Mul"), ("aten::addcmul_", "Addcmul"), ("aten::sqrt", "Sqrt")):
            yield ProgramCall(operator, _OPTIMIZER, vector(op_type, (_HIDDEN,), dtype="FLOAT"), host_ns=140_000)
    for size in (*[_LAYER_WEIGHTS] * spec.layers, _EMBEDDING_WEIGHTS):
        yield ProgramCall("npu::npu_apply_adam_w", _OPTIMIZER, vector("ApplyAdamWV2", *[(size,)] * 3, dtype="FLOAT"))
    yield ProgramCall("aten::item", ("train.py(66): log_loss",), synchronises=True)
