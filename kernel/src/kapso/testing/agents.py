"""The contract tests of an agent."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

from kapso.contracts.agent import (
    ROLES,
    Agent,
    AgentProbe,
    AgentRequest,
    AgentResult,
    Attempt,
    Availability,
)
from kapso.contracts.codec import plain_json
from kapso.contracts.nodes import Objective
from kapso.testing.checkouts import Files, as_bytes, check_params, contents, lay_out, stored_state


class AgentContract:
    """Subclass this in a test module, and supply the fixture `agent`.

    The agent really runs, several times a test, so script its model. Given `prompt` in a folder
    with `files`, it has to change a file.
    """

    files: ClassVar[Files] = {"solution.py": "VALUE = 1.0  # tune: 0..4\n"}
    prompt: ClassVar[str] = "Raise VALUE in solution.py."

    def _call(
        self, agent: Agent, base: Path, files: Files | None = None, **fields: Any
    ) -> tuple[AgentResult, dict[str, bytes]]:
        """One call in a new checkout: its result, and the files that it left."""
        request = AgentRequest(
            **lay_out(base, self.files if files is None else files),
            **{"role": "implement", "node_id": 0, **fields},
            prompt=self.prompt,
            timeout=120,
            objective=Objective(baseline_score=1.0),
        )
        result = agent.run(request)
        assert isinstance(result, AgentResult), f"run returned {result!r}, not an AgentResult"
        assert isinstance(result.text, str), "text must be a string"
        cost = result.usage.cost
        assert cost is None or 0 <= cost < float("inf"), "a cost is dollars, or None if unknown"
        plain_json([result.result, result.resume_state])
        return result, contents(request.workdir)

    def test_parameters_survive_the_checkpoint(self, agent: Agent) -> None:
        check_params(agent)

    def test_it_has_only_known_roles_and_can_implement(self, agent: Agent) -> None:
        assert {"implement"} <= set(agent.roles) <= set(ROLES)

    def test_it_says_whether_it_is_usable_and_if_not_why(self, agent: Agent) -> None:
        usual = agent.availability(AgentProbe(files=as_bytes(self.files)))
        assert usual.usable, usual.message
        empty = agent.availability(AgentProbe())
        assert isinstance(empty, Availability)
        assert empty.usable or empty.message, "an agent that is not usable has to give the cause"

    def test_it_edits_the_checkout(self, agent: Agent, tmp_path: Path) -> None:
        result, files = self._call(agent, tmp_path)
        assert result.error is None
        assert files != as_bytes(self.files), "the agent changed nothing"

    def test_it_goes_on_from_stored_state_and_failed_nodes(
        self, agent: Agent, tmp_path: Path
    ) -> None:
        first, files = self._call(agent, tmp_path)
        state = stored_state(agent, first.state)
        history = [
            Attempt(node_id=0, parent_node_id=None, score=2.0, state=state),
            Attempt(node_id=2, parent_node_id=0, score=None, state=state),
            Attempt(node_id=1, parent_node_id=0, score=0.0),  # made by another agent
        ]
        lineage = {"node_id": 3, "parent_node_id": 0, "parent_state": state, "history": history}
        second, _ = self._call(agent, tmp_path, files, seed=1, **lineage)
        assert second.error is None
        stored_state(agent, second.state)

    def test_calls_may_overlap(self, agent: Agent, tmp_path: Path) -> None:
        with ThreadPoolExecutor() as pool:
            calls = [pool.submit(self._call, agent, tmp_path, node_id=n, seed=n) for n in range(2)]
        for result, files in (call.result() for call in calls):
            assert result.error is None
            assert files != as_bytes(self.files), "one call's edit did not reach its own checkout"

    def test_an_empty_checkout_gives_a_result_and_no_exception(
        self, agent: Agent, tmp_path: Path
    ) -> None:
        result, _ = self._call(agent, tmp_path, {})
        assert result.error is None or result.error.strip(), "a failure has to give its cause"
