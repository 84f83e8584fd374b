"""`kapso log`: a campaign's nodes, as a list or as their lineage."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence

import click

import kapso
from kapso_plugin_support.console import options
from kapso_plugin_support.console.terminal import (
    digits_for,
    is_terminal,
    money,
    number,
    one_line,
    say,
    say_json,
    table,
)


def lineage(nodes: Sequence["kapso.SearchNode"]) -> Iterator[tuple[str, int | None]]:
    """The drawing before each id, from the baseline down. `nodes` are in the order of their ids.

    The child with the most descendants goes on straight below its parent and the others branch
    off, so the drawing is at most log2(n) levels wide, however deep the lineage is.
    """
    children: dict[int | None, list[int]] = defaultdict(list)
    sizes: dict[int | None, int] = defaultdict(lambda: 1)
    for node in reversed(nodes):
        children[node.parent_node_id].append(node.node_id)
        sizes[node.parent_node_id] += sizes[node.node_id]
    stack: list[tuple[str, str, int | None]] = [("", "", None)]
    while stack:
        first, below, node_id = stack.pop()
        yield f"{first}*", node_id
        if children[node_id]:
            heir = max(children[node_id], key=sizes.__getitem__)
            stack.append((below, below, heir))
            stack += [(f"{below}|-", f"{below}| ", n) for n in children[node_id] if n != heir]


def _named_metrics(settings: "kapso.Settings") -> list[str]:
    """The metrics besides the score that the user cares about."""
    from kapso.judging import Constraint

    limited = (Constraint.parse(rule).metric for rule in settings.constraint)
    names = dict.fromkeys([*settings.trade_off, *limited])
    return [name for name in names if name not in (settings.metric, "each")]


def _standing(view: "kapso.CampaignView", node: "kapso.SearchNode", digits: int) -> list[str]:
    """The cells of its parents, its outcome and its score."""
    parents = ["main" if node.parent_node_id is None else node.parent_node_id, *node.merged_from]
    marks = ["best"] * (node is view.best and view.objective.leads(node))
    marks += ["front"] * (node.node_id in view.front) + ["rejected"] * node.rejected_by_user
    marks += ["must fix"] * bool(node.must_fix)
    score = "" if node.score is None else number(node.score, digits)
    return [
        "+".join(map(str, parents)),
        node.outcome if node.evaluation_valid or node.score is None else "invalid",
        f"{score} ({', '.join(marks)})".lstrip() if marks else score,
    ]


def _cells(
    view: "kapso.CampaignView", node_id: int | None, names: list[str], external: bool, digits: int
) -> list[str]:
    from kapso_plugin_support.console.progress import metrics, remark

    node = None if node_id is None else view.node(node_id)
    values = node.metrics if node else view.baseline_metrics
    others = [number(values[name]) if name in values else "" for name in names]
    others += [metrics(view.record(node_id).external_metrics, most=3)] * external
    if node is None:
        score = view.objective.baseline_score
        shown = "" if score is None else number(score, digits)
        return ["main", "", "baseline", shown, *others, "", ""]
    note = one_line(remark(node)[:1000])
    return [str(node_id), *_standing(view, node, digits), *others, money(node.cost), note]


@click.command(epilog=options.examples("kapso log", "kapso log ./campaign --tree"))
@options.campaign
@click.option("--tree", is_flag=True, help="Draw the lineage.")
@options.as_json
def log(folder: str | None, tree: bool, as_json: bool) -> None:
    """List a campaign's finalized nodes.

    A parent such as `4+2` means that node 2 was merged into node 4.
    """
    if tree and as_json:
        raise click.UsageError("Give --tree or --json. In JSON, `parent_node_id` is the lineage.")
    view = kapso.CampaignView(folder)
    if as_json:
        say_json(view.log())
        return
    ids = [None, *(node.node_id for node in view.nodes)]
    external = any(view.record(node_id).external_metrics for node_id in ids)
    digits = digits_for([view.objective.baseline_score, *(node.score for node in view.nodes)])
    names = _named_metrics(view.settings)
    heads = (one_line(name, 30).upper() for name in (view.objective.metric, *names))
    rows = [["NODE", "PARENT", "OUTCOME", *heads, *["EXTERNAL"] * external, "COST", "NOTE"]]
    for drawing, node_id in lineage(view.nodes) if tree else (("", each) for each in ids):
        name, *cells = _cells(view, node_id, names, external, digits)
        rows.append([f"{drawing} {name}".lstrip(), *cells])
    lines = table(rows)
    if is_terminal(sys.stdout):  # only the note gives way to a narrow window
        width = max(shutil.get_terminal_size().columns, len(lines[0]) + 10)
        lines = [line if len(line) <= width else line[: width - 3] + "..." for line in lines]
    say(*lines)
