"""The shapes, dtypes and formats of operators. A million launches share a few *tensor sets*, which are kept once."""

import numpy as np

from opscope_engine.readers.ascend.raw import records
from opscope_engine.readers.ascend.raw.enums import DTYPES, FORMATS, name_sql
from opscope_engine.readers.ascend.raw.host import Host
from opscope_engine.readers.ascend.raw.joins import Column, run_starts
from opscope_engine.store.database import Arrays, Queries

TENSOR_COLUMNS = [f"{side}_{name}" for side in ("input", "output") for name in ("shapes", "dtypes", "formats")]

_TENSORS_PER_RECORD = 5
_WORDS = ("direction", "format", "dtype", *(f"dim{place}" for place in range(8)))
# One for each word of a record. Any odd, unrelated numbers do.
_MIXERS = np.cumprod(np.full(_TENSORS_PER_RECORD * records.TENSOR_WORDS + 1, 0x9E3779B97F4A7C15, np.uint64))
_MIXERS = _MIXERS ^ _MIXERS >> np.uint64(29) | np.uint64(1)


def read_tensors(host: Host) -> tuple[Arrays, Arrays]:
    """The tensor set of each node span and op name, and a row for each tensor of each set."""

    def pick(block: Column) -> Arrays:
        count = np.minimum(block["count"], _TENSORS_PER_RECORD)
        words = block["tensors"].reshape(len(block), len(_MIXERS) - 1)
        digest = np.einsum("ij,j->i", words, _MIXERS[1:]) + count * _MIXERS[0]
        _, distinct = np.unique(digest, return_index=True)
        kept = {"kept_digest": digest[distinct], "count": count[distinct], "tensors": block["tensors"][distinct]}
        return {"span": host.nodes.holding(block), "name": block["name"], "digest": digest, **kept}

    found = host.folder.host_table("additional.tensor_info", records.TENSOR_INFO, pick)

    # An op with more than five tensors has several records, in file order.
    order = np.lexsort((found["name"], found["span"]))
    span, name, digest = (found[column][order] for column in ("span", "name", "digest"))
    is_first = run_starts(span, name)
    firsts, op = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    place = (np.arange(len(op)) - firsts[op]).astype(np.uint64)
    op_digest = np.zeros(len(firsts), np.uint64)
    np.add.at(op_digest, op, (digest ^ digest >> np.uint64(31)) * (place * _MIXERS[1] << np.uint64(1) | np.uint64(1)))
    _, examples, tensor_set = np.unique(op_digest, return_index=True, return_inverse=True)

    of_example = np.flatnonzero(examples[tensor_set[op]] == op)
    kept_digests, kept_rows = np.unique(found["kept_digest"], return_index=True)
    kept = kept_rows[np.searchsorted(kept_digests, digest[of_example])]
    record, entry = np.nonzero(np.arange(_TENSORS_PER_RECORD) < found["count"][kept, None])
    tensors = tensor_rows(tensor_set[op[of_example[record]]], found["tensors"][kept[record], entry])
    return {"span": span[firsts], "name": name[firsts], "tensor_set": tensor_set.astype(np.int32)}, tensors


def tensor_rows(tensor_set: Column, words: Column) -> Arrays:
    """`words` has a row for each tensor, and a set's tensors are in order."""
    return {"tensor_set": tensor_set, "place": np.arange(len(words)), **dict(zip(_WORDS, words.T.copy(), strict=True))}


def tensor_texts(tensors: Arrays, set_count: int, db: Queries) -> Arrays:
    """The `TENSOR_COLUMNS` of a table of `tensor_rows`, by tensor set."""
    format_name = f"coalesce({name_sql('(format & 255)', FORMATS)}, (format & 255)::VARCHAR)"
    texts = {
        "shapes": f"concat_ws(',', {', '.join(f'nullif({dim}, 0)' for dim in _WORDS[3:])})",
        "dtypes": f"coalesce({name_sql('dtype', DTYPES)}, 'UNDEFINED')",
        "formats": f"""CASE format WHEN {records.NONE} THEN 'UNDEFINED'
            ELSE concat_ws(':', {format_name}, nullif(format >> 8 & 65535, 0)) END""",
    }
    lists = [
        f"string_agg({text}, ';' ORDER BY place) FILTER (direction = {direction}) AS {side}_{name}"
        for direction, side in enumerate(("input", "output"))
        for name, text in texts.items()
    ]
    found = db.arrays(
        f"""SELECT {", ".join(lists)} FROM range({set_count}) sets(tensor_set) LEFT JOIN tensors USING (tensor_set)
        GROUP BY tensor_set ORDER BY tensor_set""",
        using={"tensors": tensors},
    )
    return {name: np.where(np.ma.getmaskarray(column), np.array(None), column) for name, column in found.items()}
