"""Take the places of an agent and a strategy in a call that lacks them and needs neither."""

from typing import Any, NoReturn

from kapso.contracts.agent import Agent, AgentRequest
from kapso.contracts.errors import KapsoError
from kapso.contracts.plugin import Plugin, PluginSpec
from kapso.contracts.strategy import ProposalContext, SearchStrategy


class Absent(Plugin):
    """Has what the checkpoint says of the plugin, so that this is saved again unchanged."""

    def __init__(self, spec: PluginSpec, record: Any, refusal: KapsoError) -> None:
        self.spec, self.record, self.refusal = spec, record, refusal


class AbsentAgent(Absent, Agent):
    def run(self, request: AgentRequest) -> NoReturn:
        raise self.refusal


class AbsentStrategy(Absent, SearchStrategy):
    """Its `state` is the stored one. The real strategy takes in rejections when it is back."""

    def propose(self, context: ProposalContext) -> NoReturn:
        raise self.refusal


ABSENT: dict[str, type[Absent]] = {"coding_agent": AbsentAgent, "search_strategy": AbsentStrategy}
