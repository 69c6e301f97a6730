"""What serving engines say about a step in the name of its range, and attention kernels in theirs."""

import re

from msgspec import Struct
from msgspec.structs import astuple

from opscope_engine.platforms.op_classes import whole_words, words_of

RANGE_PREFIXES = ("execute_", "step[", "[Executor] _forward_step")
"""Of vLLM, SGLang and TensorRT-LLM."""

_N = r"(\d{1,12})"
_VLLM = re.compile(rf"execute_(?:\d+_)?context_{_N}\((?:sq)?{_N}[^)]*\)_generation_{_N}\((?:sq)?{_N}")
_OLD_VLLM = re.compile(rf"execute_new_{_N}_cached_{_N}")
_SGLANG = re.compile(rf"step\[(\w+) bs={_N}(?: toks={_N})?")
_TENSORRT = re.compile(rf"\[Executor\] _forward_step(?: \d+)?: {_N} ctx reqs, (?:{_N} ctx tokens, )?{_N} gen reqs")

# FlashInfer and FlashAttention also run their prefill kernels on decode steps, so only these names are sure.
_KERNEL_PHASES = {
    "decode": whole_words(
        r"incre flash attention|paged attention|(batch|single) decode|(mla|pa) decode|decode attention"
    ),
    "prefill": whole_words(r"prompt flash attention|context attention|fmha batch prefill|mla ?prefill\w*"),
}


class Batch(Struct, frozen=True):
    """The requests of one serving step. A count that was not recorded is None."""

    phase: str | None
    """prefill, decode or mixed."""
    requests: int | None = None
    tokens: int | None = None
    prefill_requests: int | None = None
    prefill_tokens: int | None = None
    decode_requests: int | None = None
    decode_tokens: int | None = None

    @staticmethod
    def of(prefill_requests: int, prefill_tokens: int | None, decode_requests: int, decode_tokens: int) -> "Batch":
        phases = {(True, True): "mixed", (True, False): "prefill", (False, True): "decode"}
        prefill_tokens = prefill_tokens if prefill_requests else 0
        tokens = None if prefill_tokens is None else prefill_tokens + decode_tokens
        counts = prefill_requests, prefill_tokens, decode_requests, decode_tokens
        return Batch(phases.get((prefill_requests > 0, decode_requests > 0)), sum(counts[::2]), tokens, *counts)

    @property
    def detail(self) -> int:
        """How many of its facts are known."""
        return sum(value is not None for value in astuple(self))


def batch_of_range(name: str) -> Batch | None:
    """None for a range that is no serving step."""
    if found := _VLLM.match(name):
        return Batch.of(*map(int, found.groups()))
    if found := _OLD_VLLM.match(name):
        # A continuing request may still be in its prefill.
        new, continuing = map(int, found.groups())
        return Batch(None if continuing else "prefill", new + continuing)
    if found := _TENSORRT.match(name):
        return Batch.of(int(found[1]), int(found[2]) if found[2] else None, int(found[3]), int(found[3]))
    if found := _SGLANG.match(name):
        mode, requests, tokens = found[1], int(found[2]), int(found[3]) if found[3] else None
        if mode == "EXTEND":
            return Batch.of(requests, tokens, 0, 0)
        if mode == "DECODE":
            return Batch.of(0, 0, requests, tokens or requests)
        return Batch({"MIXED": "mixed", "TARGET_VERIFY": "decode"}.get(mode), requests, tokens)
    return None


def phase_of_kernel(name: str) -> str | None:
    """`prefill` or `decode`, for an attention kernel that serves only one of them."""
    return next((phase for phase, words in _KERNEL_PHASES.items() if re.search(words, words_of(name))), None)
