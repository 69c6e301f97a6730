"""What the CANN operator store says about a type, for `explain` and for an operator's detail."""

from collections.abc import Sequence

from msgspec.structs import asdict
from rich.text import Text

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.opstore import aicpu_verdicts, explain_operator
from opscope_engine.core.units import counted
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.opstore.entries import Attribute, OpEntry, TensorSpec
from opscope_engine.platforms.opstore.implementations import Implementation, VariantTensor
from opscope_engine.platforms.opstore.store import Explanation
from opscope_engine.platforms.opstore.verdict import FallbackVerdict
from opscope_engine.query.profile import Selection
from opscope_tui.present.text import Draw, Part, Room, blank_if, joined, labelled, line, nothing, wrapped

_MOST_VERDICTS = 3
_MOST_LINES = 20


def store_detail(selection: Selection, op_type: str, among: TaskFilter, *, full: bool = False) -> Draw:
    """Why those of the tasks that ran on AI CPU did, and who serves the type. `full` adds all of its entry."""
    if not selection.platform.accelerator.has_op_store:
        return nothing
    explanation, verdicts = explain_operator(selection, op_type), aicpu_verdicts(selection, among)

    def draw(room: Room) -> list[Text]:
        width = room.width
        why = [] if isinstance(verdicts, Unavailable) else verdict_lines(verdicts, width, caveat=full)
        if isinstance(explanation, Unavailable):
            return why + labelled("Store", (explanation.reason, "muted"), width) if full else why
        if full:
            return why + blank_if(why) + explanation_lines(explanation, width)
        return why + labelled("Store", _server(explanation, explanation.entries[0]), width)

    return draw


def verdict_lines(verdicts: Sequence[FallbackVerdict], width: int, *, caveat: bool) -> list[Text]:
    sentences: list[Part] = [(verdict.sentence, "warning") for verdict in verdicts[:_MOST_VERDICTS]]
    if sentences and caveat:
        sentences.append(("This is evidence and not proof: eager calls choose their core in compiled code.", "muted"))
    return _list("AI CPU", sentences, width)


def explanation_lines(explanation: Explanation, width: int) -> list[Text]:
    lines: list[Text] = []
    for entry in explanation.served:
        chip = "" if entry.engine == "AI CPU" else f" of {explanation.soc}"
        lines += blank_if(lines) + wrapped((f"{entry.op_type} on the {entry.engine}{chip}", "title"), width)
        lines += labelled("Package", _server(explanation, entry), width)
        lines += labelled("Table", (str(entry.table), "muted"), width)
        if entry is explanation.entries[0]:
            lines += _list("Code", [_implementation(entry, each) for each in explanation.implementations], width)
            lines += _list("Prebuilt", _variants(explanation), width)
        lines += _entry_lines(entry, width)
    return lines


def _server(explanation: Explanation, entry: OpEntry) -> Text:
    shadowed = ", ".join(other.package.label for other in explanation.on(entry.engine)[1:])
    return joined(
        [
            (entry.package.label, "accent"),
            shadowed and f"shadows {shadowed}",
            None if explanation.on("AI Core") else ("no AI Core version", "warning"),
            None if entry.has_kernel else ("listed, but with no kernel", "warning"),
        ]
    )


def _entry_lines(entry: OpEntry, width: int) -> list[Text]:
    lines = _list("Inputs", [_tensor(spec) for spec in entry.inputs], width)
    lines += _list("Outputs", [_tensor(spec) for spec in entry.outputs], width)
    if entry.flag("dynamicFormat"):
        lines += labelled(
            "", ("Its code chooses the dtypes and formats, so the table may not list them.", "muted"), width
        )
    lines += _list("Attrs", [_attribute(attribute) for attribute in entry.attributes], width)
    settings = [line((f"{name}=", "muted"), value) for name, value in entry.effective_settings.items()]
    return lines + labelled("Settings", joined(settings, "  "), width, _MOST_LINES)


def _list(label: str, items: Sequence[Part], width: int) -> list[Text]:
    return [
        text for index, item in enumerate(items) for text in labelled("" if index else label, item, width, _MOST_LINES)
    ]


def _implementation(entry: OpEntry, code: Implementation) -> Text:
    found = (f"found by {code.matched_by}", "muted") if code.found else ("expected there, but absent", "warning")
    path = code.path.relative_to(entry.package.op_impl.parent)
    return joined([f"{code.shapes}: {code.function}() in {path}", found])


def _variants(explanation: Explanation) -> list[Part]:
    listed = list(dict.fromkeys("/".join(map(_built_for, variant)) for variant in explanation.variants))
    return [f"{counted(len(listed), 'set')} of input dtypes: {', '.join(listed)}"] if listed else []


def _built_for(tensor: VariantTensor | None) -> str:
    return tensor.accepted if tensor else "-"


def _tensor(spec: TensorSpec) -> Text:
    presence = {"required": None, "dynamic": "a list"}.get(spec.presence, spec.presence)
    dtypes = ", ".join(spec.distinct_dtypes) or ("no dtypes listed", "muted")
    formats = ", ".join(spec.distinct_formats)
    constant = "constant" if spec.constant else None
    return joined([(spec.name, "title"), presence, constant, dtypes, formats and (formats, "muted")])


def _attribute(attribute: Attribute) -> Text:
    default = None if attribute.default is None else f"default {attribute.default or 'empty'}"
    allowed = attribute.allowed and f"one of {attribute.allowed}"
    return joined([(attribute.name, "title"), attribute.type, default or attribute.presence, allowed])


def explanation_json(explanation: Explanation) -> dict[str, object]:
    first = explanation.entries[0]
    return {
        "schema": 1,
        "op_type": explanation.op_type,
        "soc": explanation.soc,
        "engine": first.engine,
        "package": first.package.label,
        "shadowed": [entry.package.label for entry in explanation.on(first.engine)[1:]],
        "implementations": [asdict(code) | {"path": str(code.path)} for code in explanation.implementations],
        "prebuilt_inputs": [[tensor and asdict(tensor) for tensor in variant] for variant in explanation.variants],
        "entries": [_entry_json(entry, shadowed=entry not in explanation.served) for entry in explanation.entries],
        "notes": explanation.notes,
    }


def _entry_json(entry: OpEntry, *, shadowed: bool) -> dict[str, object]:
    return {
        "engine": entry.engine,
        "package": entry.package.label,
        "shadowed": shadowed,
        "table": str(entry.table),
        "inputs": list(map(asdict, entry.inputs)),
        "outputs": list(map(asdict, entry.outputs)),
        "attributes": list(map(asdict, entry.attributes)),
        "settings": entry.effective_settings,
    }
