"""The `opscope` command. DuckDB and Textual are imported only once a command needs them."""

import atexit
import os
import signal
import sys
from contextlib import ExitStack, suppress
from io import StringIO
from types import FrameType
from typing import TYPE_CHECKING

import click

from opscope_engine.core.errors import Cancelled, ProfileError, first_line
from opscope_engine.core.jobs import Job
from opscope_tui.cli import app, cache, demos, diff, explain, export, index, model, ops, report, sql, timeline
from opscope_tui.cli.output import guard_streams, show_progress, tell
from opscope_tui.cli.tuning import tune_process

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_COMMANDS: list[click.Command] = [
    report.report, model.model, ops.ops, timeline.timeline, sql.sql, diff.diff, explain.explain, export.export,
    index.index, cache.cache, demos.write_demos,
]  # fmt: skip
_NAMES = [str(command.name) for command in _COMMANDS]
_APP = "app"


class _Signalled(BaseException):
    """It can come at any line, where an `Exception` may be taken for that line's own, as `Thread.start` would."""


class _Commands(click.Group):
    """The commands, in the order of `_COMMANDS`. With none named, the app opens."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _NAMES

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        return super().shell_complete(ctx, incomplete) or click.Path().shell_complete(
            ctx, click.Argument(["path"]), incomplete
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        first = args[0] if args else ""
        if first in (*_NAMES, "-h", "--help", "--version") or (ctx.resilient_parsing and not args):
            return super().parse_args(ctx, args)
        # Options may come before the command's name, as in `opscope --demo report`.
        name = next((arg for arg in args if arg in _NAMES), _APP) if first.startswith("-") else _APP
        at = args.index(name) if name != _APP else len(args)
        return super().parse_args(ctx, [name, *args[:at], *args[at + 1 :]])


@click.group(
    cls=_Commands,
    commands=[*_COMMANDS, app.app],
    options_metavar="[PATH...] |",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`opscope --demo --help` lists the app's options, and `opscope COMMAND --help` a command's.",
)
@click.version_option(package_name="opscope", message="opscope %(version)s")
def opscope() -> None:
    """Where the time went in an accelerator profile, what limits each operator, and what to fix first.

    \b
    opscope FOLDER      open a profile in the app
    opscope BASE NEW    compare two runs
    opscope             choose among the profiles under this folder
    opscope --demo      open a small synthetic training run
    """


def main() -> None:
    tune_process()
    guard_streams()
    status, left_open = [2], ExitStack()
    # Registered first, so it runs last. Taking the interpreter and DuckDB apart would add a tenth to a warm run.
    atexit.register(_leave, status, left_open)
    status[0] = _run(sys.argv[1:], left_open)


def _leave(status: list[int], _: ExitStack) -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(status[0])


def run(args: list[str]) -> int:
    """Run a command line, and return its exit status."""
    with ExitStack() as opened:
        return _run(args, opened)


def _run(args: list[str], opened: ExitStack) -> int:
    job, received = Job(show_progress), [signal.SIGINT.value]

    def stop(number: int, _: FrameType | None) -> None:
        received.append(number)
        job.cancel()
        raise _Signalled

    # A signal that was ignored, as `nohup` ignores the hang-up, stays ignored.
    heeded = (n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN)
    before = {number: signal.signal(number, stop) for number in heeded}
    try:
        return job.run(lambda: opscope.main(args, "opscope", standalone_mode=False, obj=opened)) or 0
    except SystemExit as ended:
        # Shell completion ends this way. So does click, with a 1, on any broken pipe that reaches it.
        return 2 if ended.code else 0
    except click.ClickException as error:
        error.show(usage := StringIO())
        tell(usage.getvalue().rstrip("\n"))
        return 2
    except ProfileError as error:
        tell(f"opscope: {error}")
        return 2
    except (_Signalled, Cancelled, click.Abort):
        return 128 + received[-1]
    # Python's own status for a crash is 1, which here would read as a failed regression gate.
    except Exception as error:
        if received[1:]:
            return 128 + received[-1]
        if os.environ.get("OPSCOPE_DEBUG"):
            raise
        hint = "" if isinstance(error, OSError) else " Set OPSCOPE_DEBUG=1 for the details to report."
        tell(f"opscope: {type(error).__name__}: {first_line(error)}.{hint}")
        return 2
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
