"""A model as JSON, in full for the `model` command and in outline for the report."""

from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from opscope_engine.analysis.structure.mfu import Utilisation
from opscope_engine.analysis.structure.model import model_structure
from opscope_engine.analysis.structure.summary import ModelSummary
from opscope_engine.analysis.structure.times import ModelTimes, model_times
from opscope_engine.analysis.structure.typical_layer import TypicalLayer, typical_layer
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection


def outline_json(selection: Selection) -> dict[str, Any] | None:
    structure, times = model_structure(selection), model_times(selection)
    if isinstance(structure, Unavailable):
        return None
    known = None if isinstance(times, Unavailable) else times
    return {
        "layers": structure.layers,
        "step": known and known.step,
        "total_ns": known and known.total_ns,
        "phase_ns": known and known.phase_ns,
        "part_ns": known and known.part_ns,
        "how": structure.how,
    }


def model_json(summary: ModelSummary) -> dict[str, Any]:
    selection, structure, times, utilisation = summary.selection, summary.structure, summary.times, summary.utilisation
    typical = {stack: typical_layer(selection, stack) for stack in range(len(structure.stacks))}
    lacking = (str(answer) for answer in (times, utilisation) if isinstance(answer, Unavailable))
    return {
        "schema": 1,
        "name": selection.profile.name,
        "synthetic": selection.profile.synthetic,
        "rank": selection.device.rank,
        "device": selection.device.device,
        "steps": len(selection.device.steps),
        **asdict(structure),
        "experts": to_builtins(structure.experts),
        "stacks": [stack._asdict() for stack in structure.stacks],
        **(outline_json(selection) or {}),
        "phase_times": [
            {name: getattr(one, name) for name in ("phase", "total_ns", "part_ns", "communication_ns", "class_ns")}
            for one in summary.phases.times
        ],
        "layer_times": list(map(asdict, times.layers)) if isinstance(times, ModelTimes) else None,
        "typical_layer": [
            {"stack": stack} | task
            for stack, layer in typical.items()
            if isinstance(layer, TypicalLayer)
            for task in layer.tasks.records(len(layer.tasks))
        ],
        "serving": summary.serving
        and {
            "phases": list(map(asdict, summary.serving.phases)),
            "idle_between_ns": summary.serving.idle_between_ns,
            "steps": [
                {"step": step.step, "latency_ns": step.latency_ns, "idle_after_ns": step.idle_after_ns}
                | asdict(step.batch)
                for step in summary.serving.steps
            ],
        },
        "utilisation": asdict(utilisation) | {"tflops": utilisation.tflops}
        if isinstance(utilisation, Utilisation)
        else None,
        "notes": [*selection.profile.notes, *dict.fromkeys(lacking)],
    }
