"""Why a task ran on the AI CPU, as far as the tables can tell."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.domain.tensors import Tensor
from opscope_engine.platforms.opstore.entries import OpEntry, TensorSpec
from opscope_engine.platforms.opstore.implementations import Variant
from opscope_engine.platforms.opstore.store import OpStore

_CONVERTIBLE = {"float16": {"float32"}, "bfloat16": {"float32"}, "float32": {"float16", "bfloat16"}}
_UNINFORMATIVE_FORMATS = {"ND", "ALL"}


class FallbackCause(StrEnum):
    """From the surest to the least sure."""

    NO_KERNEL = "no AI Core version"
    DTYPE = "unsupported dtype"
    PRECISION = "convertible dtype"
    COMBINATION = "unlisted combination"
    FORMAT = "unlisted format"
    CANNOT_TELL = "cannot tell"
    UNEXPLAINED = "unexplained"


class FallbackVerdict(Struct, frozen=True):
    op_type: str
    cause: FallbackCause
    sentence: str
    tensor: str | None = None
    """The one at fault, such as `output y`."""
    dtype: str | None = None
    supported: tuple[str, ...] = ()


class _Use(NamedTuple):
    label: str
    spec: TensorSpec
    dtype: str
    format: str | None


def judge(
    store: OpStore, soc: str | None, op_type: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> FallbackVerdict:
    entries = [e for e in store.entries(op_type, soc) if e.engine in ("AI Core", "Vector Core") and e.has_kernel]
    if not entries and not store.has_tables("AI Core", soc):
        return _cannot_tell(op_type, "its built-in AI Core tables are missing or broken")
    if not entries:
        return FallbackVerdict(op_type, FallbackCause.NO_KERNEL, f"{op_type} has no AI Core version for {soc}.")
    # A refusal falls through to the next package, so the one that comes nearest to accepting the task decides.
    verdicts = (_judge_entry(entry, store.variants(entry, soc), inputs, outputs) for entry in entries)
    return max(verdicts, key=lambda verdict: list(FallbackCause).index(verdict.cause))


def _judge_entry(
    entry: OpEntry, variants: Sequence[Variant], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> FallbackVerdict:
    op_type = entry.op_type
    if not any(tensor.dtype for tensor in (*inputs, *outputs)):
        return _cannot_tell(op_type, "the task's dtypes were not recorded")
    uses = [*_uses("input", entry.inputs, inputs), *_uses("output", entry.outputs, outputs)]
    if not uses:
        return _cannot_tell(op_type, f"its table lists no dtypes{_variant_evidence(variants, inputs)}")

    unlisted = [use for use in uses if use.dtype not in use.spec.dtypes]
    if unlisted:
        return _dtype_verdict(op_type, min(unlisted, key=_is_convertible))
    positions = [k for k in range(len(uses[0].spec.dtypes)) if all(_takes(use, k) for use in uses)]
    if not positions:
        together = ", ".join(f"{use.label} {use.dtype.upper()}" for use in uses)
        sentence = f"{op_type} on AI Core lists each dtype but not this combination ({together}), a possible cause."
        return FallbackVerdict(op_type, FallbackCause.COMBINATION, sentence)
    for use in uses:
        formats = {use.spec.formats[k] for k in positions if k < len(use.spec.formats)}
        if use.format and formats and use.format not in formats and not formats & _UNINFORMATIVE_FORMATS:
            sentence = (
                f"{op_type} on AI Core lists these dtypes, and its {use.label} as {', '.join(sorted(formats))} "
                f"and not {use.format}, which is rarely the cause, as the compiler converts formats."
            )
            return FallbackVerdict(op_type, FallbackCause.FORMAT, sentence, use.label)
    doubts = _doubts(entry)
    possible = f"; what else may apply: {', '.join(doubts)}" if doubts else ""
    sentence = f"{op_type} on AI Core lists these dtypes, so the table does not explain it{possible}."
    return FallbackVerdict(op_type, FallbackCause.UNEXPLAINED, sentence)


def _uses(side: str, specs: Sequence[TensorSpec], tensors: Sequence[Tensor]) -> list[_Use]:
    """The recorded tensors that the table lists dtypes for, each with its index in the table."""
    lists = [index for index, spec in enumerate(specs) if spec.presence == "dynamic"]
    if len(lists) == 1:
        at, length = lists[0], max(len(tensors) - len(specs) + 1, 1)
        specs = [*specs[:at], *[specs[at]] * length, *specs[at + 1 :]]
    elif lists:
        specs = specs[: lists[0] + 1]  # Where one list ends and the next begins is not recorded.
    return [
        _Use(f"{side} {spec.name}", spec, tensor.dtype, tensor.format)
        for spec, tensor in zip(specs, tensors, strict=False)
        # An absent optional input can still be recorded with a dtype.
        if tensor.dtype and spec.dtypes and (tensor.shape != () or spec.presence != "optional")
    ]


def _takes(use: _Use, position: int) -> bool:
    here = slice(position, position + 1)
    return use.spec.dtypes[here] == (use.dtype,) and use.spec.formats[here] != ("NULL",)


def _is_convertible(use: _Use) -> bool:
    return not _CONVERTIBLE.get(use.dtype, set()).isdisjoint(use.spec.dtypes)


def _dtype_verdict(op_type: str, use: _Use) -> FallbackVerdict:
    supported = tuple(use.spec.distinct_dtypes)
    sentence = (
        f"{op_type} on AI Core has no {use.dtype.upper()} {use.label}; it supports {', '.join(supported).upper()}"
    )
    cause = FallbackCause.PRECISION if _is_convertible(use) else FallbackCause.DTYPE
    ending = ", so this is not a sure cause: the compiler can convert between floats." if _is_convertible(use) else "."
    return FallbackVerdict(op_type, cause, sentence + ending, use.label, use.dtype, supported)


def _variant_evidence(variants: Sequence[Variant], inputs: Sequence[Tensor]) -> str:
    for position, tensor in enumerate(inputs):
        built = [slot for variant in variants for slot in variant[position : position + 1] if slot]
        if built and tensor.dtype and not any(slot.takes(tensor.dtype) for slot in built):
            others = ", ".join(sorted({s.accepted if s.any_of_its_width else s.dtype.upper() for s in built}))
            return f", but no prebuilt kernel takes {tensor.dtype.upper()} as input {built[0].name}, only {others}"
    return ""


def _doubts(entry: OpEntry) -> list[str]:
    doubts = {
        "its code may refuse a listed combination (needCheckSupport)": entry.flag("needCheckSupport"),
        "its code chooses the combinations (dynamicFormat)": entry.flag("dynamicFormat"),
        "it takes no dynamic shapes": not entry.flag("dynamicShapeSupport"),
        **{f"attribute {a.name} is limited to {a.allowed}": bool(a.allowed) for a in entry.attributes},
        **{f"input {spec.name} must be a constant": spec.constant for spec in entry.inputs},
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def _cannot_tell(op_type: str, why: str) -> FallbackVerdict:
    return FallbackVerdict(
        op_type, FallbackCause.CANNOT_TELL, f"The store cannot tell why {op_type} ran on AI CPU: {why}."
    )
