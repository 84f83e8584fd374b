"""`kapso report`: a campaign as one HTML page."""

import json
import os
from pathlib import Path

import click

import kapso

__all__ = ["report"]

_EXAMPLES = """\b
Examples:
  kapso report
  kapso report ./campaign -o report.html
  kapso report --serve
"""
_PATH = click.Path(readable=False)


def _destination(view: "kapso.CampaignView", output: str | None) -> Path:
    path = Path(output).expanduser().absolute() if output else view.path / ".kapso"
    names_folder = os.path.basename(output or "") in ("", ".") or os.path.isdir(path)
    return path / "report.html" if names_folder else path


def _write(view: "kapso.CampaignView", output: str | None, as_json: bool) -> None:
    from kapso_command_report.page import as_file

    page = as_file(view).encode()
    if output == "-":
        click.echo(page, nl=False)
        return
    path = _destination(view, output)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page)
    except OSError as error:
        raise kapso.StorageError(
            f"Cannot write {path}: {error.strerror}. Name another file with -o."
        ) from None
    click.echo(json.dumps({"path": str(path)}) if as_json else kapso.printable(str(path)))


def _serve(view: "kapso.CampaignView", port: int, as_json: bool) -> None:
    from kapso_command_report.server import Server

    with Server(view, port) as server:
        click.echo(json.dumps({"url": server.url}) if as_json else server.url)
        tunnel = f"ssh -L {server.port}:127.0.0.1:{server.port} HOST"
        click.echo(f"Ctrl-C ends it. From another machine, first run: {tunnel}", err=True)
        server.serve_forever()


@click.command(epilog=_EXAMPLES)
@click.argument("folder", metavar="[DIR]", required=False, type=_PATH)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=_PATH,
    help="The page, a folder for it, or - for standard output. By default DIR/.kapso/report.html.",
)
@click.option("--serve", is_flag=True, help="Serve the page on 127.0.0.1, and follow the campaign.")
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    help="The port for --serve. By default a free one.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
def report(
    folder: str | None, output: str | None, serve: bool, port: int | None, as_json: bool
) -> None:
    """Write a campaign as one HTML page that needs no network.

    The page has the verdict, charts, every candidate's steps, and where the gain came from and the
    money went. The campaign may still be running.
    """
    if output == "-" and as_json:
        raise click.UsageError("Give -o - or --json: both use standard output.")
    if serve and output is not None:
        raise click.UsageError("Give --serve or -o: a served page is not written to a file.")
    if port is not None and not serve:
        raise click.UsageError("--port needs --serve.")
    view = kapso.CampaignView(folder)
    if serve:
        _serve(view, port or 0, as_json)
    else:
        _write(view, output, as_json)
