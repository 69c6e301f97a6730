"""The parts of the tasks between two cores of attention.

Such a segment is read outwards from its cores. A core's *trail* is its output projection and the feed-forward block
after it, if there is one. Its *lead* is its own projections and the norm before them. Inside a stack, a trail and a
lead fill the segment. Between passes a head and an embedding lie between them, and the edges are cut where the inner
segments showed them to be. The backward pass visits the same blocks in reverse, so its text is read reversed.

A segment's labels are a letter to a task, in lower case for the block before and in upper case for the block after.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from msgspec import Struct, field

ATTENTION, MLP, MOE, NORM = b"a", b"m", b"e", b"n"
EMBEDDING, HEAD, OTHER = b"1", b"2", b"0"

_MATMUL = re.compile(rb"[MG]")
_GROUP = re.compile(rb"[MG](?:[^N]*[MG])?")
"""Matmuls with no norm between them."""
_NORM = re.compile(rb"N+")
_SERVES_PROJECTION = re.compile(rb"[kz]*(?:[^N+MGE]*cy?)?")
_SERVES_EXPERTS = re.compile(rb"[kz]*(?:[^N+MGEphaL]*E)?(?:[^N+MGE]*(?:[Rpid]|cy?))?(?:[*y.]*\+y?cy?)?")
_FURTHER = {
    False: re.compile(rb"N[yz.]*(M[^NEVaLOphxf+]*)$"),
    True: re.compile(rb"(?:^|N)[^NM]*(M[^NEVaLOphx]*)$"),
}
"""Projections that reach back to a norm, forward and backward."""
_EARLY_FEED_FORWARD = re.compile(rb"(M[^Nx]*x[^N]*M)[^MN]*N[^M]*(?=M)")
"""A layer may have a feed-forward block before its attention too, with a norm of its own."""
_REACH = 64
_MOST_GAPS = 16
_ENDS_PASS = re.compile(rb"[aLO]")
_LOOK_UPS = re.compile(rb"[yz.]{0,4}(?:[EV][yz.+*xfj]{0,8})+")
_LOOK_UP_GRADIENTS = re.compile(rb"[^OoEVph]*(?:(?:V[yz.+]{0,4})+|(?:E[yz.+]{0,4})+)")


class Segment(NamedTuple):
    text: bytes
    backward_before: bool | None
    """The direction of the core before it; None at the start of the capture."""
    backward_after: bool | None
    kernel: int
    """Which kernel the core has whose lead it holds. Leads are compared only with those of the same kernel."""
    new_step: bool


class Reading(NamedTuple):
    labels: bytes
    inner: bool
    """Whether its two cores follow one another in a stack."""


class _Trail(NamedTuple):
    labels: bytes
    matmuls: int
    """Of its feed-forward block; only the grouped ones, if it has any."""
    grouped: bool = False


class _Habits(Struct):
    """What the inner segments of one direction look like."""

    backward: bool
    post_norm: bool = False
    most_matmuls: dict[bool, int] = {}
    """In a feed-forward block, by whether it has grouped experts."""
    lead_matmuls: dict[int, int] = {}
    gaps: set[bytes] = field(default_factory=set)
    """From the end of a trail to the first matmul of the next lead."""

    def boundary(self, gap: bytes) -> int:
        """Where in a gap one block ends. A residual add closes it, unless that is fused into the next one's norm."""
        norms = [norm.end() for norm in _NORM.finditer(gap)]
        if self.post_norm:
            return max(gap.rfind(b"N"), -1 if self.backward else gap.rfind(b"+")) + 1
        if self.backward:
            return norms[0] if len(norms) > 1 else 0
        return gap.rfind(b"+", 0, norms[-1] if norms else None) + 1

    def closing(self, text: bytes) -> int:
        """How many tasks at the start of `text` close a layer."""
        known = [gap[: self.boundary(gap)] for gap in self.gaps] or [b"" if self.backward else b"+"]
        return max(_shared(text, closing) for closing in known)

    def opening(self, text: bytes) -> int:
        """How many tasks at the end of `text` open a layer."""
        known = [gap[self.boundary(gap) :] for gap in self.gaps]
        shared = max((_shared(reversed(text), reversed(opening)) for opening in known), default=0)
        norm = None if self.post_norm else re.search(rb"N+[yzc+]{0,3}$", text[-_REACH:])
        return max(shared, len(norm[0]) if norm and (not known or b"N" in text[len(text) - shared :]) else 0)


