"""What the host recorded about the model: module frames or scopes, autograd's calls and the optimizer's ranges."""

import re
from typing import NamedTuple

import numpy as np

from opscope_engine.analysis.modules import task_modules
from opscope_engine.core.intervals import Ints
from opscope_engine.core.nesting import NONE
from opscope_engine.query.profile import Selection
from opscope_engine.sequence.blocks import Blocks, Codes, Part, Tape
from opscope_engine.sequence.cores import find_cores
from opscope_engine.sequence.letters import Flags, among
from opscope_engine.store.tape import TaskTape

_ATTENTION = re.compile(r"(?i)attention|attn|mha|mixer|deltanet")
_WHOLE_MODEL = re.compile(r"Model|For[A-Z]|Network")
_PARTS = {
    Part.ATTENTION: _ATTENTION,
    Part.MOE: re.compile(r"(?i)(?<![a-z]\d)moe(?!\w*(layer|model|for|attention|norm|mlp))|experts|router"),
    Part.MLP: re.compile(r"(?i)mlp|feed_?forward|ffn"),
}
"""A family of models may have MoE in every module's name, so attention is asked for first."""
_MOST_BLOCKS_IN_A_LAYER = 3


class ModuleFrames(NamedTuple):
    """For each task of a tape."""

    framed: Flags
    """Whether it ran inside any module."""
    layer: Ints
    """Which module that holds attention it ran in, or NONE."""
    part: Codes
    """The part that its modules' names give, or OTHER."""


def load_frames(selection: Selection, tasks: TaskTape) -> ModuleFrames | None:
    """None where no module or scope is named for attention."""
    in_modules = selection.has("host_spans") and selection.value(
        "SELECT 1 FROM span_sums WHERE category = 'module' AND regexp_matches(name, ?) LIMIT 1", [_ATTENTION.pattern]
    )
    in_scopes = "SELECT 1 FROM task_sums WHERE regexp_matches(scope, ?) LIMIT 1"
    if not in_modules and not selection.value(in_scopes, [_ATTENTION.pattern]):
        return None
    modules = task_modules(selection)
    framed = f"FROM {modules.result.name} WHERE source IN ('module', 'scope')"
    paths = selection.rows(f"SELECT DISTINCT hash(module), module {framed} ORDER BY 1")
    found = selection.arrays(f"SELECT task_id, hash(module) AS key {framed}")
    path = np.full(len(tasks.task_id), NONE)
    path[tasks.places(found["task_id"])] = np.searchsorted(np.array([key for key, _ in paths], np.uint64), found["key"])
    layers, parts = zip(
        *_read_paths([tuple(module.split("/")) for _, module in paths]), (NONE, Part.OTHER), strict=True
    )
    return ModuleFrames(path != NONE, np.array(layers)[path], np.array(parts, np.int8)[path])


def _read_paths(paths: list[tuple[str, ...]]) -> list[tuple[int, Part]]:
    """A layer is the module that holds an attention module. A hybrid's may itself be named for attention."""
    modules = {path[: at + 1] for path in paths for at in range(len(path))}
    held = {(module[:-1], _part_named(module[-1:])) for module in modules}
    whole = {holder for holder, part in held if part in (Part.MOE, Part.MLP) and (holder, Part.ATTENTION) in held}
    layers: dict[tuple[str, ...], int] = {}
    for path in paths:
        depths = (at for at, name in enumerate(path) if _ATTENTION.search(name) and not _WHOLE_MODEL.search(name))
        if depth := next((at for at in depths if path[: at + 1] not in whole), 0):
            layers.setdefault(path[:depth], len(layers))
    read = []
    for path in paths:
        depth = next((depth for depth in range(len(path), 0, -1) if path[:depth] in layers), 0)
        outside = Part.EMBEDDING if "embed" in path[-1].lower() else Part.OTHER
        read.append((layers[path[:depth]], _part_named(path[depth:])) if depth else (NONE, outside))
    return read


