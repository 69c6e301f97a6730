import click

from opscope_tui.cli.common import format_option, importing_meanwhile, open_newest, takes_request
from opscope_tui.cli.output import print_document, print_json
from opscope_tui.request import Request


@click.command()
@takes_request
@format_option("text", "json", "markdown", "html")
def report(request: Request, form: str) -> None:
    """Print the triage page."""
    print_report(request, form)


def print_report(request: Request, form: str) -> None:
    last_needed = "opscope_engine.output.report" if form == "json" else "opscope_tui.present.report"
    with importing_meanwhile(last_needed, request):
        selections = request.select_all(open_newest(request))
    from opscope_engine.output.report import build_report

    result = build_report(selections)
    if form == "json":
        print_json(result.as_json())
        return
    from opscope_tui.present.report import report_blocks

    print_document(report_blocks(result), form, request.ascii_only)