def read_segments(distinct: Sequence[Segment]) -> dict[Segment, Reading]:
    """The labels of each distinct segment."""
    habits = {backward: _Habits(backward) for backward in (False, True)}
    inner = {segment for backward in habits for segment in _learn(habits[backward], distinct)}
    if not habits[True].gaps:
        # Where every layer is computed again, no two backward ones are neighbours.
        # A projection has a gradient for its input and one for its weight.
        habits[True].most_matmuls = {grouped: 2 * most for grouped, most in habits[False].most_matmuls.items()}
        habits[True].lead_matmuls = {-1: min(habits[False].lead_matmuls.values(), default=1)}
    habits[False].post_norm = habits[True].post_norm = _is_post_norm(habits[False], set(distinct) - inner)
    return {
        segment: Reading(_inner(segment, habits) if segment in inner else _outer(segment, habits), segment in inner)
        for segment in distinct
    }


def _in_model_order(text: bytes, backward: bool | None) -> bytes:
    return text[::-1] if backward else text


def _learn(habits: _Habits, distinct: Sequence[Segment]) -> list[Segment]:
    """The inner segments of one direction: those with no more between their blocks than the barest has."""
    rests: dict[Segment, tuple[_Trail, bytes, tuple[int, int, int]]] = {}
    barest: dict[tuple[int, bool], tuple[int, ...]] = {}
    for segment in distinct:
        if segment.backward_before == segment.backward_after == habits.backward and not segment.new_step:
            text = _in_model_order(segment.text, habits.backward)
            trail = _trail(text, {}, leads_on=True)
            rest = text[len(trail.labels) :]
            start, end = _last_matmul(text[: len(trail.labels)]), _last_matmul(text)
            # The gathering of the experts' results is no look-up.
            between = text[start : len(trail.labels)].replace(b"E", b"") + text[len(trail.labels) : end]
            if not _ENDS_PASS.search(between) and not re.search(rb"[EV][^MNEV]*+N", between):
                size = (sum(map(between.count, b"EVp")), _matmuls(rest), len(_NORM.findall(rest)))
                rests[segment] = trail, rest, size
                like = segment.kernel, bool(trail.matmuls)
                barest[like] = tuple(map(min, barest.get(like, size), size))

    inner = []
    for segment, (trail, rest, (markers, matmuls, norms)) in rests.items():
        fewest = barest[segment.kernel, bool(trail.matmuls)]
        if markers > fewest[0] or (matmuls > fewest[1] and norms > fewest[2]):
            continue
        inner.append(segment)
        if trail.matmuls:
            habits.gaps.add(rest[: _first_matmul(rest)])
        if trail.matmuls or segment.kernel not in habits.lead_matmuls:
            habits.lead_matmuls[segment.kernel] = fewest[1]
        if MLP in trail.labels or trail.grouped:
            habits.most_matmuls[trail.grouped] = max(habits.most_matmuls.get(trail.grouped, 0), trail.matmuls)
    # Tasks of other streams make ever new gaps, and only ever longer ones.
    habits.gaps = set(sorted(habits.gaps, key=lambda gap: (len(gap), gap))[:_MOST_GAPS])
    return inner


