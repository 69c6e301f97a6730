"""A job's ranks side by side, for the Ranks tab and the report."""

import math

from msgspec import Struct
from rich.text import Text

from opscope_engine.advice.advisor import examine_job
from opscope_engine.advice.job import absence_note, late_start_note
from opscope_engine.analysis.cluster.links import LinkMatrix
from opscope_engine.analysis.cluster.members import NOTABLE_SHARE, absent_ranks, cluster_of
from opscope_engine.analysis.cluster.ranks import Heat, ranks_table
from opscope_engine.analysis.cluster.straggler import find_stragglers
from opscope_engine.analysis.completeness import size_is_recorded
from opscope_engine.core.units import UNKNOWN, counted, duration, listed, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Profile
from opscope_engine.store.table import Row, Table
from opscope_tui.present.document import Block, Heading, Paragraph, Rows
from opscope_tui.present.grid import Cells, Drawn
from opscope_tui.present.split import split_bar
from opscope_tui.present.text import fit, joined, line

HEAT_NAMES = {
    "compute_ns": "Compute",
    "exposed_communication_ns": "Exposed communication",
    "idle_ns": "Idle time",
    "window_ns": "Step time",
}

STRAGGLER_RULES = ("straggler", "uncaptured-straggler")

MANY_RANKS = 16
"""Past this, a screen cannot show them all, so the suspects come first."""

_HEAT_SCALE = (("·", "muted"), ("░", "accent"), ("▒", "warning"), ("▓", "exposed"), ("█", "bad"))
_WIDEST_HEAT_CELL = 6
_DURATION_WIDTH = 9
_LEAST_SHOWN_SHARE = 0.001


class JobSummary(Struct, frozen=True):
    sentences: list[Text]
    table: Table
    cells: Cells


def job_summary(profile: Profile, step: int | None) -> JobSummary:
    findings = examine_job(profile, step).findings
    sentences = [line((f"{finding.title}.", "warning")) for finding in findings.values()]
    if not findings.keys() & STRAGGLER_RULES:
        sentences.insert(0, no_straggler(profile, step))
    if absent := absent_ranks(profile):
        bound = "." if size_is_recorded(profile) else ", and perhaps more: the job's size was not recorded."
        sentences.append(line((f"Missing {'ranks' if absent[1:] else 'rank'}: ", "title"), listed(absent), bound))
    table = ranks_table(profile, step)
    if len(table) > MANY_RANKS:
        table = table.sorted("exposed_communication_ns", descending=False)
    longest_ns = max(row["window_ns"] or 0 for row in table)

    def time_cell(row: Row, width: int) -> Text:
        bar_width = width - _DURATION_WIDTH
        bar = split_bar(row["time"], bar_width, longest_ns) if row["time"] else " " * bar_width
        return line(bar, fit(duration(row["window_ns"]), _DURATION_WIDTH, right=True))

    return JobSummary(sentences, table, {"window_ns": Drawn(time_cell, 19, 80)})


def no_straggler(profile: Profile, step: int | None) -> Text:
    """Only a whole job, seen from its start, earns the words "No straggler"."""
    found, job = find_stragglers(profile, step), cluster_of(profile)
    doubts = late_start_note(profile, step), absence_note(profile, step)
    if isinstance(found, Unavailable):
        return joined([line(("Cannot look for a straggler.", "title")), str(found), *doubts], " ")
    if found.largest_share < NOTABLE_SHARE:
        limit = percent(max(found.largest_share, _LEAST_SHOWN_SHARE))
        finding = f"holds its peers up for more than {limit} of the time."
    else:
        finding = "is late in half of the steps or more, though one holds its peers up for "
        finding += f"{percent(found.largest_share)} of the time."
    if found.late_starter and found.late_starter.steps == 1:
        verdict = line((f"Cannot tell whether {job.labels[found.late_starter.member]} is a straggler.", "title"))
    elif absent_ranks(profile):
        verdict = line(("Cannot rule out a straggler. ", "title"), f"No captured rank {finding}")
    else:
        among = "" if size_is_recorded(profile) else " among these ranks"
        verdict = line((f"No straggler{among}: ", "good"), f"no rank {finding}")
    alone = found.uncompared and f"Not compared, for want of a peer with the same work: {job.named(found.uncompared)}."
    return joined([verdict, alone or None, *doubts], " ")


def ranks_blocks(profile: Profile, step: int | None = None) -> list[Block]:
    """The report's section. Of many ranks it lists those that wait least."""
    if len(profile.devices) < 2:
        return []
    summary = job_summary(profile, step)
    table, blocks = summary.table, [Paragraph(sentence) for sentence in summary.sentences]
    if len(table) > MANY_RANKS:
        blocks.append(Paragraph(f"Of {counted(len(table), 'device')}, those with the least exposed communication:"))
    return [Heading("Ranks"), *blocks, Rows(table, MANY_RANKS, summary.cells)]


def heat_strip(levels: list[float], width: int) -> Text:
    cell_width = min(_WIDEST_HEAT_CELL, width // len(levels))
    return line(*((glyph * cell_width, role) for glyph, role in map(_heat_cell, levels)))


def _heat_cell(level: float) -> tuple[str, str]:
    return (" ", "muted") if math.isnan(level) else _HEAT_SCALE[round(level * (len(_HEAT_SCALE) - 1))]


def heat_legend(heat: Heat) -> Text:
    return line((f"{duration(heat.low_ns)} ", "muted"), *_HEAT_SCALE, (f" {duration(heat.high_ns)}", "muted"))


def matrix_cells(matrix: LinkMatrix) -> Cells:
    """Bandwidths, with `!` on a slow link, and in brackets where too little was sent to judge."""

    def cell(key: str) -> Drawn:
        def draw(row: Row, _: int) -> Text:
            if (link := row["links"].get(key)) is None:
                return line(("·", "muted"))
            speed = f"{link['gb_per_s']:.{1 if link['gb_per_s'] < 100 else 0}f}"
            styled = {"slow": (f"{speed}!", "bad"), "ok": (speed, "good")}
            return line(styled.get(link["verdict"], (f"({speed})", "muted")))

        return Drawn(draw, 6)

    return {column.key: cell(column.key) for column in matrix.table.columns[1:]}


LINK_CELLS: Cells = {
    "verdict": Drawn(
        lambda row, _: line((row["verdict"] or UNKNOWN, "bad" if row["verdict"] == "slow" else "muted")), 4
    )
}
