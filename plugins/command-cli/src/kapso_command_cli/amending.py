"""`confirm` and `remeasure`: finalized nodes are measured again."""

import click

import kapso
from kapso_command_cli import options, summary
from kapso_command_cli.terminal import labelled, say, say_json


@click.command(epilog=options.examples("kapso confirm", "kapso confirm ./campaign 7"))
@options.campaign_and("[NODE]")
@options.as_json
def confirm(words: tuple[str, ...], as_json: bool) -> None:
    """Measure the gain of the winner, or of NODE, in more pairs.

    These fresh pairs with the baseline add to the earlier ones, and stop once the answer is
    settled. No agent is called, and the budgets do not hold it back. A completed campaign stays
    completed.
    """
    from kapso_command_cli.driving import attended

    folder, word = options.split(words)
    view = kapso.CampaignView(folder)
    if (node_id := options.node_in(view, "best" if word is None else word)) is None:
        raise click.UsageError("The baseline is what a gain is measured against. Name a candidate.")
    with attended(live=False) as (runner, _):
        found = runner.confirm(view.path, node_id)
    rows = [("Node", str(node_id)), *summary.gain(found, view.objective, view.node(node_id).score)]
    say("", *labelled(rows), err=as_json)
    if as_json:
        say_json(found)


@click.command(epilog=options.examples("kapso remeasure 4 5 6", "kapso remeasure ./campaign 4"))
@options.campaign_and("NODE...")
@options.as_json
def remeasure(words: tuple[str, ...], as_json: bool) -> None:
    """Measure the code of failed nodes again.

    This is for after an outage of the evaluator. No agent is called, and no iteration is used.
    """
    from kapso_command_cli.driving import attended, conclude

    named = bool(words) and options.split(words[:1])[0] is not None
    view = kapso.CampaignView(words[0] if named else None)
    node_ids = [options.node_in(view, word) for word in words[named:]]
    if not node_ids or None in node_ids:
        raise click.UsageError("Name the failed nodes. `kapso log` lists them.")
    with attended(live=False) as (runner, progress):
        solution = runner.remeasure(view.path, [n for n in node_ids if n is not None])
    nodes = kapso.CampaignView(view.path).log()
    solution.metadata["nodes"] = [node for node in nodes if node["node_id"] in node_ids]
    conclude(solution, progress, as_json, "Give the same command again.", says_why=False)
