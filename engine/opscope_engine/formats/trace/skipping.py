"""Leaves runs of events out of a trace by searching its bytes, which is several times quicker than parsing them."""

from collections.abc import Iterator, Sequence

import numpy as np

from opscope_engine.formats.trace.chunks import BETWEEN_EVENTS, last_boundary

# A shorter stretch costs more to cut out than to parse.
_LEAST_BYTES = 1 << 15
_OPENING_BYTES = 128


def only_marked(marks: Sequence[bytes], block: memoryview) -> bytes:
    """Keeps at least the events whose text has one of the marks, of which the commonest should come first."""
    text, gaps = bytes(block), [(0, len(block))]
    for mark in marks:
        gaps = [inner for gap in gaps for inner in _without(mark, text, *gap)]
    cuts = filter(None, (_whole_events(block, *gap) for gap in gaps))
    edges = [0, *(edge for cut in cuts for edge in (cut.start, cut.stop)), len(block)]
    return b"".join(block[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True))


def all_but(category: bytes, block: memoryview) -> bytes | memoryview:
    """Takes a block's events out if all are of a category whose events hold just one further object, their args.

    They must all name it in the same place, as a profiler writes them. Looking only there saves a search.
    """
    if category not in bytes(block[:_LEAST_BYTES]) or not (cut := _whole_events(block, 0, len(block))):
        return block
    events = block[cut]
    offset = bytes(events[:_OPENING_BYTES]).find(category)
    objects = np.flatnonzero(np.frombuffer(events, np.uint8) == ord("{"))
    if offset < 0 or len(objects) % 2 or objects[-2] + offset + len(category) > len(events):
        return block
    from_each_byte = np.ndarray(len(events) - len(category) + 1, f"S{len(category)}", events, strides=(1,))
    if from_each_byte[objects[::2] + offset].tobytes() != category * (len(objects) // 2):
        return block
    return b"".join((block[: cut.start], block[cut.stop :]))


def _without(mark: bytes, block: bytes, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The long stretches that lack the mark. Where it is common, each search jumps to its last use nearby."""
    while stop - start >= _LEAST_BYTES:
        if (found := block.rfind(mark, start, start + _LEAST_BYTES)) < 0:
            found = block.find(mark, start, stop) if _may_hold(block, mark) else -1
            yield start, stop if found < 0 else found
            if found < 0:
                return
        start = found + 1


def _may_hold(block: bytes, mark: bytes) -> bool:
    """Wherever a long mark lies, one of its first four words is aligned. Comparing words is four times as quick as
    searching, and leaves the interpreter to the app, which is starting: 8% of the `stacks-screen` row."""
    if len(mark) < 7:
        return True
    words = np.frombuffer(block, np.uint32, len(block) // 4)
    return any((words == np.frombuffer(mark, np.uint32, 1, offset)).any() for offset in range(4))


def _whole_events(block: memoryview, start: int, stop: int) -> slice | None:
    first, last = BETWEEN_EVENTS.search(block, start, stop), last_boundary(block[:stop], start)
    return slice(first.end(), last.end()) if first and last and first.end() < last.end() else None
