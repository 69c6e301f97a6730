"""The options that every command shares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from importlib import import_module
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Any, TypeVar

import click

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import LEAST_MEMORY_BYTES, Options, parse_bytes
from opscope_engine.domain.captures import Stage
from opscope_engine.domain.missing import Unavailable
from opscope_tui.cli.output import tell, terminal_is_ascii
from opscope_tui.request import Request
from opscope_tui.settings import read_settings

if TYPE_CHECKING:
    from opscope_engine.query.profile import Profile, Selection

T = TypeVar("T")
Command = Callable[..., Any]

_INDEXING_GOES_AHEAD_S = 0.06
"""Until then it loads code too, and a second thread that did would only hold it up."""

PATH = click.Path(path_type=Path)

opp_option = click.option(
    "--opp", type=click.Path(exists=True, file_okay=False, path_type=Path), multiple=True, help="A CANN operator store."
)
soc_option = click.option("--soc", metavar="NAME", help="The chip to look up in the store.")
ascii_option = click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII alone.")

_OPTIONS = (
    click.argument("paths", nargs=-1, type=PATH, metavar="PATH..."),
    click.option("--demo", is_flag=True, help="Use a small synthetic run in place of PATH."),
    click.option("--rank", type=int, metavar="N", help="Only this rank."),
    click.option("--device", type=int, metavar="N", help="Only this device."),
    click.option("--step", type=int, metavar="N", help="Only this step."),
    click.option(
        "--source",
        type=click.Choice(["auto", "csv", "trace", "db", "raw"], case_sensitive=False),
        help="The form of an Ascend run to take tasks from.",
    ),
    ascii_option,
    click.option("--no-cache", is_flag=True, help="Neither read nor fill the cache."),
    click.option("--threads", type=click.IntRange(1, 1024), metavar="N", help="At most this many threads."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for queries, such as 2GB. The rest spills to disk."),
    opp_option,
    soc_option,
)


def format_option(*choices: str) -> Callable[[Command], Command]:
    choice = click.Choice(choices, case_sensitive=False)
    return click.option("--format", "form", type=choice, default=choices[0], show_default=True)


def takes_request(command: Command) -> Command:
    """Give a command the paths and the common options as one `Request`, its first argument."""

    @wraps(command)
    def with_request(
        paths: tuple[Path, ...],
        demo: bool,
        rank: int | None,
        device: int | None,
        step: int | None,
        ascii_only: bool,
        no_cache: bool,
        memory_limit: str | None,
        **rest: Any,
    ) -> Any:
        settings = read_settings()
        given = {name: rest.pop(name) for name in ("source", "threads", "opp", "soc")}
        given["memory_limit_bytes"] = memory_limit and parse_bytes(memory_limit)
        options = Options(cache=not no_cache, **settings.options | {k: v for k, v in given.items() if v is not None})
        if options.memory_limit_bytes < LEAST_MEMORY_BYTES:
            raise ProfileError("The memory limit must be 128MB or more.")
        if demo:
            from opscope_engine.synthetic.job import demo_path, temporary_demo_path

            paths = (temporary_demo_path() if no_cache else demo_path(), *paths)
        request = Request(paths, options, settings, rank, device, step, ascii_only or terminal_is_ascii())
        return command(request, **rest)

    for option in reversed(_OPTIONS):
        with_request = option(with_request)
    return with_request


@contextmanager
def importing_meanwhile(module: str, request: Request) -> Iterator[None]:
    """For a block that opens a profile. Indexing soon leaves the interpreter idle: 4% of the `advisor` row."""
    timer = Timer(_INDEXING_GOES_AHEAD_S, import_module, [module])
    if request.options.threads > 1:
        # The delay counts from when the engine is loaded.
        import_module("opscope_engine.query.opening")
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def open_newest(request: Request, *paths: Path) -> Profile:
    """Open `paths`, or else the request's, for the rest of the command. The other runs there are named."""
    from opscope_engine.query.opening import open_profile

    return _held(open_profile(paths or _paths(request), request.options))


def open_asked_ranks(request: Request) -> Profile:
    """For a command that compares no ranks, and so needs only the one that `--rank` names."""
    from opscope_engine.query.staged import open_member

    if request.rank is None:
        return open_newest(request)
    return _held(open_member(_paths(request), request.options, request.rank))


def _paths(request: Request) -> tuple[Path, ...]:
    if not request.paths:
        raise click.UsageError("Give a PATH, or --demo.")
    return request.paths


def _held(profile: Profile) -> Profile:
    tell(profile.other_runs_note)
    opened: ExitStack = click.get_current_context().obj
    return opened.enter_context(profile)


def open_one_device(request: Request, stage: Stage = Stage.HOST) -> Selection:
    """Open the one device that a command shows, up to `stage`. Say which it is, and what the readers skipped."""
    from opscope_engine.query.staged import open_member
    from opscope_tui.present.split import selection_title

    if request.rank is None and request.device is not None:
        selection = request.select(open_newest(request))
    else:
        selection = request.select(_held(open_member(_paths(request), request.options, request.rank, stage)))
    several = len(selection.profile.matching(request.rank, request.device)) > 1
    several |= request.rank is None and bool(selection.profile.unloaded)
    title = selection_title(selection).plain.replace(" · ", ", ")
    tell(f"{title}. Choose another with --rank or --device." if several else title)
    tell_notes(selection.profile)
    return selection


def tell_notes(profile: Profile, label: str = "Note") -> None:
    for note in profile.notes:
        tell(f"{label}: {note}")


def available(answer: T | Unavailable) -> T:
    if isinstance(answer, Unavailable):
        raise ProfileError(str(answer))
    return answer
