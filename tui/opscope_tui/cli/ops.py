from typing import Any

import click

from opscope_engine.core.options import parse_bytes
from opscope_engine.domain.captures import Stage
from opscope_tui.cli.common import available, format_option, importing_meanwhile, open_one_device, takes_request
from opscope_tui.cli.output import output_width, print_table, tell
from opscope_tui.request import Request

_SCREENFUL = 30
_WITHOUT_PYTHON_FRAMES = ("type", "name", "shape")


@click.command()
@takes_request
@click.option(
    "--by",
    type=click.Choice(
        ["type", "name", "shape", "module", "operator", "class", "phase", "part", "layer", "host", "api"]
    ),
    default="type",
    show_default=True,
    help="`operator` is device time by the framework's operators, `host` their own time, `api` the runtime's calls.",
)
@click.option("--size", metavar="BYTES", help="For an onert cost table: each backend's estimate at this size.")
@click.option(
    "--top", type=click.IntRange(1), metavar="N", help="Only the first N.  [default: 30 in a table, else all]"
)
@format_option("table", "csv", "json")
def ops(request: Request, by: Any, size: str | None, top: int | None, form: str) -> None:
    """Print the operator table."""
    size_bytes = parse_bytes(size) if size else None
    stage = Stage.OPERATORS if by in _WITHOUT_PYTHON_FRAMES else Stage.HOST
    with importing_meanwhile("opscope_tui.present.operators", request):
        selection = open_one_device(request, stage)
    from opscope_tui.present.operators import Printout, operator_listing

    printout = Printout(output_width(), top or _SCREENFUL) if form == "table" else None
    table, cells = available(operator_listing(selection, by, size_bytes, printout))
    most = printout.rows if printout else top
    print_table(table, form, request.ascii_only, most, cells)
    if not top and most and len(table) > most:
        tell(f"The first {most} of {len(table):,} rows. See more with --top.")
