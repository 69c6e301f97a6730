"""Puts findings in the model's terms: which part or layer their time is in."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from opscope_engine.advice.finding import MOST_NAMED, Diagnosis, Evidence, Finding, Operators, short
from opscope_engine.analysis.operators import operators
from opscope_engine.analysis.structure.labels import PARTS, model_tasks, task_labels
from opscope_engine.analysis.structure.model import in_one_step
from opscope_engine.analysis.structure.times import ModelTimes, model_times
from opscope_engine.core.nesting import NONE
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection

_MOST_OF_IT = 0.7
_NEARLY_ALL = 0.995
_NAMED_SHARE = 0.1
_PLACES = {
    "embedding": "the embedding",
    "attention": "attention",
    "mlp": "the MLP",
    "moe": "the MoE blocks",
    "norm": "the norms and residual adds",
    "head": "the head",
    "optimizer": "the optimizer",
}
_ENDS = {"head": ("head and loss", "explain", "embedding"), "embedding": ("embedding", "explains", "head")}


class _Gap(NamedTuple):
    """How much longer one device computes than another, in a step."""

    total_ns: int
    part_ns: dict[str, int]
    """The largest first."""


def _gap(heavy: Selection, light: Selection) -> _Gap | None:
    """None unless both have tasks in layers."""
    longer, shorter = (_compute_ns(selection) for selection in (heavy, light))
    if not longer or not shorter:
        return None
    longer.subtract(shorter)
    return _Gap(longer.total(), dict(longer.most_common())) if longer.total() > 0 else None


def _compute_ns(selection: Selection) -> Counter[str] | None:
    """By part, without communication, in which a device mostly waits for the other."""
    times = model_times(selection)
    if isinstance(times, Unavailable) or not times.layers:
        return None
    compute_ns = Counter[str]()
    for (phase, part), ns in times.phase_part_ns.items():
        compute_ns[part] += ns - times.communication_ns.get((phase, part), 0)
    return compute_ns


def excess_by_part(heavy: Selection, light: Selection) -> list[str]:
    """A sentence on the parts in which one device computes longer than another, if that can be told."""
    if not (gap := _gap(heavy, light)):
        return []
    named: list[str] = [
        Evidence("{place} +{part_ns}", place=_PLACES.get(part, part), part_ns=ns)
        for part, ns in gap.part_ns.items()
        if ns > _NAMED_SHARE * gap.total_ns
    ]
    return [Evidence("By part, in one step: {parts}.", parts=named[:MOST_NAMED])]


def with_stage_cause(found: Diagnosis, heavy: Selection, light: Selection) -> Diagnosis:
    """A stage imbalance, with the part that makes it and the number of layers that would even it."""
    gap, times = _gap(heavy, light), model_times(heavy)
    if not gap or not isinstance(times, ModelTimes):
        return found
    layer_ns = median_low(layer.total_ns for layer in times.layers) or 1
    moved = min(round(gap.total_ns / 2 / layer_ns), len(times.layers) - 1)
    part, part_ns = next(iter(gap.part_ns.items()))
    # The light stage may have the other end of the model, which makes up for some of it.
    other_end_ns = max(0, -gap.part_ns.get("embedding" if part == "head" else "head", 0))
    figures = found.figures | {"part_ns": part_ns, "layer_ns": layer_ns, "moved": moved, "other_end_ns": other_end_ns}
    figures |= {"gap_ns": gap.total_ns, "explained_ns": min(part_ns - other_end_ns, gap.total_ns)}
    signs = ("movable",) if moved else ()
    if part not in _ENDS or figures["explained_ns"] < _MOST_OF_IT * gap.total_ns:
        evidence = (*found.evidence, *excess_by_part(heavy, light), Evidence("A layer takes {layer_ns}.", **figures))
        return replace(found, evidence=evidence, signs=signs)

    name, verb, other_end = _ENDS[part]
    figures |= {"worth": round(part_ns / layer_ns), "layers": len(times.layers), "top": _top(heavy, part)}
    in_step = " in a step" if figures["steps"] > 1 else ""
    sentences = [
        "Stage {heavy} ({heavy_ranks}) computes {heavy_ns}, against {light_ns} for stage {light} ({light_ranks}).",
        f"Stage {{heavy}} spends {{part_ns}}{in_step} on the {name}, the time of {{worth:layer}}; it has {{layers}}.",
        "The largest operators there: {top}.",
    ]
    if other_end_ns:
        sentences.append(f"The {other_end} of stage {{light}} takes {{other_end_ns}}, which offsets some.")
    return replace(
        found,
        subject=Evidence(
            f"the {name} {verb} {{explained_ns}} of the {{gap_ns}} between the stages{in_step}", **figures
        ),
        evidence=(*(Evidence(sentence, **figures) for sentence in sentences), *found.evidence),
        signs=(*signs, part),
    )


def _top(selection: Selection, part: str) -> list[str]:
    among = model_tasks(selection, part=part).where(kind="compute")
    table = operators(in_one_step(selection), "type", among, extras=False)
    rows = [] if isinstance(table, Unavailable) else table.page(0, MOST_NAMED)
    return [Evidence("{op} {total_ns}", op=short(row["op_type"]), total_ns=row["total_ns"]) for row in rows]


def with_places(findings: Sequence[Finding]) -> list[Finding]:
    """Each main finding about some operators says where in the model they are, if they are mostly in one place."""
    return [_with_place(finding, findings) if not finding.smaller else finding for finding in findings]


def _with_place(finding: Finding, findings: Sequence[Finding]) -> Finding:
    selection = finding.selection
    if not isinstance(finding.behind, Operators) or not selection.has("tasks"):
        return finding
    labels = task_labels(selection)
    if not labels.outline.layers:
        return finding
    one_step = in_one_step(selection.whole) if selection.step is None else selection
    [task_ids] = one_step.arrays(f"SELECT task_id FROM selected WHERE {finding.behind.among.sql}").values()
    places = labels.tasks.places(task_ids)
    dur_ns, layer = labels.tasks.dur_ns[places], labels.layer[places]
    if not dur_ns.sum():
        return finding
    part_shares = np.bincount(labels.part[places], dur_ns) / dur_ns.sum()
    part = PARTS[part_shares.argmax()]
    if part not in _PLACES or part_shares.max() < _MOST_OF_IT:
        return finding
    place, share = _PLACES[part], part_shares.max()
    layer_shares = np.bincount(layer - NONE, dur_ns * (labels.part[places] == part_shares.argmax()))[1:] / dur_ns.sum()
    if len(layer_shares) and layer_shares.max() >= _MOST_OF_IT and labels.outline.layers.stacks[0].layers > 1:
        place, share = f"{place} of layer {layer_shares.argmax()}", layer_shares.max()
    stage = any(
        f.rule == "stage-imbalance" and part in f.signs and f.selection.whole == selection.whole for f in findings
    )
    sentence = "All of that" if share > _NEARLY_ALL else "{place_share:0} of that"
    sentence += " is in {place}, so fixing it also eases the stage-imbalance." if stage else " is in {place}."
    where = Evidence(sentence, place=place, place_share=float(share))
    subject = f"{finding.subject}, in {place}" if finding.subject else f"in {place}"
    return replace(finding, subject=subject, evidence=(*finding.evidence[:1], where, *finding.evidence[1:]))
