"""`kapso report`: a campaign as one HTML page."""

from pathlib import Path

import click

import kapso

__all__ = ["report"]

_EXAMPLES = """\b
Examples:
  kapso report
  kapso report ./campaign -o report.html
"""
_PATH = click.Path(readable=False)


@click.command(epilog=_EXAMPLES)
@click.argument("folder", metavar="[DIR]", required=False, type=_PATH)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=_PATH,
    help="The page, or - for standard output. By default DIR/.kapso/report.html.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
def report(folder: str | None, output: str | None, as_json: bool) -> None:
    """Write a campaign as one HTML page that needs no network.

    The page has the verdict, charts of the score, the lineage and the winner's diff. The campaign
    may still be running.
    """
    import json

    from kapso_command_report.page import render

    if output == "-" and as_json:
        raise click.UsageError("Give -o - or --json: both use standard output.")
    view = kapso.CampaignView(folder)
    page = render(view).encode()
    if output == "-":
        click.echo(page, nl=False)
        return
    path = Path(output).expanduser().absolute() if output else view.path / ".kapso" / "report.html"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page)
    except OSError as error:
        raise kapso.StorageError(
            f"Cannot write {path}: {error.strerror}. Name another file with -o."
        ) from None
    click.echo(json.dumps({"path": str(path)}) if as_json else kapso.printable(str(path)))
