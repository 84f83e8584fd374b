"""`kapso comparisons`: the scripts with which reviewers proved a fault."""

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import labelled, one_line, say, say_json


@click.command(
    epilog=options.examples(
        "kapso comparisons",
        "kapso comparisons ./campaign 3fa1c07e",
        "kapso comparisons ./campaign 3fa1c07e --drop",
    )
)
@options.campaign_and("[ID]")
@click.option("--drop/--restore", default=None, help="Stop, or go on, holding candidates to it.")
@options.as_json
def comparisons(words: tuple[str, ...], drop: bool | None, as_json: bool) -> None:
    """List or drop the scripts that proved a fault.

    Reviewers wrote them, and each has to print on every later candidate what it prints on the
    baseline. With ID, one is printed. A drop counts at once, also while the campaign runs.
    """
    import attrs

    from kapso_plugin_support.comparisons import Scripts

    folder, wanted = options.split(words)
    store = Scripts.of(kapso.CampaignView(folder).path)
    scripts = store.all()
    if wanted is not None:
        known = ", ".join(script.id for script in scripts) or "none"
        if not (scripts := [script for script in scripts if script.id == wanted.strip().lower()]):
            raise kapso.ConfigurationError(f"There is no script {wanted!r}. The ids are: {known}.")
    if drop is not None:
        if wanted is None:
            raise click.UsageError("Give the ID of the script.")
        store.write(changed := attrs.evolve(scripts[0], dropped=drop))
        scripts = [changed]
    if as_json:
        say_json([{"id": script.id, **attrs.asdict(script)} for script in scripts])
    elif drop:
        say(f"Dropped the script {scripts[0].id}. `kapso remeasure` tries a node again without it.")
    elif drop is False:
        say(f"Restored the script {scripts[0].id}.")
    elif wanted:
        say(scripts[0].text)
    else:
        rows = [
            (s.id, f"{'(dropped) ' * s.dropped}node {s.node_id}: {one_line(s.fault, 300)}")
            for s in scripts
        ]
        say(*labelled(rows, width=9) or ["No reviewer has proved a fault with a script."])
