"""The one check of every reader: a sample gives its known totals under any name, and says when it is cut."""

import gzip
import re
import shutil

from opscope_engine import ProfileError
from tests.support.ascend import opened, rows_of

_ODD_VALUES = (
    *(b"", b"-1", b"1e400", b"9" * 19, b"4" * 16, b"NaN", b"null", b"[]", b'"x"'),
    *(bytes([byte]) for byte in b"\"';, |[}\n\0\xff"),
)


def totals_of(path):
    """How often the operators ran, for how many nanoseconds, and the notes. A summary has only means."""
    with opened(path) as profile:
        [totals] = rows_of(profile, "op_totals", "sum(calls), sum(coalesce(total_ns, mean_ns))")
        return totals, profile.notes


def copied(sample, target):
    """A copy that can be changed, and the largest file in it."""
    if sample.is_file():
        return shutil.copyfile(sample, target)
    shutil.copytree(sample, target, copy_function=shutil.copyfile)
    return max((path for path in target.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)


def check_sample(sample, calls, total_ns, scratch):
    """A plain file is read whole in gzip, and cut as it is."""
    copy = scratch / "it's a [copy] 副本*"
    largest = copied(sample, copy)
    content = largest.read_bytes()
    if copy.is_file() and not content.startswith(b"\x1f\x8b"):
        largest.write_bytes(gzip.compress(content, 1))
    renamed_totals, renamed_notes = totals_of(copy)
    assert renamed_totals == (calls, total_ns)

    largest.write_bytes(content[: len(content) * 3 // 4])
    try:
        (_, cut_ns), cut_notes = totals_of(copy)
    except ProfileError as error:
        assert str(copy) in str(error)
    else:
        assert cut_ns == total_ns or set(cut_notes) - set(renamed_notes), "the totals changed without a word"


def damaged(content, chance):
    """Cut short, or with a few words or marks replaced by separators and odd numbers."""
    if chance.random() < 0.2:
        return content[: chance.randrange(len(content))]
    for _ in range(chance.randint(1, 4)):
        word = chance.choice(list(re.finditer(rb"[\w.]+|[^\0]", content)))
        odd = chance.randbytes(len(word[0])) if content.startswith(b"SQLite") else chance.choice(_ODD_VALUES)
        content = content[: word.start()] + odd + content[word.end() :]
    return content
