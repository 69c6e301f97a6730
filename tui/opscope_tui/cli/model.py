import click

from opscope_tui.cli.common import available, format_option, open_one_device, takes_request
from opscope_tui.cli.output import print_document, print_json
from opscope_tui.request import Request


@click.command()
@takes_request
@format_option("text", "json", "markdown")
def model(request: Request, form: str) -> None:
    """Print the model's phases, parts and layers."""
    from opscope_engine.analysis.structure.summary import model_summary

    summary = available(model_summary(open_one_device(request)))
    if form == "json":
        from opscope_engine.output.model import model_json

        print_json(model_json(summary))
        return
    from opscope_tui.present.model.blocks import model_blocks

    print_document(model_blocks(summary), form, request.ascii_only)
