"""Lanes for the phase, the layer and the part that the device is in."""

from collections.abc import Sequence

import numpy as np

from opscope_engine.analysis.filters import ALL_TASKS
from opscope_engine.analysis.model.spans import Stretches, stretches
from opscope_engine.analysis.structure.labels import PARTS, PHASES, task_labels
from opscope_engine.analysis.timeline.lanes import Lane, LaneGroup
from opscope_engine.analysis.timeline.tracks import ROLES, Name, NamedTrack, Names
from opscope_engine.core.intervals import Ints
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.sequence.blocks import Codes

_PART_NAMES = {"attention": Name("attention", "attn"), "mlp": Name("MLP", "MLP"), "moe": Name("MoE", "MoE")}
_PHASE_NAMES = {"forward": "fwd", "backward": "bwd", "optimizer": "opt"}


@remembered
def model_lanes(selection: Selection) -> LaneGroup | None:
    """None where they would say nothing: in a model with no layers, and one phase."""
    labels = task_labels(selection)
    layers = labels.outline.layers
    if not layers and labels.phase.min() == labels.phase.max():
        return None
    phases = stretches(labels, "phase")
    names = [Name(phase, _PHASE_NAMES.get(phase, phase)) for phase in PHASES]
    lanes = [_lane("phase", "range", phases, labels.phase[phases.first], names)]
    if not layers:
        return LaneGroup.of(lanes)

    visits, most = stretches(labels, "layer"), int(labels.layer.max()) + 1
    names = [
        Name(f"stack {stack} layer {layer}" if layers.stacks[1:] else f"layer {layer}", str(layer))
        for stack in range(len(layers.stacks))
        for layer in range(most)
    ]
    lanes.append(_lane("layer", "module", visits, (labels.stack * most + labels.layer)[visits.first], names))
    parts, names = stretches(labels, "part"), [_PART_NAMES.get(part, Name(part, part)) for part in PARTS]
    lanes.append(_lane("part", "muted", parts, labels.part[parts.first], names, roles=PARTS))
    return LaneGroup.of(lanes[:1], lanes)


def _lane(
    label: str,
    role: str,
    found: Stretches,
    codes: Ints | Codes,
    names: Sequence[Name],
    roles: Sequence[str] = (),
) -> Lane:
    """`codes` index `names`, and `roles` if each name has its own."""
    role_codes = np.array([ROLES.index(own) for own in roles or [role] * len(names)], np.int8)[codes]
    named = Names("label", lambda wanted: {code: names[code] for code in wanted})
    track = NamedTrack(found.start_ns, found.end_ns, codes.astype(np.int32), codes.astype(np.uint64), role_codes, named)
    return Lane(label, role, track.in_order(), ALL_TASKS)
