"""Workspaces in upstream Kapso's formats."""

import hashlib
import json
import pickle
import sys
import types
from unittest import mock

import kapso
from support import COUNTER, EVALUATE, INCREMENT, git, make_repo, write_files

GOAL = "Maximize the score"
RELEASED, PRERELEASE = "kapso.execution.search_strategies", "src.execution.search_strategies"


def workspace(folder, *branches):
    """The counter problem on `main`, and a branch for each (name, base, value)."""
    make_repo(folder, COUNTER)
    for name, base, value in branches:
        git(folder, "checkout", "-q", "-b", name, base)
        git(write_files(folder, {"value.txt": f"{value}\n"}), "commit", "-q", "-am", name)
    git(folder, "checkout", "-q", "main")
    return folder


def generic_node(node_id, parent=None, score=None, **fields):
    return {
        "node_id": node_id,
        "parent_node_id": parent,
        "solution": f"Idea {node_id}",
        "branch_name": f"generic_exp_{node_id}",
        "code_changes_summary": f"Change {node_id}",
        "feedback": f"Feedback {node_id}",
        "score": score,
        "evaluation_valid": True,
        "had_error": False,
        "error_message": "",
        "workspace_dir": "/a/folder/that/has/moved",
        **fields,
    }


def tree_node(node_id, parent=None, score=None, branch="", **fields):
    """A node of the JSON format. Those with no parent are roots."""
    place = {"parent_id": parent, "is_root": parent is None, "is_terminated": False}
    branches = {"branch_name": "main" if parent is None else branch, "parent_branch_name": ""}
    events = {"node_event_history": [] if parent is None else [[1, "create"]]}
    return generic_node(node_id, parent, score) | place | branches | events | fields


def write_json(folder, strategy_state, strategy_type="generic", **fields):
    document = {
        "schema_version": 1,
        "strategy_type": strategy_type,
        "goal": GOAL,
        "goal_hash": hashlib.sha256(GOAL.encode()).hexdigest(),
        "config_fingerprint": "0" * 64,
        "status": "running",
        "completed_iterations": 2,
        "cumulative_cost": 0.5,
        "current_feedback": "Go higher.",
        "strategy_state": strategy_state,
        **fields,
    }
    write_files(folder, {".kapso/run_state.json": json.dumps(document)})
    return folder / ".kapso" / "run_state.json"


class Pickler:
    """Makes objects of upstream's classes, and pickles them under upstream's module names."""

    def __init__(self, package=RELEASED):
        self.package, self.modules = package, {}

    def make(self, qualified, fields):
        module_name, name = f"{self.package}.{qualified}".rsplit(".", 1)
        module = self.modules.setdefault(module_name, types.ModuleType(module_name))
        kind = vars(module).setdefault(name, type(name, (), {"__module__": module_name}))
        vars(made := kind()).update(fields)
        return made

    def tree(self, nodes, qualified="benchmark_tree_search.TreeSearchNode"):
        """`tree_node`s as objects that refer to each other, by id."""
        made = {}
        for fields in map(dict, nodes):
            parent = made.get(fields.pop("parent_id"))
            node = self.make(qualified, {**fields, "parent_node": parent, "children": []})
            made[node.node_id] = node
            if parent:
                parent.children.append(node)
        return made

    def write(self, folder, value):
        limit = sys.getrecursionlimit()
        with mock.patch.dict(sys.modules, {"src": types.ModuleType("src"), **self.modules}):
            sys.setrecursionlimit(50_000)
            try:
                return write_files(folder, {"checkpoint.pkl": pickle.dumps(value, protocol=4)})
            finally:
                sys.setrecursionlimit(limit)


def write_pickle(folder, nodes):
    pickler = Pickler()
    return pickler.write(folder, [pickler.make("base.SearchNode", node) for node in nodes])


def read(name, folder):
    return kapso.build_plugin("migration", kapso.PluginSpec(name)).read(folder)


def lineage(nodes):
    return [(node.node_id, node.parent_node_id, node.parent_branch_name) for node in nodes]


def resume(folder, iterations=0, migrate=True, **options):
    settings = {"goal": GOAL, "agent_command": INCREMENT, "eval_command": EVALUATE, **options}
    return kapso.evolve(
        output_path=folder,
        max_iterations=iterations,
        resume=True,
        allow_legacy_checkpoint=migrate,
        **settings,
    )


def saved(folder):
    return json.loads((folder / ".kapso" / "run_state.json").read_text())


def saved_nodes(folder):
    return {node["node_id"]: node for node in saved(folder)["strategy_state"]["node_history"]}
