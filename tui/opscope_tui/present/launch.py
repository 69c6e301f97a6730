"""Who launched a task, from the Python line to the runtime call."""

from rich.text import Text

from opscope_engine.analysis.launch import Launch, Site, launch_of
from opscope_engine.core.units import duration
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection
from opscope_tui.present.text import Draw, Room, joined, labelled, labelled_facts, line, titled, wrapped

_ROWS_FOR_CHAIN = 16
_ROWS_FOR_STACK = 100
_PATH_PARTS = 3
_INTO = (" › ", "muted")


def launch_detail(selection: Selection, task_id: int) -> Draw:
    """One line in a low room, the chain in a taller one, and the whole Python stack on a page that scrolls."""
    launch = launch_of(selection, task_id)

    def draw(room: Room) -> list[Text]:
        if isinstance(launch, Unavailable):
            most = 1 if room.height < _ROWS_FOR_CHAIN else 4
            said = str(launch) if room.height >= _ROWS_FOR_STACK else launch.reason
            return labelled("Launched by", (said, "muted"), room.width, most)
        if room.height < _ROWS_FOR_CHAIN:
            return labelled("Launched by", _in_brief(launch), room.width, most=2)
        stack = stack_lines(launch.site.forward or launch.site, room.width) if room.height >= _ROWS_FOR_STACK else []
        return launch_lines(launch, room.width) + stack

    return draw


def launch_lines(launch: Launch, width: int) -> list[Text]:
    site = launch.site
    lines = labelled("Launched by", _launcher(launch), width) + site_lines(site, width)
    if launch.calls:
        lines += labelled("Runtime call", _chain(launch.calls, "runtime"), width)
    if launch.delay_ns:
        skew = " (the host's and the device's clocks differ)" if launch.delay_ns < 0 else ""
        lines += labelled("Delay", f"{duration(launch.delay_ns)} from launch to start{skew}", width)
    return lines + forward_lines(site, width)


def forward_lines(site: Site, width: int) -> list[Text]:
    if site.forward:
        lead = labelled("Forward", (site.forward.operator or "", "operator"), width)
        return lead + site_lines(site.forward, width, indent="  ")
    unlinked = labelled("Forward", ("the profile links no forward operator to it", "muted"), width)
    return unlinked if site.in_autograd else []


def site_lines(site: Site, width: int, indent: str = "") -> list[Text]:
    facts = {
        "Python": _python(site),
        "Range": _chain(site.ranges, "range"),
        "Module": _chain(site.modules, "module"),
        "Operators": _chain(site.operators, "operator") if len(site.operators) > 1 else None,
    }
    return labelled_facts({indent + label: fact for label, fact in facts.items()}, width)


def stack_lines(site: Site, width: int) -> list[Text]:
    frames = [text for frame in reversed(site.frames) for text in wrapped((frame, "python"), width, label="  ")]
    return titled(f"Python stack of {site.operator or 'the call'}, innermost first", frames)


def _in_brief(launch: Launch) -> Text:
    site = launch.site
    origin = site.forward or site
    backward = f"backward of {origin.operator}" if site.forward else None
    python = origin.python_line and (origin.python_line.rpartition("/")[2], "python")
    return joined([_launcher(launch), backward, python, _chain(origin.modules[-1:], "module")])


def _launcher(launch: Launch) -> Text:
    if launch.site.operator:
        return line((launch.site.operator, "operator"))
    return line(
        (launch.calls[-1] if launch.calls else "a host call", "runtime"), (", in no recorded operator", "muted")
    )


def _python(site: Site) -> Text:
    if frame := site.python_line:
        *folders, rest = frame.split("/")
        return line(("/".join([*folders[1 - _PATH_PARTS :], rest]), "python"))
    if site.in_autograd:
        return line(("none: the autograd thread has no Python frames", "muted"))
    return line(("no Python frames were recorded for it", "muted"))


def _chain(names: tuple[str, ...], role: str) -> Text:
    return joined(((name, role) for name in names), _INTO)
