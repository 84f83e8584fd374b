"""Puts the page together."""

import base64
import hashlib
import time
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

from markupsafe import Markup

import kapso
from kapso_command_report import details, packing
from kapso_command_report.overview import Overview
from kapso_command_report.templating import render

_SCRIPTS = (
    *("elements", "updates", "data", "address", "diffs", "edits", "patches", "lineage", "table"),
    *("node", "differences", "compare", "axes", "plot", "charts", "live", "main"),
)
_ROOM = 3_400_000
"""The bytes that the candidates' texts share."""
_BUNDLE = 50
"""The ids whose texts are compressed together, and unpacked when one of them is opened."""
_PLAIN_ROWS = 300


def _html(
    view: kapso.CampaignView, overview: Overview, bundles: Mapping[str, str], version: int | None
) -> str:
    files = resources.files(__package__)
    style = "".join((files / "styles" / f"{n}.css").read_text("utf-8") for n in ("page", "marks"))
    script = '"use strict";\n'
    script += "".join((files / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    rows = list(overview.rows.values())
    data = packing.plain(
        {"campaign": overview.campaign, "rows": rows, "version": version, "bundle": _BUNDLE}
    )
    blocks = {"overview": data if len(rows) <= _PLAIN_ROWS else packing.compressed(data), **bundles}
    return render(
        "page.html",
        title=overview.title,
        settings=view.settings,
        goal=kapso.redact(view.settings.goal).strip(),
        served=version is not None,
        written=time.strftime("%Y-%m-%d %H:%M %Z"),
        parts={name: Markup(html) for name, html in overview.parts.items()},
        blocks={name: Markup(text) for name, text in blocks.items()},
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def as_served(view: kapso.CampaignView, overview: Overview, version: int) -> str:
    """The page that asks its server for the texts, and for what has changed since `version`."""
    return _html(view, overview, {}, version)


def as_file(view: kapso.CampaignView) -> str:
    """The page with the texts in it. The winner's and those of unfinished work get more room."""
    overview, set_up = Overview(), view.steps(None)
    packer, bundles = packing.Packer(_ROOM, len(view.nodes)), dict[str, str]()
    chosen, waiting = {"baseline": details.of_baseline(view)}, dict[str, dict[str, Any]]()
    last_ids = {node.node_id // _BUNDLE: node.node_id for node in view.nodes}

    def add(node: kapso.SearchNode, steps: Sequence[kapso.StepRecord]) -> None:
        waiting[str(node.node_id)] = entry = details.of_node(view, node, steps, set_up)
        if node is view.best:
            chosen[str(node.node_id)] = entry
        if node.node_id == last_ids[number := node.node_id // _BUNDLE]:
            bundles[f"texts-{number}"] = packer.pack(waiting)
            waiting.clear()

    overview.update(view, add)
    opened = (row["id"] for row in overview.rows.values() if row["kind"] == "open")
    chosen |= {str(node_id): details.of_open(view, node_id) for node_id in opened}
    bundles["texts-chosen"] = packing.Packer(_ROOM // 10, len(chosen)).pack(chosen)
    return _html(view, overview, bundles, None)
