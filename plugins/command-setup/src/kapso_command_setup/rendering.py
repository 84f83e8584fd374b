"""Writes settings as a `kapso.yaml` with comments."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

COMMENTS = {
    "goal": "What the agent is asked to do. Name the functions and inputs that matter.",
    "eval": "Runs in a clean checkout of each candidate, and prints a line such as `score: 0.93`.",
    "evaluator": "How each candidate is scored. To use a script that prints `score: 0.93`, "
    "put\n# `eval: COMMAND` in its place; for the share of tests that pass, `evaluator: pytest`.",
    "metric": "The name of the number to optimize.",
    "direction": "Which way is better: maximize or minimize.",
    "stages": "Cheaper evaluations that come first. A candidate that misses `reach` gets no score.",
    "trade_off": "Further metrics. `kapso log` marks the candidates that no other beats on all.\n"
    "# Each direction is a guess from the name. For a grid of cells, see the strategy `islands`.",
    "eval_timeout": "Seconds for one evaluation.",
    "setup": "Runs first in each checkout, and is not timed.",
    "keep": "What a build makes, and the next checkout may reuse.",
    "repeats": "Above 1, more measurements are spent on telling a gain from noise.",
    "check": "Commands that must succeed before a candidate is scored.",
    "editable": "Patterns as in .gitignore. A change to any other file rejects a candidate.",
    "link": "Paths that Git ignores, and that a checkout needs.",
    "strategy": "How the code to improve next is chosen.",
    "coding_agent": "Who edits; a pool lists the cheapest first. The key is read from the\n"
    "# variable that `api_key_env` names, and sent to `base_url`. For OpenAI it is OPENAI_API_KEY.",
}
_NO_EVALUATION = """\
# No evaluation is named, so the agent is paid to write one in kapso_evaluation/, unless that is
# there already. Or name a command that prints a line such as `score: 0.93`:
# eval: python3 evaluate.py
"""
_NO_AGENT = "# coding_agent: claude_code   # by default the first that is usable\n"
_MORE = """\
# cost_budget: 10             # dollars, for the whole campaign
# time_budget: 8h
"""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _left_out(notes: Sequence[str]) -> str:
    lines = ["# Left out:"]
    for note in notes:
        note = "".join(letter if letter.isprintable() else " " for letter in note)
        lines += textwrap.wrap(note, 98, initial_indent="# - ", subsequent_indent="#   ")
    return "\n".join(lines) + "\n"


def render(settings: Mapping[str, Any], left_out: Sequence[str]) -> str:
    parts = []
    for key, value in settings.items():
        flow = None if isinstance(value, list | dict) else False
        text = yaml.dump(
            {key: value},
            Dumper=_Dumper,
            allow_unicode=True,
            default_flow_style=flow,
            sort_keys=False,
            width=96,
        )
        parts.append(f"# {COMMENTS[key]}\n{text}")
    if not settings.keys() & {"eval", "evaluator"}:
        parts.insert(1, _NO_EVALUATION)
    if "metric" in settings and "direction" not in settings:
        parts.append(f"# {COMMENTS['direction']} The default is maximize.\n# direction: minimize\n")
    parts.append(_MORE if "coding_agent" in settings else _NO_AGENT + _MORE)
    return "\n".join([*parts, _left_out(left_out)] if left_out else parts)
