"""Which of the steps that led to a node are still in the diff that is applied."""

import pygit2

import kapso
from kapso_command_apply.parts import is_large

_Line = tuple[str, bytes]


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


def surviving(
    view: kapso.CampaignView, node: kapso.SearchNode, commit: str
) -> list[kapso.SearchNode]:
    """The node's ancestors, through merges too, all of whose changes `commit` has."""
    line, waiting = {}, [node.node_id]
    while waiting:
        if (node_id := waiting.pop()) not in line:
            line[node_id] = each = view.node(node_id)
            waiting += [n for n in (each.parent_node_id, *each.merged_from) if n is not None]
    repo = pygit2.Repository(str(view.path))
    added, removed = _lines(repo, view.baseline_of(node.node_id), commit)
    steps, passing, restored = [], set[_Line](), set[_Line]()
    for node_id, each in sorted(line.items()):
        parent = None if each.parent_node_id is None else line[each.parent_node_id]
        base = view.record(node_id).base or (parent.commit if parent else view.baseline_of(node_id))
        if each.merged_from or base not in repo or each.commit not in repo:
            continue
        plus, minus = _lines(repo, base, each.commit)
        shows = plus & added or minus & removed
        if shows and plus <= added | restored and minus <= removed | passing:
            steps.append(each)
        restored |= minus - removed - passing
        passing |= plus - added
    return steps
