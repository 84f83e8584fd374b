"""`kapso doctor`: tries a configuration before money is spent."""

import contextlib
from typing import Any

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import count, labelled, say, say_json


@click.command(
    epilog=options.examples(
        "kapso doctor                   # with the settings in ./kapso.yaml",
        'kapso doctor -g "Make it faster" --initial-repo . --eval "python3 bench.py"',
    )
)
@options.settings(but=["output", "iterations", "resume", "allow_legacy_checkpoint"])
@click.option("--call", is_flag=True, help="Also send the agent one tiny request, which is paid.")
@options.as_json
@click.pass_context
def doctor(
    ctx: click.Context, /, as_json: bool, call: bool, config: str | None, **values: Any
) -> None:
    """Try the configuration before an agent is paid.

    It checks the agent, its login and its program, measures the baseline a few times and the
    holdout once, and measures with the editable files broken, to see that the evaluator notices.
    All this happens in a temporary copy. The exit status is 1 if a check fails.
    """
    from kapso_command_setup.examination import examine
    from kapso_plugin_support.console.driving import INTERRUPTED, stopping_on_signals
    from kapso_plugin_support.console.progress import Progress

    say("Trying the settings in a temporary copy. This takes a few evaluations.", err=True)
    findings, scope = [], kapso.StepScope()
    with (
        stopping_on_signals(Progress(), scope) as stop,
        scope.entered(),
        contextlib.suppress(kapso.StepCancelled),
    ):
        try:
            for finding in examine(config, options.keywords(values), stop, call):
                findings.append(finding)
                label = f"{finding.status:<8} {finding.name}"
                say(*labelled([(label, finding.message)], width=20), err=as_json)
        except kapso.RunStoppedError:
            scope.check()
            raise
    if scope.cancelled:
        ctx.exit(INTERRUPTED)
    failed = sum(finding.status == "failed" for finding in findings)
    ending = "Ready for `kapso evolve`."
    if failed:
        ending = f"{count(failed, 'check')} failed. Mend that, and run `kapso doctor` again."
    say("", ending, err=as_json)
    if as_json:
        say_json({"ok": not failed, "checks": [finding._asdict() for finding in findings]})
    ctx.exit(1 if failed else 0)
