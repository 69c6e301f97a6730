"""Idle time by cause, and what the host did in one gap."""

from collections.abc import Sequence

from rich.text import Text

from opscope_engine.analysis.gaps import has_causes
from opscope_engine.analysis.host_activity import IdleCause
from opscope_engine.analysis.idle import IdleSummary, LaunchDelay
from opscope_engine.core.units import counted, duration, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Row
from opscope_tui.present.bars import bar
from opscope_tui.present.text import clipped, fit, line, wrapped

NO_CAUSES = "No host calls were recorded, so every cause is unknown."

_CAUSE_WIDTH = 22
_FIGURES_WIDTH = 32
_HOST_ROLES = ("python", "module", "operator", "runtime", "range")

_EXPLANATIONS = {
    IdleCause.GARBAGE_COLLECTION: "Python's garbage collector had stopped the host.",
    IdleCause.COMPILING: "The host was compiling or loading kernels.",
    IdleCause.ALLOCATING: "The host was taking memory from the driver, or giving it back.",
    IdleCause.DATA_LOADING: "The host was waiting for the next batch.",
    IdleCause.SYNCHRONISING: "The host had waited for the device, so nothing more was queued.",
    IdleCause.LAUNCHING: "The device had finished its work before the host launched more.",
    IdleCause.UNKNOWN: "Nothing that the profile records explains it.",
}


def idle_sentence(selection: Selection, idle: IdleSummary, delay: LaunchDelay | None) -> Text:
    if not idle.causes or not selection.time:
        return line(("The device was never idle.", "title"))
    gaps = counted(sum(total.gaps for total in idle.causes), "gap")
    text = line((f"Idle {duration(idle.idle_ns)} ({percent(selection.time.share(idle.idle_ns))}) in {gaps}.", "title"))
    if delay:
        text.append(f" Launch to start: median {duration(delay.median_ns)}, p95 {duration(delay.p95_ns)}.")
    return text


def cause_lines(selection: Selection, idle: IdleSummary, width: int) -> list[Text]:
    if not has_causes(selection):
        missing = selection.lacks("host", NO_CAUSES)
        return wrapped((str(missing), "muted"), width, most=4)
    bar_width = max(4, min(50, width - _CAUSE_WIDTH - _FIGURES_WIDTH))
    lines = [
        line(
            fit(total.cause, _CAUSE_WIDTH),
            (bar(total.share, bar_width), "idle"),
            f"{duration(total.idle_ns):>11}{percent(total.share):>7}{counted(total.gaps, 'gap'):>14}",
        )
        for total in idle.causes
    ]
    notes = []
    if idle.queued_ns:
        notes.append(f"In {duration(idle.queued_ns)} of the unknown time, the next task was already queued.")
    if idle.unrecorded_ns:
        notes.append(f"In {duration(idle.unrecorded_ns)} of the unknown time, work that the capture lost may have run.")
    if not selection.platform.accelerator.is_device and any(one.cause is IdleCause.LAUNCHING for one in idle.causes):
        notes.append("On a CPU, launching is the framework's and its caller's time between operators.")
    return lines + [text for note in notes for text in wrapped((note, "muted"), width)]


def _explanation(gap: Row) -> str:
    if gap["queued"]:
        return "The next task was already queued, so the host is not the cause."
    if gap["cause"] == IdleCause.UNKNOWN and gap["delay_ns"] is None:
        return "The next task has no launch record, so whether the host was late is not known."
    return _EXPLANATIONS[IdleCause(gap["cause"])]


def gap_lines(gap: Row, calls: Sequence[Row] | Unavailable, width: int) -> list[Text]:
    title = f"Idle {duration(gap['dur_ns'])} at {duration(gap['offset_ns'])}: {gap['cause']}."
    lines = wrapped(line((title, "title"), " ", _explanation(gap)), width)
    if isinstance(calls, Unavailable):
        return lines + wrapped((str(calls), "muted"), width)
    lines.append(line(("On the host during it:" if calls else "No host call was recorded during it.", "muted")))
    for call in calls:
        role = call["category"] if call["category"] in _HOST_ROLES else "muted"
        times = (f" ×{call['calls']:,}" if call["calls"] > 1 else "", "muted")
        lines.append(clipped(line(f"{duration(call['covered_ns']):>10}  ", (call["name"], role), times), width))
    return lines
