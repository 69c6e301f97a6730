"""The Ranks tab: the whole job, whichever rank is open."""

from functools import partial

from msgspec.structs import replace
from rich.text import Text

from opscope_engine.advice.advisor import examine_job
from opscope_engine.analysis.cluster.links import SLOW_BELOW, link_matrix, links
from opscope_engine.analysis.cluster.members import ONE_RANK, cluster_of
from opscope_engine.analysis.cluster.ranks import HEAT_MEASURES, heat_map, longest_waits
from opscope_engine.analysis.cluster.straggler import find_stragglers
from opscope_engine.core.units import Unit, counted, percent
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_engine.store.table import Column, Row, Table, list_table
from opscope_tui.page import Content, Page, Spot
from opscope_tui.present.grid import Drawn
from opscope_tui.present.ranks import (
    HEAT_NAMES,
    LINK_CELLS,
    MANY_RANKS,
    STRAGGLER_RULES,
    heat_legend,
    heat_strip,
    job_summary,
    matrix_cells,
    no_straggler,
)
from opscope_tui.present.split import split_legend
from opscope_tui.present.text import Part, Room, line, paragraphs, wrapped


def ranks_view(selection: Selection) -> Content:
    job = cluster_of(selection.profile)
    step = job.step_of(selection)
    summary = job_summary(selection.profile, step)
    if len(job.members) < 2:
        return Page("", lambda room: paragraphs(summary.sentences, room.width))

    def head(room: Room) -> list[Text]:
        return [*paragraphs(summary.sentences, room.width), split_legend(), line()]

    return Page(
        "",
        head,
        summary.table,
        summary.cells,
        cursor=_cursor(selection),
        open=lambda row: job.selection(row["member"], step),
    )


def heat_view(selection: Selection, measure: int = 0) -> Page | Unavailable:
    job = cluster_of(selection.profile)
    if len(job.members) < 2:
        return ONE_RANK
    key = HEAT_MEASURES[measure % len(HEAT_MEASURES)]
    heat = heat_map(selection.profile, key)
    first, last = heat.steps[0], heat.steps[-1]
    steps = "Whole capture" if first is None else f"Step {first}" if first == last else f"Steps {first}-{last}"

    def head(room: Room) -> list[Text]:
        lines = [line((f"{HEAT_NAMES[key]} by rank and step  ", "title"), heat_legend(heat))]
        if len(job.members) > MANY_RANKS:
            label = f"All {counted(len(job.members), 'rank')} "
            width = max(1, room.width - len(label))
            lines.append(line((label, "muted"), heat_strip(heat.across_ranks(width), width)))
        return [*lines, line()]

    # The map is drawn in a column of its own, which sorts as the mean does.
    rank, *numbers = heat.table.columns
    rows = [row | {"map": row["mean_ns"]} for row in heat.table]
    table = list_table((rank, Column("map", steps, Unit.NS), *numbers), rows)
    return Page(
        "",
        head,
        table.sorted("mean_ns") if len(table) > MANY_RANKS else table,
        {"map": Drawn(lambda row, width: heat_strip(heat.row(row["member"], width), width), 8, 6 * len(heat.steps))},
        cursor=_cursor(selection),
        open=lambda row: job.selection(row["member"], row["max_step"]),
        regroup=partial(heat_view, selection, measure + 1),
        regroup_hint="measure",
    )


def straggler_view(selection: Selection) -> Content:
    profile, job = selection.profile, cluster_of(selection.profile)
    step = job.step_of(selection)
    verdict, findings = find_stragglers(profile, step), examine_job(profile, step).findings
    late = [findings[rule] for rule in STRAGGLER_RULES if rule in findings]
    if isinstance(verdict, Unavailable) and not late:
        return verdict
    sentences: list[Part] = [] if late else [no_straggler(profile, step)]
    # With no straggler, uneven stages are what the waits come from.
    for finding in late or filter(None, [findings.get("stage-imbalance")]):
        action = line(("What to do: ", "title"), finding.action)
        sentences += [(f"{finding.title}.", "warning"), *finding.evidence, action]
    waits = longest_waits(profile, step)

    def locate(row: Row) -> Spot | None:
        return None if row["task_id"] is None else Spot(row["task_id"], selection=job.selection(row["member"], step))

    page = Page("", lambda room: [*paragraphs(sentences, room.width), line()])
    if not len(waits):
        return page
    return replace(page, table=waits, open=lambda row: job.selection(row["member"], step), locate=locate)


def links_view(selection: Selection) -> Content:
    table = links(selection.profile, selection.step)
    if isinstance(table, Unavailable):
        return table
    if not len(table):
        return Unavailable("Nothing was sent between two devices here.")
    finding = examine_job(selection.profile, selection.step).findings.get("slow-link")
    if finding:
        verdict = line((f"{finding.title}. ", "warning"), finding.action)
    elif table.page(0, 1)[0]["verdict"]:
        verdict = line(("No slow link: ", "good"), f"none is under {percent(SLOW_BELOW, 0)} of its peers' speed.")
    else:
        verdict = line("No two links of one type carried like traffic, so none can be called slow.")
    return _matrix_page(selection, table, verdict)


def _matrix_page(selection: Selection, table: Table, verdict: Text) -> Page:
    matrix = link_matrix(table)
    if not len(matrix.table):
        return _link_list_page(selection, table, verdict)
    block = matrix.ranks_per_block
    what = "GB/s" if block == 1 else f"GB/s of the slowest link between blocks of {block} ranks"
    legend = line((f"{what}. ! is slow, ( ) has no peer or too little traffic.", "muted"))
    return Page(
        "",
        lambda room: [*paragraphs([verdict, legend], room.width), line()],
        matrix.table,
        matrix_cells(matrix),
        open=lambda row: cluster_of(selection.profile).of_rank(row["slowest"]["src_rank"], selection.step),
        regroup=partial(_link_list_page, selection, table, verdict),
        regroup_hint="list",
    )


def _link_list_page(selection: Selection, table: Table, verdict: Text) -> Page:
    profile = selection.profile
    return Page(
        "",
        lambda room: [*wrapped(verdict, room.width), line()],
        table,
        LINK_CELLS,
        open=lambda row: cluster_of(profile).of_rank(row["src_rank"], selection.step),
        regroup=partial(_matrix_page, selection, table, verdict),
        regroup_hint="matrix",
    )


def _cursor(selection: Selection) -> int:
    members = selection.profile.selections
    return 0 if len(members) > MANY_RANKS else members.index(selection.whole)
