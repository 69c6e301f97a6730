import sys

import click

from opscope_engine.errors import ProfileError
from opscope_tui.cli.common import takes_request
from opscope_tui.request import Request


@click.command()
@takes_request
def app(request: Request) -> int:
    """Open a profile in the app. With no terminal, print its report."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        from opscope_tui.cli.report import print_report

        print_report(request, "text")
        return 0
    from opscope_tui.app import OpscopeApp

    application = OpscopeApp(request)
    if message := application.run():
        raise ProfileError(message)
    return application.return_code or 0
