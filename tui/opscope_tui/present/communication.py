"""How much communication is hidden, and how fast its links ran."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import asdict
from rich.text import Text

from opscope_engine.analysis.communication import CommunicationSummary, CommunicationTime, LinkUse
from opscope_engine.core.units import UNKNOWN, Unit, counted, duration, percent, size
from opscope_engine.store.table import Column, Table, list_table
from opscope_tui.present.grid import SAMPLE_ROWS, Cells, Drawn
from opscope_tui.present.text import joined, labelled, line

_TIMES = ("total", "exposed", "hidden", "wait", "transit")
_LONG_GROUP_ID = re.compile(r"(?:(.*) )?[0-9a-f]{9,}([0-9a-f]{3})")
"""A group's role, if it has one, and the last digits of its id, which HCCL also puts in an op's name."""
_WIDEST_GROUP = 18


def communication_lines(summary: CommunicationSummary, width: int) -> list[Text]:
    kinds = {"Collectives": summary.collectives, "Send, receive": summary.pipeline}
    lines = [text for label, time in kinds.items() if time for text in _time_lines(label, time, width)]
    return lines + link_lines(summary.links, width)


def _time_lines(label: str, time: CommunicationTime, width: int) -> list[Text]:
    parts: list[str | tuple[str, str]] = [f"{duration(time.total_ns)} in {counted(time.count, 'op')}"]
    if time.exposed_ns is not None and time.total_ns:
        parts.append(
            (f"exposed {duration(time.exposed_ns)} ({percent(time.exposed_ns / time.total_ns, 0)})", "exposed")
        )
        parts.append((f"hidden {duration(time.hidden_ns)}", "communication"))
    if time.wait_ns is not None:
        transit = "" if time.transit_ns is None else f" against transit {duration(time.transit_ns)}"
        parts.append(f"wait {duration(time.wait_ns)}{transit}")
        # The vendor calls the rest idle, and a long wait for a peer can lie there.
        recorded_ns = time.wait_ns + (time.transit_ns or 0)
        if transit and time.total_ns and recorded_ns < time.total_ns / 2:
            parts.append(f"{duration(time.total_ns - recorded_ns)} recorded as neither")
    return labelled(label, joined(parts), width)


def op_table(summary: CommunicationSummary) -> Table:
    """Without the times that no op records."""
    rows = [{"op": op, **asdict(time)} for op, time in summary.by_op.items()]
    times = (Column(f"{name}_ns", name.capitalize(), Unit.NS) for name in _TIMES)
    recorded = (column for column in times if any(row[column.key] is not None for row in rows))
    return list_table((Column("op", "Type"), Column("count", "Count", Unit.COUNT), *recorded), rows)


def group_cell(table: Table) -> Cells:
    """A group goes by its role. The end of its id is shown only where no role tells it from the others."""
    groups = {row.get("group_name") or UNKNOWN for row in table.page(0, SAMPLE_ROWS)}
    roles = Counter(found[1] for found in map(_LONG_GROUP_ID.fullmatch, groups) if found)

    def name(group: str) -> Text:
        if not (found := _LONG_GROUP_ID.fullmatch(group)):
            return line(group)
        role, digits = found.groups()
        return line(role) if role and roles[role] == 1 else joined([role, (f"…{digits}", "muted")], " ")

    widest = max((name(group).cell_len for group in groups), default=0)
    return {"group_name": Drawn(lambda row, _: name(row["group_name"] or UNKNOWN), min(widest, _WIDEST_GROUP), widest)}


def link_lines(links: Sequence[LinkUse], width: int) -> list[Text]:
    uses = joined(f"{use.link} {use.gb_s:,.1f} GB/s a link, over {size(use.bytes)}" for use in links)
    return labelled("Bandwidth", uses, width) if links else []
