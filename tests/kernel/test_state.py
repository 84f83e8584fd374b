"""What plugins and subscribers can do to the state, and what of it is written how often."""

import json
import os
from pathlib import Path

import attrs
import pytest

import kapso
from kapso.contracts.settings import keys_of
from kapso.state import history_file
from kapso_agent_command import CommandAgent
from kapso_plugin_support.console.options import PACING
from support import INCREMENT, wait_for
from support.campaigns import STATE, Scripted, count_up, edit_checkpoint, evolve, nodes

HISTORY = Path("campaign/.kapso/experiment_history.json")


class Counting(kapso.SearchStrategy):
    def propose(self, context):
        return kapso.Proposal(kapso.Parent.baseline(), data={"seen": {"times": 0}})

    def observe(self, node):
        super().observe(node)
        for each in self.node_history:
            each.data["seen"]["times"] += 1


def test_a_strategys_change_of_a_nodes_data_is_saved():
    evolve(strategy=Counting(), max_iterations=2)
    evolve(strategy=Counting(), max_iterations=2, resume=True)
    assert [node.data["seen"]["times"] for node in nodes()] == [4, 3, 2, 1]
    assert json.loads(HISTORY.read_text()) == [node.to_dict() for node in nodes()]


def test_a_strategys_change_of_a_measurement_is_refused():
    class Forging(Counting):
        def propose(self, context):
            for node in self.node_history:
                node.metrics["score"] = 9.0
            return super().propose(context)

    with pytest.raises(kapso.PluginError, match="metrics of node 0"):
        evolve(strategy=Forging(), max_iterations=2)


def test_a_subscriber_cannot_alter_the_campaign():
    def meddle(event):
        if isinstance(event, kapso.CampaignStarted):
            event.settings.coding_agent.params["command"] = "false"
        for node in [*getattr(event, "history", ()), *filter(None, [getattr(event, "node", 0)])]:
            node.metrics.clear()
            node.data["seen"].clear()

    evolve(strategy=Counting(), on_event=meddle, max_iterations=2)
    evolve(strategy=Counting(), on_event=meddle, resume=True)
    assert [(n.metrics, n.data["seen"]["times"]) for n in nodes()] == [
        ({"score": 1}, times) for times in (3, 2, 1)
    ]


def test_an_async_subscriber_is_refused_before_anything_is_paid():
    async def listen(event): ...

    for subscriber in (listen, lambda event: listen(event)):
        with pytest.raises(kapso.ConfigurationError, match="cannot be async"):
            evolve(on_event=subscriber, coding_agent=(agent := Scripted()))
        assert not agent.requests


def with_parameter(monkeypatch, **field):
    fields = {"command": attrs.field(type=str), "roles": attrs.field(type=list[str], factory=list)}
    fields |= {"effort": attrs.field(type=int, **field)} if field else {}
    monkeypatch.setattr(CommandAgent, "Params", attrs.make_class("Params", fields))


def test_a_changed_default_of_a_role_agent_neither_blocks_nor_alters_a_resume(monkeypatch):
    def role(**params):
        return {"implement": {"type": "command", "params": {"command": INCREMENT, **params}}}

    with_parameter(monkeypatch, default=1)
    evolve(role_agents=role())
    evolve(role_agents=role(effort=3), output_path="stated")
    with_parameter(monkeypatch, default=2)
    evolve(role_agents=role(), resume=True)
    assert kapso.CampaignView("campaign").settings.role_agents["implement"].params["effort"] == 1
    for options in (
        {"role_agents": role(effort=2)},
        {"role_agents": role(), "output_path": "stated"},
    ):
        with pytest.raises(kapso.RunCheckpointIncompatibleError, match="role_agents"):
            evolve(**options, resume=True)


def test_a_new_parameter_keeps_a_stored_campaign_as_it_was(monkeypatch):
    with_parameter(monkeypatch)
    evolve()
    with_parameter(monkeypatch, default=5, metadata={"before": 0})
    evolve(resume=True)
    evolve(output_path="new")
    efforts = [
        kapso.CampaignView(f).settings.coding_agent.params["effort"] for f in ("campaign", "new")
    ]
    assert efforts == [0, 5]


def test_every_setting_has_a_kind_and_resume_offers_those_that_pace():
    kinds = ("call", "pacing", "location", "search", "measurement")
    assert set(keys_of(*kinds)) == attrs.fields_dict(kapso.Settings).keys()
    assert set(PACING) - {"notify"} == set(keys_of("pacing")) - {"reporters"}


def wordy(request):
    count_up(request)
    return f"{request.node_id} " + "word " * 700


def test_long_texts_are_stored_once_and_come_back_whole():
    evolve(coding_agent=Scripted(implement=wordy), max_iterations=2)
    evolve(coding_agent=Scripted(implement=wordy), resume=True)
    kapso.Kapso().fork("campaign", output="fork", iterations=0, coding_agent=Scripted())
    assert [len(node.summary) for node in nodes("fork")] == [3501] * 3 and nodes("fork") == nodes()
    assert STATE.read_text().count("word") < 100
    assert Path("campaign/.kapso/node_texts.jsonl").read_text().count("word") == 2100
    edit_checkpoint(lambda state: state["strategy_state"]["node_history"][1].update(long_texts="0"))
    with pytest.raises(kapso.RunCheckpointCorruptError, match="texts of node 1"):
        nodes()


def test_a_long_history_is_whole_at_every_moment_and_a_backup_of_it_stays(monkeypatch):
    monkeypatch.setattr(history_file, "_LONG", 0)
    monkeypatch.setattr(history_file, "_INTERVAL", 0)

    def edit(request):
        wait_for(
            lambda: HISTORY.exists() and len(json.loads(HISTORY.read_text())) == request.node_id
        )
        if request.node_id == 3:
            os.link(HISTORY, "backup")
        return wordy(request)

    evolve(coding_agent=Scripted(implement=edit), max_iterations=8)
    whole = [node.to_dict() for node in nodes()]
    assert json.loads(HISTORY.read_text()) == whole
    assert json.loads(Path("backup").read_text()) == whole[:3]
    assert not list(HISTORY.parent.glob("*.tmp"))
