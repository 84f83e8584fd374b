"""The options that commands share. Values stay texts, which the kernel converts and checks."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import click

import kapso

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

FILE = click.Path(readable=False)
"""For completion alone: the kernel has the better messages."""

PACING = (
    "workers",
    "eval_workers",
    "executor",
    "writable",
    "fence",
    "cost_budget",
    "time_budget",
    "agent_timeout",
    "max_failures",
    "max_outage",
    "max_stall",
    "notify",
)

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
campaign = click.argument("folder", metavar="[DIR]", required=False, type=FILE)


def examples(*lines: str) -> str:
    """The end of a command's help."""
    return "\n  ".join(["\b\nExamples:" if len(lines) > 1 else "\b\nExample:", *lines])


def _plugin(kind: str) -> dict[str, Any]:
    def complete(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
        from importlib.metadata import entry_points

        return sorted(n for n in entry_points(group=f"kapso.{kind}").names if n.startswith(start))

    return {"shell_complete": complete}


_PATH: dict[str, Any] = {"type": FILE}
_MANY: dict[str, Any] = {"multiple": True}
_FLAG: dict[str, Any] = {"is_flag": True, "default": None}

# By the key in kapso.yaml: the flags, the value's name, the help, and what else click needs.
_OPTIONS: dict[str, tuple[str, str | None, str, dict[str, Any]]] = {
    "goal": ("-g --goal", "TEXT", "What to achieve.", {}),
    "goal_file": ("-f --goal-file", "FILE", "Read the goal from a file.", _PATH),
    "output": (
        "-o --output",
        "DIR",
        "The campaign's folder. Default: a new one under .kapso-campaigns/.",
        _PATH,
    ),
    "iterations": (
        "-i --iterations",
        "N",
        "Candidates to attempt in this run; 0 only sets up or validates. Default: 10.",
        {},
    ),
    "resume": ("--resume", None, "Go on with the campaign in --output, if settings agree.", _FLAG),
    "allow_legacy_checkpoint": (
        "--allow-legacy-checkpoint",
        None,
        "With --resume, adopt a trusted campaign that upstream Kapso wrote.",
        _FLAG,
    ),
    "initial_repo": (
        "--initial-repo",
        "PATH_OR_URL",
        "The repository or folder to start from. Default: the folder of kapso.yaml, else empty.",
        _PATH,
    ),
    "eval_dir": ("--eval-dir", "DIR", "Appears, protected, as kapso_evaluation/.", _PATH),
    "data_dir": ("--data-dir", "DIR", "Is linked as kapso_datasets/, and never committed.", _PATH),
    "strategy": (
        "-s --strategy",
        "NAME",
        "How parents are chosen. Default: generic; with several workers, tree.",
        _plugin("strategies"),
    ),
    "coding_agent": (
        "-a --coding-agent",
        "NAME",
        "Who edits; `none` for edits by hand. Default: the first usable agent.",
        _plugin("agents"),
    ),
    "model": ("--model", "NAME", "The agent's model.", {}),
    "agent_command": ("--agent-command", "CMD", "Use a shell command as the agent.", {}),
    "eval": ("--eval", "CMD", "The command that prints a candidate's score.", {}),
    "evaluator": (
        "--evaluator",
        "NAME",
        "An evaluator plugin. Default: command.",
        _plugin("evaluators"),
    ),
    "metric": ("--metric", "NAME", "The metric to optimize. Default: score.", {}),
    "maximize": (
        "--maximize/--minimize",
        None,
        "Which way is better. Default: maximize.",
        {"default": None},
    ),
    "target": ("--target", "X", "The score that completes the campaign.", {}),
    "check": ("--check", "CMD", "Must exit 0 before a candidate is scored. Repeats.", _MANY),
    "compare": (
        "--compare",
        "CMD",
        "Must print what it prints on the baseline, for inputs from KAPSO_SEED. Repeats.",
        _MANY,
    ),
    "editable": ("--editable", "GLOB", "A change elsewhere rejects a candidate. Repeats.", _MANY),
    "setup": ("--setup", "CMD", "Prepares a checkout before it is measured.", {}),
    "keep": (
        "--keep",
        "PATH",
        "A product of --setup that is kept between checkouts. Repeats.",
        _MANY | _PATH,
    ),
    "link": ("--link", "PATH", "An ignored path to link into checkouts. Repeats.", _MANY | _PATH),
    "pass_env": ("--pass-env", "NAME", "A key that evaluations may see. Repeats.", _MANY),
    "practice": ("--practice", "CMD", "Cases for the editor, in place of the evaluation's.", {}),
    "holdout": ("--holdout", "CMD", "A second score, which no agent or strategy sees.", {}),
    "profile": ("--profile", "CMD", "Prints a profile for the editor; or auto, or none.", {}),
    "constraint": (
        "--constraint",
        "RULE",
        "A limit such as 'size_kb <= 20' or 'latency_ms <= 110%'. Repeats.",
        _MANY,
    ),
    "artifact": (
        "--artifact",
        "GLOB",
        "Files that the evaluation writes and that are kept. Repeats.",
        _MANY,
    ),
    "repeats": (
        "--repeats",
        "N",
        "Above 1, treat the score as noisy and spend more measurements on it. Default: 1.",
        {},
    ),
    "allow_failing_baseline": (
        "--allow-failing-baseline",
        None,
        "Go on although the starting code has no score.",
        _FLAG,
    ),
    "workers": ("--workers", "N", "Candidates in flight. Default: 1.", {}),
    "eval_workers": ("--eval-workers", "N", "Evaluations at once. Default: as --workers.", {}),
    "executor": (
        "--executor",
        "NAME",
        "Where evaluations run. Default: local.",
        _plugin("executors"),
    ),
    "writable": (
        "--writable",
        "PATH",
        "One more path that jobs and agents may write to. Repeats.",
        _MANY | _PATH,
    ),
    "fence": (
        "--fence/--no-fence",
        None,
        "Whether writes outside a checkout are denied. Default: they are.",
        {"default": None},
    ),
    "cost_budget": ("--cost-budget", "USD", "Dollars for the whole campaign, across runs.", {}),
    "time_budget": ("--time-budget", "D", "Time for the whole campaign: 90s, 15m or 8h.", {}),
    "agent_timeout": ("--agent-timeout", "D", "Time for one agent call. Default: 30m.", {}),
    "eval_timeout": ("--eval-timeout", "D", "Time for one evaluation. Default: 30m.", {}),
    "max_failures": (
        "--max-failures",
        "N",
        "Agent failures in a row that stop the run. Default: 3.",
        {},
    ),
    "max_outage": (
        "--max-outage",
        "D",
        "How long to wait for a provider or evaluator that is down. Default: 1h.",
        {},
    ),
    "max_stall": ("--max-stall", "N", "Stop after so many candidates without a new best.", {}),
    "notify": ("--notify", "CMD", "Gets JSON on a new best, a long wait and the end.", {}),
    "seed": ("--seed", "N", "What all the campaign's seeds derive from. Default: 0.", {}),
    "config": ("-c --config", "FILE", "The settings. Default: ./kapso.yaml.", _PATH),
    "mode": ("-m --mode", "NAME", "One of the file's modes.", {}),
    "overrides": ("--set", "KEY=VALUE", "Set a dotted key to a YAML value. Repeats.", _MANY),
}


def settings(
    only: Collection[str] = _OPTIONS, but: Collection[str] = (), **helps: str
) -> Decorator:
    """Gives a command options of `evolve`, with `helps` for those that mean something else."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for key, (flags, metavar, text, more) in reversed(_OPTIONS.items()):
            if key in only and key not in but:
                text = helps.get(key, text)
                function = click.option(*flags.split(), key, metavar=metavar, help=text, **more)(
                    function
                )
        return function

    return decorate


def stored(*keys: str) -> dict[str, str]:
    """Helps for options whose default is what the campaign has."""
    return {key: _OPTIONS[key][2].partition(" Default:")[0] for key in keys or _OPTIONS}


def keywords(values: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as keywords for the methods of `Kapso`."""
    given = {k: list(v) if isinstance(v, tuple) else v for k, v in values.items() if v != ()}
    if (maximize := given.pop("maximize", None)) is not None:
        given["direction"] = "maximize" if maximize else "minimize"
    return {key: value for key, value in given.items() if value is not None}


def campaign_and(name: str) -> Decorator:
    """The arguments `[DIR] name`, for `split`."""
    return click.argument("words", metavar=f"[DIR] {name}", nargs=-1, type=FILE)


def split(words: tuple[str, ...]) -> tuple[str | None, str | None]:
    """DIR and the argument after it. A lone word is DIR if it is a campaign or reads as a path."""
    match words:
        case (folder, word):
            return folder, word
        case (word,):
            is_path = re.fullmatch(r"\.\.?|[./~]*/\S*|\S*/", word)
            is_folder = is_path or os.path.isdir(os.path.join(word, ".kapso"))
            return (word, None) if is_folder and word else (None, word)
        case ():
            return None, None
    raise click.UsageError("There are too many arguments. Put a text with spaces in quotes.")


def node_number(word: str) -> int | None:
    return int(word) if word.strip().isdecimal() and len(word) <= 18 else None


def node_in(view: "kapso.CampaignView", word: str) -> int | None:
    """The id that a node's number, its branch or `best` stands for; None for the baseline."""
    word = word.strip()
    if word.lower() in ("baseline", "main"):
        return None
    if word.lower() == "best":
        if view.best is None:
            raise kapso.ConfigurationError("No candidate has a score yet, so none is the best.")
        return view.best.node_id
    for node in view.nodes:
        if node.branch_name == word:
            return node.node_id
    if (node_id := node_number(word)) is None:
        raise click.UsageError(f"NODE is a number, a branch, `best` or `baseline`, not {word!r}.")
    return node_id
