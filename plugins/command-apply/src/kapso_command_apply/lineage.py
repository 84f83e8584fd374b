"""Which of the steps that led to a node are still in the diff that is applied."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pygit2

import kapso
from kapso.repositories import open_repository
from kapso_command_apply.parts import is_large
from kapso_command_apply.statements import indent

_Line = tuple[str, bytes]
_DEFINITION = re.compile(rb"\s*(?:[\w()]+ )*?(?:def|fn|func|function)\s+(?:\(.*?\) )?(\w+)")


def _lines(repo: pygit2.Repository, old: str, new: str) -> tuple[set[_Line], set[_Line]]:
    """Those added and those removed. A large file, or one with no lines to show, counts as one."""
    found: dict[str, set[_Line]] = {"+": set(), "-": set()}
    diff = repo[old].peel(pygit2.Tree).diff_to_tree(repo[new].peel(pygit2.Tree))
    for number, delta in enumerate(diff.deltas):
        path, sides = delta.new_file.path, {"-": delta.old_file, "+": delta.new_file}
        patch = None if is_large(repo, delta) else diff[number]
        if not (hunks := patch.hunks if patch else []):
            for sign, side in sides.items():
                found[sign] |= {(path, b"%o" % side.mode + side.id.raw)} if side.mode else set()
        for line in (line for hunk in hunks for line in hunk.lines):
            if line.origin in found and line.raw_content.strip():
                found[line.origin].add((path, line.raw_content.strip()))
    return found["+"], found["-"]


def undone(
    repo: pygit2.Repository, earlier: tuple[str, str], now: tuple[str, str]
) -> list[dict[str, Any]]:
    """By file, the lines of an earlier change that the present one takes back."""
    (added, removed), (plus, minus) = _lines(repo, *earlier), _lines(repo, *now)
    gone = defaultdict[str, list[str]](list)
    for sign, lines in {"+": added & minus, "-": removed & plus}.items():
        for path, line in sorted(lines):
            text = line.decode(errors="replace")
            gone[path].append(
                sign + text
                if text.expandtabs().isprintable() and "\ufffd" not in text
                else "the file"
            )
    return [
        {"files": [p], "line": None, "lines": len(g), "what": g[0][:200]} for p, g in gone.items()
    ]


def functions(repo: pygit2.Repository, old: pygit2.Tree, new: pygit2.Tree) -> list[str]:
    """The names of the old functions in which lines change, where the language tells them."""
    names, diff = (
        dict[str, None](),
        repo[old.id].peel(pygit2.Tree).diff_to_tree(new, context_lines=0),
    )
    for number, delta in enumerate(diff.deltas):
        if delta.status_char() != "M" or is_large(repo, delta) or not (patch := diff[number]):
            continue
        changed = {hunk.old_start for hunk in patch.hunks}
        name, level = None, 0
        for at, line in (
            enumerate(repo[delta.old_file.id].read_raw().split(b"\n"), 1) if changed else ()
        ):
            if found := _DEFINITION.match(line[:200]):
                name, level = found[1].decode(), indent(line)
            elif line.strip()[:1].isalpha() and indent(line) <= level:
                name = None
            if name and at in changed:
                names[name] = None
    return list(names)


def surviving(
    view: kapso.CampaignView, node: kapso.SearchNode, commit: str, left_out: Sequence[str] = ()
) -> tuple[list[kapso.SearchNode], list[kapso.SearchNode]]:
    """The node's ancestors, through merges too, of whose changes `commit` has all, and any."""
    line, waiting = {}, [node.node_id]
    while waiting:
        if (node_id := waiting.pop()) not in line:
            line[node_id] = each = view.node(node_id)
            waiting += [n for n in (each.parent_node_id, *each.merged_from) if n is not None]
    repo = open_repository(view.path)
    added, removed = _lines(repo, view.baseline_of(node.node_id), commit)
    gone = tuple(f"{path}/" for path in left_out)
    added, removed = ({n for n in s if not f"{n[0]}/".startswith(gone)} for s in (added, removed))
    traces = list[kapso.SearchNode]()
    steps, passing, restored = [], set[_Line](), set[_Line]()
    for node_id, each in sorted(line.items()):
        parent = None if each.parent_node_id is None else line[each.parent_node_id]
        base = view.record(node_id).base or (parent.commit if parent else view.baseline_of(node_id))
        if each.merged_from or base not in repo or each.commit not in repo:
            continue
        plus, minus = _lines(repo, base, each.commit)
        shows = plus & added or minus & removed
        traces += [each] * bool(shows)
        if shows and plus <= added | restored and minus <= removed | passing:
            steps.append(each)
        restored |= minus - removed - passing
        passing |= plus - added
    return steps, traces
