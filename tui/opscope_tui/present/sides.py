"""What every kind of diff says: which two runs it compares, and the gate's verdict."""

from rich.text import Text

from opscope_engine.analysis.diff.timing import Change
from opscope_engine.core.units import Unit, formatted
from opscope_engine.query.profile import Selection
from opscope_tui.present.document import Paragraph
from opscope_tui.present.split import selection_title
from opscope_tui.present.text import line


def side_names(base: Selection, new: Selection) -> list[str]:
    """Runs of the same name are told apart by the nearest folder in which their paths differ."""
    profiles = base.profile, new.profile
    names = [profile.name for profile in profiles]
    if names[0] != names[1]:
        return names
    upwards = zip(*(reversed(profile.run.named_path.absolute().parts) for profile in profiles), strict=False)
    folders = next((pair for pair in upwards if pair[0] != pair[1]), None)
    return [f"{folder}/{names[0]}" for folder in folders] if folders else names


def side_lines(base: Selection, new: Selection, width: int = 1000) -> list[Text]:
    """The titles of two runs that are compared."""
    sides = zip(("base: ", "new: "), (base, new), side_names(base, new), strict=True)
    return [line((label, "muted"), selection_title(side, width - len(label), name)) for label, side, name in sides]


def gate_paragraph(subject: str, change: Change, limit_percent: float, failed: bool) -> Paragraph:
    verdict, tone = ("Failed", "bad") if failed else ("Passed", "good")
    moved = formatted(change.fraction, Unit.SHARE_CHANGE)
    return Paragraph(f"{verdict}: {subject} changed by {moved}, and the limit is {limit_percent:+g}%.", tone)
