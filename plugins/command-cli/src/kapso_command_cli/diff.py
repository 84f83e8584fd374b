"""`kapso diff`: what a node changed."""

import re
import sys

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import is_terminal, paint, say, say_json, write

# Line ends and form feeds stay, so that the patch of an ordinary file applies.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def _print(patch: str) -> None:
    """Control characters are spelled out rather than dropped: a reviewer has to see them."""
    shown = _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], kapso.redact(patch))
    if is_terminal(sys.stdout):
        write("\n".join(paint(line, _COLOURS.get(line[:1])) for line in shown.split("\n")))
    else:
        write(shown.encode(errors="replace"))
    if shown != patch:
        say("Control characters or keys are masked, so this is no exact patch.", err=True)


@click.command(
    epilog=options.examples(
        "kapso diff                # all that the best candidate changed",
        "kapso diff ./campaign 3   # what node 3 changed in its parent",
    )
)
@options.campaign_and("[NODE]")
@click.option(
    "--against",
    type=click.Choice(["parent", "baseline"]),
    help="What to compare with. Default: the parent of NODE; without NODE, the baseline.",
)
@options.as_json
def diff(words: tuple[str, ...], against: str | None, as_json: bool) -> None:
    """Show what a node changed, by default the best one.

    NODE is a number, a branch or `best`.
    """
    folder, word = options.split(words)
    view = kapso.CampaignView(folder)
    node_id = options.node_in(view, "best" if word is None else word)
    if node_id is None:
        raise click.UsageError("The baseline is where changes start. Name a candidate.")
    against = against or ("baseline" if word is None else "parent")
    patch = view.diff(node_id, against_baseline=against == "baseline")
    if as_json:
        say_json({"node_id": node_id, "against": against, "diff": kapso.redact(patch)})
    elif patch:
        _print(patch)
    else:
        say(f"Node {node_id} does not differ from the {against}.", err=True)
    if word is None and view.verdict.verdict == "no_improvement":
        say(f"Node {node_id} is the best candidate, but no improvement on the baseline.", err=True)
