"""`evolve`, `resume` and `fork`: the commands that run a campaign."""

from typing import Any

import click

from kapso_plugin_support.console import options
from kapso_plugin_support.console.options import examples, keywords


@click.command(
    epilog=examples(
        "kapso evolve                   # with the settings in ./kapso.yaml",
        "kapso evolve --strategy tree --workers 4 --cost-budget 20",
        'kapso evolve -g "Make it faster" --initial-repo . --eval "python3 bench.py" --minimize',
    )
)
@options.settings()
@options.as_json
def evolve(as_json: bool, config: str | None, **values: Any) -> None:
    """Start a campaign that improves code toward a goal.

    The campaign is a Git repository of its own, so yours is only read. Options override
    kapso.yaml. Ctrl-C stops once the running steps end, and a second Ctrl-C at once; either way
    `kapso resume` goes on.
    """
    from kapso_plugin_support.console.driving import drive

    drive(lambda runner: runner.evolve(**keywords(values)), as_json, config)


@click.command(epilog=examples("kapso resume", "kapso resume ./campaign -i 50 --workers 4"))
@options.campaign
@options.settings(
    ["iterations", "eval_dir", "data_dir", *options.PACING, "pass_env", "overrides"],
    **options.stored(*options.PACING),
    eval_dir="Where the evaluation suite lies now.",
    data_dir="Where the data lies now.",
    pass_env="One more secret that evaluations may see. Repeats.",
)
@click.option(
    "--remaining",
    is_flag=True,
    help="Make only the candidates that the interrupted run still owed, which may be none.",
)
@options.as_json
def resume(folder: str | None, as_json: bool, **values: Any) -> None:
    """Go on with a campaign under its stored goal and settings.

    Only the pace may change, and what is left out stays as it was. For other changes, use
    `kapso fork`.
    """
    from kapso_plugin_support.console.driving import drive

    drive(lambda runner: runner.resume(folder, **keywords(values)), as_json)


@click.command(
    epilog=examples(
        "kapso fork ./campaign -o ./longer --cost-budget 50",
        "kapso fork ./campaign -o ./other --strategy tree --coding-agent codex",
        "kapso fork ./campaign -o ./mended --onto HEAD",
    )
)
@options.campaign
@options.settings(
    but=["resume", "allow_legacy_checkpoint", "initial_repo"],
    **{k: v for k, v in options.stored().items() if k not in ("output", "iterations")},
)
@click.option(
    "--onto",
    metavar="REV",
    help="Make this commit of your repository the baseline, and carry the best nodes onto it.",
)
@options.as_json
def fork(folder: str | None, as_json: bool, config: str | None, **values: Any) -> None:
    """Start a new campaign with the history of another.

    The old campaign is only read, and its settings hold unless options or --config change them.
    Budgets include what it spent. If the measurement changes, the baseline and the best few
    nodes are measured again, and the others lose their scores.
    """
    from kapso_plugin_support.console.driving import drive

    drive(lambda runner: runner.fork(folder, **keywords(values)), as_json, config)
