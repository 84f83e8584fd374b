"""`confirm`, `remeasure` and `reject`: they change the standing of finalized nodes."""

import click

import kapso
from kapso_plugin_support.console import options, summary
from kapso_plugin_support.console.terminal import labelled, say, say_json


@click.command(
    epilog=options.examples(
        "kapso confirm", "kapso confirm ./campaign 7", "kapso confirm 7 --against 4"
    )
)
@options.campaign_and("[NODE]")
@click.option("--against", metavar="NODE", help="Measure against this node, and not the baseline.")
@options.as_json
def confirm(words: tuple[str, ...], against: str | None, as_json: bool) -> None:
    """Measure the gain of the winner, or of NODE, in more pairs.

    These fresh pairs with the baseline add to the earlier ones, and stop once the answer is
    settled. No agent is called, and the budgets do not hold it back. A completed campaign stays
    completed.
    """
    import attrs

    from kapso_plugin_support.console.driving import attended

    folder, word = options.split(words)
    view = kapso.CampaignView(folder)
    if (node_id := options.node_in(view, "best" if word is None else word)) is None:
        raise click.UsageError("The baseline is what a gain is measured against. Name a candidate.")
    other = None if against is None else options.node_in(view, against)
    with attended(live=False) as (runner, _):
        found = runner.confirm(view.path, node_id, against=other)
    objective = view.objective
    if other is not None:
        objective = attrs.evolve(objective, baseline_score=view.node(other).score)
    rows = [("Node", str(node_id)), *summary.gain(found, objective, view.node(node_id).score)]
    if other is not None:
        rows = [(f"Node {other}" if name == "Baseline" else name, text) for name, text in rows]
    say("", *labelled(rows), err=as_json)
    if as_json:
        say_json(found)


@click.command(epilog=options.examples("kapso remeasure 4 5 6", "kapso remeasure ./campaign 4"))
@options.campaign_and("NODE...")
@options.as_json
def remeasure(words: tuple[str, ...], as_json: bool) -> None:
    """Measure the code of nodes again.

    This is for after an outage of the evaluator. No agent is called, and no iteration is used.
    """
    from kapso_plugin_support.console.driving import attended, conclude

    named = bool(words) and options.split(words[:1])[0] is not None
    view = kapso.CampaignView(words[0] if named else None)
    node_ids = [options.node_in(view, word) for word in words[named:]]
    if not node_ids or None in node_ids:
        raise click.UsageError("Name the nodes. `kapso log` lists them.")
    with attended(live=False) as (runner, progress):
        solution = runner.remeasure(view.path, [n for n in node_ids if n is not None])
    nodes = kapso.CampaignView(view.path).log()
    solution.metadata["nodes"] = [node for node in nodes if node["node_id"] in node_ids]
    conclude(solution, progress, as_json, "Give the same command again.", says_why=False)


@click.command(
    epilog=options.examples(
        'kapso reject 7 --reason "It skips the hard inputs"', "kapso reject 7 --undo"
    )
)
@options.campaign_and("NODE")
@click.option("--reason", default="", metavar="TEXT", help="Why. Later prompts have it.")
@click.option("--undo", is_flag=True, help="Put NODE and what is built on it back.")
@options.as_json
def reject(words: tuple[str, ...], reason: str, undo: bool, as_json: bool) -> None:
    """Take a node and all that is built on it out of the ranking.

    This works while the campaign runs, and on a completed one. The next best node becomes the
    winner, and is measured for a verdict of its own.
    """
    from kapso_plugin_support.console.driving import INTERRUPTED, attended

    folder, word = options.split(words)
    view = kapso.CampaignView(folder)
    if word is None or (node_id := options.node_in(view, word)) is None:
        raise click.UsageError("Name the candidate to reject. `kapso log` lists them.")
    if undo and reason:
        raise click.UsageError("Give --reason or --undo, not both.")
    with attended(live=False) as (runner, progress):
        settled = runner.reject(view.path, node_id, reason, undo)
    view = kapso.CampaignView(view.path)
    out = [node.node_id for node in view.nodes if node.rejected_by_user]
    found = view.status() | {"rejected_node_ids": out}
    rows = [
        ("Rejected", f"node {', '.join(map(str, out))}" if out else "no node"),
        *summary.standing(found, view.settings),
        (
            "Running",
            "" if settled else "The campaign follows this, and makes its verdict at the end.",
        ),
    ]
    say("", *labelled(rows), err=as_json)
    if as_json:
        say_json(found)
    if progress.stop.requested:
        raise click.exceptions.Exit(INTERRUPTED)
