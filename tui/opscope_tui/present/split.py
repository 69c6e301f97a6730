"""Where the time went: the sentence, the bars and the strip."""

from rich.text import Text

from opscope_engine.analysis.completeness import missing_ranks, size_is_recorded, world_size
from opscope_engine.core.intervals import Span
from opscope_engine.core.units import counted, duration, percent
from opscope_engine.domain.activity import Activity, TimeSplit, UnitSplit, busy_fractions
from opscope_engine.domain.steps import Steps
from opscope_engine.query.profile import Selection
from opscope_tui.present.bars import bar, shades, stacked_bar
from opscope_tui.present.text import LABEL_WIDTH, Part, fit, fit_name, joined, line

_LEAST_NAME_WIDTH = 16
_LEAST_NAMED_SHARE = 0.01
TIME_PARTS = (
    ("compute_ns", "compute", "█", "compute", "computing"),
    ("exposed_communication_ns", "exposed comm", "▒", "exposed", "waiting on communication"),
    ("exposed_copy_ns", "exposed copy", "▚", "copy", "copying data"),
    ("idle_ns", "idle", "·", "idle", "idle"),
)


def selection_title(selection: Selection, width: int = 1000, name: str = "") -> Text:
    """`qwen3 · Ascend · rank 0 of 4 · step 13 · 2,463 tasks`. The count gives way, then the name, then the chip."""
    profile, device = selection.profile, selection.device
    name, ranks = name or profile.name, world_size(profile)
    more = "+" if not size_is_recorded(profile) and missing_ranks(profile) else ""
    where = [f"rank {device.rank} of {ranks:,}{more}"] if device.rank is not None and ranks != 1 else []
    if device.member:
        where.append(device.member)
    elif device.device is not None and (device.rank is None or len(selection.summary.devices) > 1):
        where.append(f"device {device.device}")
    if selection.span:
        when = f"range of {duration(selection.span.length_ns)}"
    elif selection.step is not None:
        when = f"step {selection.step}" + (f" of {_step_range(device.steps)}" if len(device.steps) > 1 else "")
    else:
        when = f"step {device.steps[0].step}" if len(device.steps) == 1 else counted(len(device.steps), "step")
        when += _outside_steps(device.steps, device.window) if device.window else ""
    held = "costs only" if selection.summary.has_only_costs else "totals only"
    tasks = counted(device.tasks, "task") if device.tasks or selection.facts.unrecorded else held
    tasks = selection.facts.form if selection.has("kernels") or selection.has("allocator_trace") else tasks
    parts = [selection.facts.accelerator, *where, when if device.steps or selection.span else None]
    room_for_tasks = joined([name, *parts, tasks]).cell_len <= width
    parts.append(tasks if selection == selection.whole and (room_for_tasks or not device.tasks) else None)
    is_tight = joined([fit_name(name, _LEAST_NAME_WIDTH).rstrip(), *parts]).cell_len > width
    rest = joined(parts[1:] if is_tight else parts)
    name = fit_name(name, max(_LEAST_NAME_WIDTH, width - rest.cell_len - len(" · "))).rstrip()
    return joined([(name, "title"), rest])


def _step_range(steps: Steps) -> str:
    """Their count, unless the numbers start later: `step 16 of 3` would puzzle."""
    first, last = steps[0].step, steps[-1].step
    return f"{len(steps):,}" if last <= len(steps) else f"{first}-{last}"


def _outside_steps(steps: Steps, window: Span) -> str:
    shares = {"earlier": steps.share_before(window), "later": steps.share_after(window)}
    named = [side for side, share in shares.items() if share >= _LEAST_NAMED_SHARE]
    if not named:
        return ""
    which = "tasks in no step" if named[1:] else f"{named[0]} tasks"
    return f" and {which} ({percent(sum(shares[side] for side in named), 0)})"


def time_sentence(selection: Selection, time: TimeSplit, *, explains_gaps: bool = True) -> Text:
    """A first screen cannot wait until the gaps are explained."""
    steps = selection.device.steps
    length, whole = duration(time.window_ns), "it"
    if selection.span:
        subject = f"Range {length}"
    elif selection.step is not None or list(steps.times.values()) == [time]:
        subject = f"Step {length}"
    elif len(steps) == 1 and steps[0].time:
        subject, whole = f"One step of {duration(steps[0].time.window_ns)}", f"the capture's {length}"
    elif steps.typical and steps.typical.time:
        some = f"{len(steps.times):,} of " if len(steps.times) < len(steps) else ""
        subject = f"{some}{counted(len(steps), 'step')}, typically {duration(steps.typical.time.window_ns)}"
        whole = length
    else:
        subject = f"Capture {length}"
    field, _, _, role, doing = max(TIME_PARTS, key=lambda part: getattr(time, part[0]))
    if field == "idle_ns" and explains_gaps:
        from opscope_engine.advice.idle_time import may_not_be_idle

        doing = "idle or unrecorded" if may_not_be_idle(selection) else doing
    share = percent(time.share(getattr(time, field)), 0)
    return line((f"{subject}: ", "title"), (doing, role), (f" for {share} of {whole}", "title"))


def split_lines(time: TimeSplit, width: int) -> list[Text]:
    """A bar for each part. Communication and copies are left out where there are none."""
    bar_width = max(4, min(60, width - LABEL_WIDTH - 18))
    present = {"exposed_communication_ns": time.communication_ns, "exposed_copy_ns": time.exposed_copy_ns}
    return [
        line(
            fit(label, LABEL_WIDTH),
            (bar(time.share(getattr(time, field)), bar_width), role),
            f"{duration(getattr(time, field)):>11}{percent(time.share(getattr(time, field))):>7}",
        )
        for field, label, _, role, _ in TIME_PARTS
        if present.get(field, True)
    ]


def split_bar(time: TimeSplit, width: int, full_ns: int | None = None) -> Text:
    """All parts in one bar, whose whole width stands for `full_ns`, or else for the window."""
    whole_ns = full_ns or time.window_ns or 1
    return stacked_bar(
        [(getattr(time, field) / whole_ns, glyph, role) for field, _, glyph, role, _ in TIME_PARTS], width
    )


def split_legend() -> Text:
    return joined((line((glyph, role), (f" {label}", "muted")) for _, label, glyph, role, _ in TIME_PARTS), "  ")


def strip_lines(activity: Activity, window: Span, width: int) -> list[Text]:
    return [
        line((fit(lane, LABEL_WIDTH), "muted"), (shades(fractions), lane))
        for lane, fractions in busy_fractions(activity, window, max(1, width - LABEL_WIDTH)).items()
    ]


def units_line(units: UnitSplit, *, brief: bool = False) -> Text:
    if not units.aicpu_only_ns and not units.both_ns:
        return line("none: all compute ran on the AI Cores")
    side, role = ("over", "bad") if units.aicpu_exposed else ("within", "good")
    verdict = (f"{side} the {percent(units.AICPU_SHARE_LIMIT, 0)} limit", role)
    parts: list[Part] = [
        line(f"{percent(units.aicpu_share)} alone, ", verdict),
        f"AI CPU only {duration(units.aicpu_only_ns)}",
        f"both {duration(units.both_ns)}",
        f"AI Core only {duration(units.core_only_ns)}",
    ]
    return joined(parts[:2] if brief else parts)