def _is_post_norm(habits: _Habits, outer: set[Segment]) -> bool:
    """Whether the first layer lacks the norm that stands before the others, which then ends the layer before."""
    votes: Counter[tuple[bool, bool]] = Counter()
    for segment in outer:
        if segment.backward_after is False and habits.gaps:
            before = segment.text[: _lead_start(segment.text, segment.kernel, habits)]
            opening = before[len(before) - habits.opening(before) :]
            votes[bool(_LOOK_UPS.search(before)), b"N" not in opening] += 1
    # A capture may open anywhere, so the passes that start with an embedding know best.
    looked_up = votes[True, True] + votes[True, False] > 0
    return votes[looked_up, True] > votes[looked_up, False] and any(b"N" in gap for gap in habits.gaps)


def _trail(text: bytes, most_matmuls: Mapping[bool, int], *, leads_on: bool = False) -> _Trail:
    """`leads_on` says that the text ends with the next block's projections."""
    groups = _GROUP.finditer(text)
    if not (output := next(groups, None)):
        return _Trail(b"", 0)
    activation = output[0].find(b"x")
    if activation > 0 and _MATMUL.search(output[0], activation):
        # No norm stands between attention and the feed-forward block: they run side by side.
        before = [matmul.start() for matmul in _MATMUL.finditer(text, 0, output.start() + activation)]
        start, end = before[len(before) // 2], output.end()
        attention_end = _served(text, _last_matmul(text[:start]) + 1, _SERVES_PROJECTION) if len(before) > 1 else 0
    else:
        attention_end = _served(text, output.end(), _SERVES_PROJECTION)
        block = next(groups, None)
        if not block or not _feeds_forward(text, block, leads_on):
            return _Trail(ATTENTION * attention_end, 0)
        start, end = block.span()
    start = max(attention_end, _serving(text, start))
    routed = re.search(rb"[RGtS]", text[start:end])
    grouped = b"G" in text[start:end]
    # Experts that run one by one have no usual number of matmuls.
    most = most_matmuls.get(grouped) if grouped or not routed else None
    ends = [start + matmul.end() for matmul in re.finditer(b"G" if grouped else b"M", text[start:end])]
    if most and len(ends) > most:
        end = ends[most - 1]
    matmuls, end = len(ends), _served(text, end, _SERVES_EXPERTS if routed else _SERVES_PROJECTION)
    labels = ATTENTION * attention_end + NORM * (start - attention_end) + (MOE if routed else MLP) * (end - start)
    return _Trail(labels, matmuls, grouped)


def _feeds_forward(text: bytes, group: re.Match[bytes], leads_on: bool) -> bool:
    """Two matmuls with no activation between them may also be the projections of a second attention block."""
    if re.search(rb"[xRG]", group[0]):
        return True
    if _ENDS_PASS.search(group[0]):
        # After a layer with no feed-forward block, they are the head and its gradient.
        return False
    return _matmuls(group[0]) >= 2 and (not leads_on or bool(_MATMUL.search(text, group.end())))


def _inner(segment: Segment, habits: Mapping[bool, _Habits]) -> bytes:
    own = habits[bool(segment.backward_before)]
    text = _in_model_order(segment.text, own.backward)
    trail = _trail(text, {}, leads_on=True).labels
    first = max(_first_matmul(text, len(trail)), len(trail))
    boundary = len(trail) + own.boundary(text[len(trail) : first])
    labels = trail.ljust(boundary, NORM) + _lead(text[boundary:], first - boundary)
    return labels[::-1].swapcase() if own.backward else labels


def _outer(segment: Segment, habits: Mapping[bool, _Habits]) -> bytes:
    """The later block is read first: a recomputed layer may stop short, and a backward one never does."""
    text, before, after = segment.text, b"", b""
    if segment.backward_after:
        after = _closed_trail(text[::-1], habits[True])[::-1].upper()
    elif segment.backward_after is not None:
        after = _opened_lead(text, segment.kernel, habits[False])
    text = text[: len(text) - len(after)]
    if segment.backward_before:
        before = _opened_lead(text[::-1], segment.kernel, habits[True])[::-1].lower()
    elif segment.backward_before is not None:
        before = _closed_trail(text, habits[False])
    return before + _middle(text[len(before) :], segment) + after


def _closed_trail(text: bytes, habits: _Habits) -> bytes:
    labels = _trail(text, habits.most_matmuls).labels
    return labels + NORM * habits.closing(text[len(labels) :])


def _opened_lead(text: bytes, kernel: int, habits: _Habits) -> bytes:
    first = _lead_start(text, kernel, habits)
    start = first - habits.opening(text[:first])
    return _lead(text[start:], first - start)


def _lead_start(text: bytes, kernel: int, habits: _Habits) -> int:
    """The first of the projections that end `text`."""
    usual = habits.lead_matmuls.get(kernel, min(habits.lead_matmuls.values(), default=1))
    start = len(text)
    for _ in range(usual):
        start = found if (found := _last_matmul(text[:start])) >= 0 else start
    if not usual or (habits.post_norm and not habits.backward):
        return start
    # There can be more of them than usual: in a prefill, say, that shares its kernel with the decode steps.
    further = _FURTHER[habits.backward].search(text[max(start - _REACH, 0) : start])
    return start - len(further[1]) if further else start


def _lead(text: bytes, first_matmul: int) -> bytes:
    labels = b""
    if early := _EARLY_FEED_FORWARD.match(text, first_matmul):
        labels, first_matmul = (NORM * _serving(text, first_matmul)).ljust(early.end(1), MLP), early.end()
    return labels.ljust(_serving(text, first_matmul), NORM).ljust(len(text), ATTENTION).upper()


def _middle(text: bytes, segment: Segment) -> bytes:
    """What lies between two passes: the head of one and the embedding of the next, or their gradients."""
    labels = bytearray(OTHER * len(text))
    if (segment.backward_before is False or segment.backward_after) and re.search(rb"[NML]", text):
        labels[:] = HEAD * len(text)
    start = _embedding_start(text) if segment.backward_after is False else len(text)
    labels[start:] = EMBEDDING * (len(text) - start)
    if segment.backward_before and (gradient := _LOOK_UP_GRADIENTS.match(text, 0, start)):
        labels[: gradient.end()] = EMBEDDING * gradient.end()
    return bytes(labels)


def _embedding_start(text: bytes) -> int:
    floor = max(map(text.rfind, b"aLOo")) + 1
    starts = [look_up.start() for look_up in _LOOK_UPS.finditer(text, floor)]
    if starts:
        # A convolutional stem is a run of them.
        return starts[0] if text.count(b"V", floor) > 1 else starts[-1]
    # The look-up may be plain indexing, or fused by a compiler into a kernel that has no name.
    return len(text) - 1 if text.endswith((b"i", b"?")) else len(text)


def _served(text: bytes, end: int, serving: re.Pattern[bytes]) -> int:
    """The end of what finishes the work of a matmul: its reduction, and its collective with the copies for it."""
    found = serving.match(text, end)
    return found.end() if found else end


def _serving(text: bytes, matmul: int) -> int:
    """The start of what prepares a matmul: its memset, and the gathering or quantising of its input after the norm."""
    before = text[:matmul]
    return len(before.rstrip(b"zcy." if before.rstrip(b"zcy.").endswith(b"N") else b"z"))


def _shared(one: Iterable[int], other: Iterable[int]) -> int:
    """How many letters two texts start with in common."""
    return sum(takewhile(bool, map(eq, one, other)))


def _matmuls(text: bytes) -> int:
    return text.count(b"M") + text.count(b"G")


def _first_matmul(text: bytes, start: int = 0) -> int:
    found = _MATMUL.search(text, start)
    return found.start() if found else len(text)


def _last_matmul(text: bytes) -> int:
    return max(text.rfind(b"M"), text.rfind(b"G"))
