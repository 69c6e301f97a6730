"""A model in sentences: its shape, its largest parts, its odd layers, and how each fact is known."""

from rich.text import Text

from opscope_engine.analysis.structure.breakdown import part_name
from opscope_engine.analysis.structure.evidence import KnownFrom
from opscope_engine.analysis.structure.mfu import Utilisation
from opscope_engine.analysis.structure.model import Experts, Structure, in_one_step, model_structure
from opscope_engine.analysis.structure.summary import ModelSummary, OddLayer, class_times
from opscope_engine.analysis.structure.times import ModelTimes, model_times
from opscope_engine.core.units import Unit, counted, duration, formatted, percent, three_digits
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.steps import StepSource
from opscope_engine.query.profile import Selection
from opscope_tui.present.text import joined, line

_LEAST_NAMED_SHARE = 0.03
_NEARLY_ALL = 0.98
_MOST_NAMED_PHASES = 12
_BRIEF_SOURCES: dict[str, str] = {
    KnownFrom.MODULES: "modules",
    KnownFrom.ORDER: "task order",
    KnownFrom.HOST: "autograd",
    KnownFrom.NAMES: "names",
    KnownFrom.RANGES: "the server's ranges",
    KnownFrom.COUNTS: "operator counts",
    StepSource.MARKS: "marks",
    StepSource.USER_RANGES: "numbered ranges",
    StepSource.REPETITION: "repetition",
    StepSource.TABLE: "the table",
}


def layer_name(stack: int, layer: int) -> str:
    return f"layer {layer} of stack {stack}" if stack else f"layer {layer}"


def layer_count(structure: Structure) -> str:
    """`36 layers`, `at least 17 layers`, or for several stacks `24 + 32 layers`."""
    if not structure.layers:
        return "no transformer layers"
    *first, last = structure.layers
    return "at least " * structure.may_have_more_layers + " + ".join([*map(str, first), counted(last, "layer")])


def model_line(selection: Selection) -> Text | None:
    """`36 layers · attention 48% · MLP 43% · head 4%`. With no layers it gives the phases, or else the classes.

    `(comm)` marks a share that is mostly communication.
    """
    structure, times = model_structure(selection), model_times(selection)
    if isinstance(structure, Unavailable):
        return None
    if isinstance(times, Unavailable):
        return line(layer_count(structure)) if structure.stacks else None
    phase, *others = times.phase_ns
    sums = (
        times.part_ns if structure.stacks else times.phase_ns if others else class_times(in_one_step(selection), phase)
    )

    def share(name: str) -> Text:
        communication_ns = sum(
            ns for place, ns in times.communication_ns.items() if place[bool(structure.stacks)] == name
        )
        text = line((part_name(name), name if structure.stacks else ""), f" {percent(times.share(sums[name]), 0)}")
        return line(text, (" (comm)" if 2 * communication_ns > sums[name] else "", "muted"))

    largest = sorted(sums, key=lambda name: (name in ("optimizer", "other"), -sums[name]))
    named = [name for name in largest if sums[name] > _LEAST_NAMED_SHARE * times.total_ns]
    if named == ["other"] and not structure.stacks:
        return None
    odd = sum(layer.odd and not layer.passing for layer in times.layers)
    count = line(layer_count(structure), (f" ({odd} odd)" if odd else "", "warning"))
    return joined([count if structure.stacks else None, *map(share, named)])


def shape_line(structure: Structure) -> Text:
    blocks = [stack.attention_blocks for stack in structure.stacks]
    in_each = " + ".join(map(str, blocks if len(set(blocks)) > 1 else blocks[:1]))
    several, tokens = (structure.micro_batches or 0) > 1, structure.tokens and counted(structure.tokens, "token")
    batches = several and f"{structure.micro_batches} micro-batches" + (f" of {tokens}" if tokens else "")
    serves = not {"prefill", "decode", "mixed"}.isdisjoint(structure.phases)
    ends = (("embedding", structure.has_embedding), ("head", structure.has_head))
    lacks = [name for name, present in ends if present is False]
    name = layer_count(structure)
    facts = [
        (name[0].upper() + name[1:], "title"),
        max(blocks, default=1) > 1 and f"{in_each} attention blocks in each",
        structure.experts and _experts(structure.experts),
        batches or (not serves and tokens and f"{tokens} a pass"),
        structure.recomputes and "recomputed in backward",
        lacks and f"no {' or '.join(lacks)} here",
    ]
    return joined(fact for fact in facts if isinstance(fact, str | tuple))


def _experts(experts: Experts) -> str:
    counts = [counted(experts.total, "expert")] if experts.total else []
    if experts.local and experts.local != experts.total:
        counts.append(f"{experts.local:,} here" if experts.total else f"{experts.local:,} experts here")
    if experts.per_token:
        counts.append(f"{experts.per_token} a token")
    return ", ".join(counts) or "mixture of experts"


def step_name(asked: Selection, step: Selection) -> str:
    """What some times are of: `typical step 3`."""
    if step.step is None:
        return "the range" if step.span else "the capture"
    return f"typical step {step.step}" if asked != step and len(step.device.steps) > 1 else f"step {step.step}"


