"""The alphabet in which a run is spelt, a letter to a task.

M  matmul              G  experts' matmul       k  end of a split matmul    V  convolution
A  attention           S  softmax               K  KV-cache write           T  rotary
N  norm                r  reciprocal root       q  root                     w  power
R  routing             t  top-k or sort         a  choice of a token        L  loss
E  table look-up       i  other indexing        x  activation               d  reduction
+  add                 *  multiply or divide    y  cast or device copy      j  concatenation
c  collective          p  send or receive       h  copy to or from host     z  memset
O  optimizer           o  loop over tensors     f  fill                     e  exponential
g  whole graph         .  other light work      ?  unknown
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope_engine.platforms.op_classes import ACTIVATIONS, OpClass, op_class, whole_words, words_of

Letters = NDArray[np.uint8]
Flags = NDArray[np.bool_]

# For each class, the words that tell its letters apart, and then its usual letter.
_LETTERS: dict[OpClass, tuple[dict[str, str], str]] = {
    OpClass.MATMUL: ({"split k reduce|post gsu": "k", "grouped|group gemm|gmm|f?moe|ogs|dispatch ffn": "G"}, "M"),
    OpClass.ATTENTION: ({}, "A"),
    OpClass.CONVOLUTION: ({}, "V"),
    OpClass.SOFTMAX: ({"log soft max": "L"}, "S"),
    OpClass.KV_CACHE: ({}, "K"),
    OpClass.ROTARY: ({}, "T"),
    OpClass.NORMALISATION: ({}, "N"),
    OpClass.ROUTING: ({}, "R"),
    OpClass.SORT: ({}, "t"),
    OpClass.LOSS: ({}, "L"),
    OpClass.OPTIMIZER: ({}, "O"),
    OpClass.RANDOM: ({"multinomial|sampling": "a"}, "."),
    OpClass.INDEXING: ({"cache|scatter": "i", "embedding|gather|index select": "E"}, "i"),
    OpClass.REDUCTION: ({"arg max": "a", "^triton (red|per) fused$": "N", "foreach|multi tensor": "o"}, "d"),
    OpClass.FILL: ({"mem set": "z", "a?range": "."}, "f"),
    OpClass.CAST: ({}, "y"),
    OpClass.COPY: ({}, "y"),
    OpClass.LAYOUT: ({"concat|cat": "j"}, "."),
    OpClass.COMMUNICATION: ({"norm|rmsnorm": "N", "send|recv|receive|sendrecv": "p", "dispatch|combine": "R"}, "c"),
    OpClass.ELEMENTWISE: (
        {
            "^triton poi fused$": "?",
            "(foreach|multi tensor apply)(?!.*(copy|unary))": "o",
            ACTIVATIONS: "x",
            "rsqrt": "r",
            "sqrt": "q",
            "exp": "e",
            "pows?|square": "w",
            "adds?": "+",
            "(mul|div)s?": "*",
        },
        ".",
    ),
    OpClass.POOLING: ({}, "."),
    OpClass.OTHER: ({"aten|autograd": ".", "^(cuda|hip) graph$": "g"}, "?"),
}
_BACKWARD = whole_words(r"(?<!no\s)(?<!zero\s)grad|backward|bwd?|bprop|backprop|[dw]grad|wrw|d(gelu|swiglu)|cutlass b")
_FROM_HOST = re.compile(r"(?i)htod|dtoh|h2d|d2h|host_to|to_host")

# Without a kernel of its own a norm is a power, a mean, an add, a root and some products, with casts between them.
# Each branch starts with a plain letter, so that `re` skips all others, in a third of the time.
_SPELT_OUT_NORM = re.compile(
    rb"(?:d[+.]{1,2}y?[w*]|y[w*]|w|\*)z?d\+?[rq][*y](?:y{0,2}\+?y?\*)?(?:y(?![*y])|\+(?=y?z?M))?"
)


class KernelKind(NamedTuple):
    op_class: OpClass
    letter: str
    backward: bool
    """Whether its name says that it computes gradients."""


@lru_cache(maxsize=8192)
def read_kernel(kind: str, *names: str | None) -> KernelKind:
    """What a task computes, by the first of its names that tells: its type, its full name, or its operator."""
    known = [name for name in names if name] or [""]
    telling = next((name for name in known if op_class(name) is not OpClass.OTHER), known[0])
    words, found = words_of(telling), op_class(telling)
    if kind == "copy":
        return KernelKind(
            OpClass.COPY, "z" if found is OpClass.FILL else "h" if _FROM_HOST.search(telling) else "y", False
        )
    if kind == "communication":
        found = OpClass.COMMUNICATION
    special, usual = _LETTERS[found]
    letter = next((letter for pattern, letter in special.items() if re.search(whole_words(pattern), words)), usual)
    directed = map(words_of, known) if found is OpClass.CONVOLUTION else [words]
    return KernelKind(found, letter, any(re.search(_BACKWARD, text) for text in directed))


def among(letters: Letters, wanted: bytes) -> Flags:
    """Which tasks have one of the `wanted` letters."""
    table = np.zeros(256, np.bool_)
    table[list(wanted)] = True
    return table.take(letters)


def with_whole_norms(letters: Letters) -> Letters:
    """The same text, in which every task of a norm is an `N`."""
    text = letters.tobytes()
    if any(root in text for root in (b"r", b"dq", b"d+q")):
        text = _SPELT_OUT_NORM.sub(lambda norm: b"N" * len(norm[0]), text).replace(b"r", b"N")
    return np.frombuffer(text, np.uint8).copy()
