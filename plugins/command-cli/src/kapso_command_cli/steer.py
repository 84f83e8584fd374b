"""`kapso steer`: the user's guidance for the coming iterations."""

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import labelled, say, say_json


def _doubt(view: "kapso.CampaignView") -> str | None:
    """Why new guidance would reach nobody."""
    if view.status()["status"] == "completed":
        return "The campaign is completed, so no iteration of it will read this."
    specs = [view.settings.coding_agent, *view.settings.role_agents.values()]
    try:
        if any(kapso.build_plugin("agent", spec).reads_prompts for spec in specs if spec):
            return None
    except kapso.KapsoError:  # edits by hand, or an agent that is not installed here
        return None
    return "The campaign's agent reads no prompts, so only `kapso next` will show this."


@click.command(
    epilog=options.examples(
        'kapso steer "Leave the parser alone"',
        "kapso steer ./campaign --list",
        "kapso steer ./campaign --withdraw 1",
    )
)
@options.campaign_and("[TEXT]")
@click.option("--list", "listing", is_flag=True, help="List the guidance, as without TEXT.")
@click.option("--withdraw", type=int, metavar="ID", help="Take guidance back.")
@options.as_json
def steer(words: tuple[str, ...], listing: bool, withdraw: int | None, as_json: bool) -> None:
    """Guide the coming iterations, also while a campaign runs.

    TEXT goes into the prompts of every candidate that starts from now on, until it is withdrawn.
    """
    folder, text = options.split(words)
    if (text is not None) + listing + (withdraw is not None) > 1:
        if len(words) > 1 or (listing and withdraw is not None):
            raise click.UsageError("Give only one of TEXT, --list and --withdraw.")
        folder, text = text, None
    view = kapso.CampaignView(folder)
    steering = kapso.Steering(view.path)
    if text is None and withdraw is None:
        entries = steering.entries()
        if as_json:
            say_json([kapso.unstructure(entry) for entry in entries])
        else:
            rows = [(f"{e.id}.", "(withdrawn) " * e.withdrawn + e.text) for e in entries]
            say(*labelled(rows, width=3) or ["There is no guidance."])
        return
    entry = steering.add(text or "") if withdraw is None else steering.withdraw(withdraw)
    if as_json:
        say_json(kapso.unstructure(entry))
    else:
        say(f"{'Withdrew' if entry.withdrawn else 'Added'} guidance {entry.id}: {entry.text}")
    if withdraw is None and (doubt := _doubt(view)):
        say(f"Warning: {doubt}", err=True)