def _is_forward_by_default(structure: Structure) -> bool:
    """Only the lack of other names says so. In layers, the order of the tasks would show a backward pass."""
    return structure.phases == ("forward",) and structure.how["phases"] == KnownFrom.NAMES and not structure.stacks


def step_line(summary: ModelSummary, times: ModelTimes) -> Text:
    name, window = step_name(summary.selection, summary.step), summary.step.window
    lasts = f" lasts {duration(window.length_ns)}" if window else ""
    sure = len(times.phase_ns) == 1 and not _is_forward_by_default(summary.structure)
    alone = f", all {next(iter(times.phase_ns))}" if sure else ""
    text = line((name.capitalize() + lasts, "title"), f"; its tasks sum to {duration(times.total_ns)}{alone}")
    rated = summary.serving or isinstance(summary.utilisation, Utilisation)
    if stall_ns := rated and summary.stall_ns:
        text.append_text(line((f". One gap of {duration(stall_ns)} in it lowers every rate here", "warning")))
    return text


def utilisation_line(utilisation: Utilisation) -> Text:
    """Tasks with no estimate make the figure too low, and upper bounds too high."""
    partial = utilisation.estimated_share < _NEARLY_ALL
    about = "≈" if partial == utilisation.upper_bound else "≥" if partial else "≤"
    rate = f"{three_digits(utilisation.tflops)} TFLOPS"
    figure = (
        (f"{about}{percent(utilisation.mfu)}".replace(f"{about}<", "<"), "title") if utilisation.mfu else "peak unknown"
    )
    basis = f"estimated for {percent(utilisation.estimated_share, 0)} of the matrix time"
    return joined([figure, rate, (basis, "muted")])


def odd_sentence(odd: OddLayer) -> Text:
    layer, excess = odd.layer, formatted(odd.part_excess_ns, Unit.NS_CHANGE)
    against = f" takes {duration(layer.total_ns)}, not {duration(layer.usual_ns)}"
    remarks = (" (comm)" if odd.communicates else "") + (", but not in most steps" if layer.passing else "")
    return line(
        (layer_name(layer.stack, layer.layer), "warning"), f"{against}: {part_name(odd.part)} {excess}{remarks}"
    )


def sources_line(structure: Structure) -> Text:
    """`layers: task order · phases: names · steps: marks`."""
    by_source: dict[str, list[str]] = {}
    for fact, source in structure.how.items():
        if fact != "tokens":
            by_source.setdefault(_BRIEF_SOURCES.get(source, source), []).append(fact)
    return joined(line((f"{', '.join(facts)}: ", "muted"), source) for source, facts in by_source.items())


def evidence(summary: ModelSummary) -> dict[str, str]:
    """Each fact, how it is known, and what it does not tell."""
    structure, steps, utilisation = summary.structure, summary.selection.device.steps, summary.utilisation
    how, order = structure.how, structure.order
    ran = ", ".join(order[:_MOST_NAMED_PHASES]) + (", …" if order[_MOST_NAMED_PHASES:] else "")
    has_tasks, facts = summary.selection.has("tasks"), dict[str, str]()
    facts["layers"] = "None were found: the tasks show no attention that repeats between feed-forward blocks."
    if "layers" in how:
        facts["layers"] = f"{layer_count(structure).capitalize()}, known from {how['layers']}."
        if structure.may_have_more_layers:
            facts["layers"] += " The capture cuts every pass, so they count from the first that it shows."
    if has_tasks and structure.layers:
        facts["parts"] = (
            "By a task's place in its layer and what it computes. A collective or copy belongs to the part that it "
            "serves, and what is unsure is other."
        )
    if structure.passes:
        facts["passes"] = f"{counted(structure.passes, 'whole forward pass', 'whole forward passes')}."
    if structure.leading_tasks:
        facts["cut"] = f"The first {counted(structure.leading_tasks, 'task')} end a pass that began before the capture."
    unmarked = "None were marked, and none repeat." if has_tasks else "None were marked."
    facts["steps"] = f"{len(steps):,}, known from {steps.source}." if steps else unmarked
    if _is_forward_by_default(structure):
        facts["phases"] = "Taken as forward: no kernel's name or host call shows a gradient or an optimizer."
    elif "phases" in how:
        facts["phases"] = f"{', '.join(structure.phases).capitalize()}, known from {how['phases']}."
    if len(order) > 1:
        facts["order"] = f"{ran.capitalize()}."
    if "tokens" in how:
        facts["tokens"] = f"{structure.tokens:,} in the median pass, known from {how['tokens']}."
        if summary.serving and how["tokens"] == KnownFrom.SHAPES:
            facts["tokens"] += " Shapes include a graph's padding, and cannot tell a mixed step from a prefill."
    if isinstance(utilisation, Unavailable):
        facts["MFU"] = str(utilisation)
    else:
        facts["MFU"] = (
            "An estimate: the FLOPs that the shapes of matmuls, attention and convolutions give, over what the "
            "chip's peak allows in the step's whole length. Matrix time is the time in those three classes."
            + (" Recomputed layers do not count." if structure.recomputes else "")
        )
        if utilisation.upper_bound:
            facts["MFU"] += " Some FLOPs are upper bounds, where a mask or a stride was not recorded."
    if has_tasks:
        facts["times"] = "Sums of the tasks' durations. Tasks that overlap count in full, and idle time not at all."
    return facts
