"""Small campaigns, and scripted agents that stand in for a model."""

import json
from pathlib import Path

import kapso
from support import EVALUATE, INCREMENT, git, make_repo

STATE = Path("campaign/.kapso/run_state.json")


def evolve(**options):
    """A campaign in `campaign/` on the counter problem in `repo/`, which is made if need be."""
    if "initial_repo" not in options and not Path("repo").exists():
        make_repo("repo")
    usual = {"goal": "Count up", "output_path": "campaign", "initial_repo": "repo"}
    usual["max_iterations"] = 1
    if "coding_agent" not in options:
        usual["agent_command"] = INCREMENT
    if "evaluator" not in options:
        usual["eval_command"] = EVALUATE
    return kapso.evolve(**usual | options)


def nodes(folder="campaign"):
    return kapso.CampaignView(folder).nodes


def outline(folder="campaign"):
    """What two runs of one campaign have to agree on."""
    return [
        (n.node_id, n.parent_node_id, n.outcome, n.score, git(folder, "rev-parse", f"{n.commit}:"))
        for n in nodes(folder)
    ]


def edit_checkpoint(change):
    state = json.loads(STATE.read_text())
    change(state)
    STATE.write_text(json.dumps(state))


def count_up(request, by=1):
    file = request.workdir / "value.txt"
    file.write_text(f"{int(file.read_text()) + by}\n")


class Scripted(kapso.Agent):
    """Has a role for each function that it is given, and remembers its requests."""

    def __init__(self, cost=0.0, **scripts):
        self.cost, self.scripts, self.requests = cost, {"implement": count_up} | scripts, []

    @property
    def roles(self):
        return list(self.scripts)

    def run(self, request):
        self.requests.append(request)
        reply = self.scripts[request.role](request)
        if isinstance(reply, kapso.AgentResult):
            return reply
        text = json.dumps(reply) if isinstance(reply, dict) else reply
        return kapso.AgentResult(
            text=text if isinstance(text, str) else "", usage=kapso.Usage(self.cost)
        )

    def prompts(self, role):
        return [request.prompt for request in self.requests if request.role == role]


class Notices(list):
    """An `on_event` that collects the notices."""

    def __call__(self, event):
        if isinstance(event, kapso.Notice):
            self.append(event.text)

    def __bool__(self):
        return True

    def mention(self, *words):
        return any(all(word in text for word in words) for text in self)