def _part_named(names: tuple[str, ...]) -> Part:
    return next((part for part, pattern in _PARTS.items() if any(map(pattern.search, names))), Part.OTHER)


def with_framed_cores(tape: Tape, frames: ModuleFrames) -> Tape:
    """An attention module with no known kernel still has a core: all between its first and last projections."""
    matmuls = np.flatnonzero(among(tape.letters, b"M") & (frames.part == Part.ATTENTION))
    if not len(matmuls):
        return tape
    # Only the embedding and the optimizer lie between the first layer's gradient and its next forward turn.
    other_work = np.cumsum(among(tape.letters, b"MGEVO") & (frames.part != Part.ATTENTION))[matmuls]
    firsts = np.flatnonzero(np.diff(frames.layer[matmuls], prepend=-2) | np.diff(other_work, prepend=-1))
    starts, ends = matmuls[firsts] + 1, matmuls[np.append(firsts[1:], len(matmuls)) - 1]
    named = np.flatnonzero(tape.letters == ord("A"))
    spelt = find_cores(tape.letters, tape.backward).starts
    coreless = np.logical_and(*(np.searchsorted(at, starts - 1) == np.searchsorted(at, ends) for at in (named, spelt)))
    letters = tape.letters.copy()
    for start, end in zip(starts[coreless].tolist(), ends[coreless].tolist(), strict=True):
        letters[start:end] = ord("A")
    return tape._replace(letters=letters)


def by_frames(blocks: Blocks, frames: ModuleFrames, launched: Flags) -> Blocks | None:
    """The blocks, with their edges and parts where the modules put them. None if the modules are not the layers."""
    held = frames.layer[blocks.cores.starts]
    known = held[held != NONE]
    runs = np.diff(np.flatnonzero(np.diff(known, prepend=NONE, append=NONE)))
    # The last layer's forward and backward blocks are neighbours.
    if len(runs) < 2 or np.median(runs) > _MOST_BLOCKS_IN_A_LAYER:
        return None
    block, part, holder = blocks.block.copy(), blocks.part.copy(), np.append(held, NONE)
    before = np.repeat(np.arange(-1, len(held)), np.diff(blocks.cores.starts, prepend=0, append=len(block)))
    # The last layer is on both sides of the head, forward and backward, and the first on both sides of the embedding.
    ends = np.cumsum(((part == Part.HEAD) | ((block == NONE) & frames.framed)) & (frames.layer == NONE))
    past_end = ends > np.append(ends[blocks.cores.starts], 0)[before]
    for neighbour in (before + past_end, before + 1):
        moved = (frames.layer != NONE) & (holder[block] != frames.layer) & (holder[neighbour] == frames.layer)
        block[moved], part[moved] = neighbour[moved], Part.NORM

    outside = frames.framed & (frames.layer == NONE) & (holder[block] != NONE) & (part == Part.NORM)
    opens, closes = (np.append(edge, False)[block] for edge in (~blocks.follows, ~np.append(blocks.follows[1:], False)))
    early = block > before
    outside &= np.where(early, opens, closes)
    part[outside] = np.where(early ^ blocks.cores.backward[block], Part.EMBEDDING, Part.HEAD)[outside]
    block[outside] = NONE
    part[(part == Part.EMBEDDING) & launched & ~frames.framed & ~blocks.cores.backward[before]] = Part.OTHER
    part[(block == NONE) & (frames.part == Part.EMBEDDING)] = Part.EMBEDDING

    renamed = (block != NONE) & (frames.layer != NONE) & (frames.part != Part.OTHER) & (part != Part.NORM)
    renamed &= (part != Part.MOE) | (frames.part != Part.MLP)
    part[renamed] = frames.part[renamed]
    block[block != NONE] = np.maximum.accumulate(block[block != NONE])
    return blocks._replace(block=block, part=part)
