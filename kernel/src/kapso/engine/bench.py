"""The bench that a workflow acts through, for one candidate."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from kapso.contracts.agent import Role
from kapso.contracts.codec import structure
from kapso.contracts.judge import Assessment
from kapso.contracts.nodes import SearchNode
from kapso.contracts.plugin import SavedState
from kapso.contracts.probe import ProbeResult
from kapso.contracts.workflow import Brief, Evidence, Reply
from kapso.engine.agent_steps import AgentSteps, Answer, Task
from kapso.engine.tries import Tries
from kapso.measuring.assessing import Assessor
from kapso.measuring.results import Finding
from kapso.run.evidence import evidence_of
from kapso.run.replay import Steps, Suspended
from kapso.state.schema import Record
from kapso.subagents.records import MAX_TURNS
from kapso.workspace.merging import common_base

OLD_REVIEW = "review.1"
"""The key of a review in the journals of releases that had only one."""
Assess = Callable[[str], Finding]
ByHand = Callable[[Steps, str, Task], Answer]


class CandidateBench:
    """Tracks the candidate's present commit, and what is known of it."""

    def __init__(
        self,
        assessor: Assessor,
        agents: AgentSteps,
        steps: Steps,
        brief: Brief,
        base: str,
        assess: Assess,
        by_hand: ByHand | None = None,
        merged: str | None = None,
    ) -> None:
        self._assessor, run = assessor, assessor.run
        self.brief, self.base, self.commit = brief, base, merged or base
        self.member = ""
        self.agent_failed = False
        """Whether the implementer failed or ran out of time."""
        self.agent_state: SavedState | None = None
        self.parent_probes: dict[str, ProbeResult] | None = None
        self.paid = False
        """Whether the implementer cost dollars or tokens."""
        self._run, self._agents, self._steps, self._by_hand = run, agents, steps, by_hand
        self._assess = functools.cache(assess)
        self._tries = Tries(run, steps, self._assess)
        self._workspace, self._plugins, self._state = run.workspace, run.plugins, run.state
        self._registry = run.registry
        self._conversation: dict[str, Any] | None = None
        self._review: str | None = None
        """The id of the last review's run."""
        self._edit_key = ""
        self._finding: Finding | None = None
        self._refused = self._unfinished = False
        """Whether the last edit failed or was cut off."""

    def can(self, role: Role) -> bool:
        if self._by_hand:
            return role == "implement"
        return role != "subagent" and self._plugins.agent_key(role) is not None

    def reads_prompts(self, role: Role) -> bool:
        key = self._plugins.agent_key(role)
        return bool(self._by_hand or (key and self._plugins[key].reads_prompts))

    def runs_commands(self, role: Role) -> bool:
        key = self._plugins.agent_key(role)
        return bool(self._by_hand or (key and self._plugins[key].runs_commands))

    def has_finished(self, role: Role) -> bool:
        return self._steps.journal.has_finished(role)

    def can_measure(self) -> bool:
        key = None if self._by_hand else self._plugins.agent_key("implement")
        able = key and self._plugins[key].reads_prompts and self._plugins[key].runs_commands
        return bool(able) and any(provider.offers_measure for provider in self._plugins.tools)

    def _answer(self, role: Role, prompt: str, **fields: Any) -> Answer | None:
        # A replay may review other commits, since a script that was kept meanwhile fails some.
        by_commit = role == "review" and OLD_REVIEW not in self._steps.journal.finished
        key = self._steps.next_key(role, self.commit[:12] * by_commit)
        self._edit_key = key if role in ("implement", "repair") else self._edit_key
        # An edit by hand may have gone on since it was journalled.
        if not self._by_hand and (earlier := self._steps.journal.finished.get(key)):
            answer = Answer(**earlier.result)
            # No branch holds an open candidate's commit, so `git prune` may have taken it.
            if not answer.commit or self._workspace.has(answer.commit):
                if answer.run:
                    self._registry.import_run(answer.run)
                return answer
        if role == "review" and self._finding and self._finding.assessment.duplicate_of is not None:
            return None
        parent = self.brief.proposal.parent.node_id
        fields["needs_prompt"] = bool(
            self.brief.node_id is None or self.brief.conflicts or self.brief.proposal.idea
        )
        task = Task(role=role, prompt=prompt, commit=self.commit, parent_node_id=parent, **fields)
        if self._by_hand:
            return self._by_hand(self._steps, key, task)
        if task.edits and self._tries.limit:
            task = attrs.evolve(task, tries=self._tries, key=key)
            if tried := self._tries.commits(key):  # before a kill
                task = attrs.evolve(task, commit=tried[-1], cut_off=Answer())
        return self._agents.perform(self._steps, key, task)

    def ask(
        self,
        role: Role,
        prompt: str,
        final_schema: Mapping[str, Any] | None = None,
        continues: bool = False,
    ) -> Reply | None:
        if role not in ("ideate", "review"):
            raise ValueError(f"only 'ideate' and 'review' can be asked, not {role!r}")
        fields = {"final_schema": final_schema, "continues": self._review if continues else None}
        if not (self.can(role) and (answer := self._answer(role, prompt, **fields))):
            return None
        if role == "review":
            self._review = answer.run and answer.run["run_id"]
        return Reply(text=answer.text, result=answer.result, error=answer.error)

    def _accept(self, answer: Answer, first: bool) -> Reply:
        # What could not be committed is gone from the files, so a repair may have nothing to do.
        changed, error = answer.commit != self.commit or self._refused, answer.error
        self._refused = bool(error) and (answer.failure == "rejected" if first else self._refused)
        self._unfinished = bool(error)
        if error and changed and answer.capped:
            error = None  # the agent met its cap, and what it did by then is paid for
        self._conversation = answer.run or self._conversation
        if answer.state:
            self.agent_state = structure(answer.state, SavedState)
        if not error:
            if changed or first:
                self.commit, self._finding = answer.commit, None
        elif first:
            outcomes: dict[str, Any] = {"timeout": "timeout", "rejected": "rejected"}
            outcome = outcomes.get(answer.failure, "agent_failed")
            self.agent_failed = outcome != "rejected"
            self.commit, self._finding = (
                answer.commit,
                Finding(Assessment(outcome=outcome, error=error)),
            )
        changed = changed and not error
        return Reply(text=answer.text, result=answer.result, error=error, changed=changed)

    def implement(self, prompt: str, tries: int = 0) -> Reply:
        self._tries.limit = tries if self.brief.node_id is not None and self.can_measure() else 0
        if (answer := self._answer("implement", prompt)) is None:
            raise Suspended
        self.paid, self.member = answer.paid, answer.member
        return self._accept(answer, first=True)

    def repair(self, prompt: str) -> Reply | None:
        if (
            not self.can("repair")
            or not self._conversation
            or self._conversation["turn"] >= MAX_TURNS
        ):
            return None
        answer = self._answer("repair", prompt, continues=self._conversation["run_id"])
        return self._accept(answer, first=False) if answer else None

    def finding(self) -> Finding:
        self._tries.check()
        if self._finding is None:
            if self._workspace.tree(self.commit).id == self._workspace.tree(self.base).id:
                error = "Nothing was changed, ignored and linked files aside."
                self._finding = Finding(Assessment(outcome="no_change", error=error))
            else:
                self._finding = self._assess(self.commit)
        # A try from before a review may be faster only because it lacks the fix.
        tries = self._tries.commits(self._edit_key if self._review else None)
        for commit in tries if self._unfinished else ():
            tried = self._assess(commit)
            if self._state.objective.beats(tried.assessment.merit, self._finding.assessment.merit):
                self.commit, self._finding, self.agent_failed = commit, tried, False
        return self._finding

    def evidence(self, node: SearchNode | None) -> Evidence:
        own = self._run.state.record(node.node_id if node else None).probes
        shown = {
            n: own[n]
            for n, p in self._run.jobs.probes.items()
            if p.seen_by == "editor" and n in own
        }
        if node is self.brief.parent and self.brief.node_id is not None:
            if self.parent_probes is None:
                self.parent_probes = self._assessor.probes.for_editor(node)
            shown = self.parent_probes
        return evidence_of(self._run, node, shown)

    def probe(self, name: str, asked: Any) -> ProbeResult | None:
        if (probe := self._run.jobs.probes.get(name)) is None or probe.seen_by != "repair":
            return None
        subject = self._assessor.subject(self._steps, self.commit, self.brief.node_id)
        found = self._assessor.probes.take("asked", subject, Record(), name, asked=asked).probes
        if name in found and (outcome := found[name].outcome):
            failure = Assessment(outcome=outcome, error=found[name].text)
            self._finding = attrs.evolve(self.finding(), assessment=failure)
        return found.get(name)

    def leave_out(self, paths: Sequence[str]) -> bool:
        commit = self._workspace.with_paths_of(self.commit, self.base, paths)
        trees = [self._workspace.tree(each).id for each in (commit, self.commit, self.base)]
        if remains := trees[0] not in trees[1:]:
            self.commit, self._finding = commit, None
        return remains

    def measure(self) -> Assessment:
        found = self.finding().assessment
        return attrs.evolve(found, metrics=self._run.jobs.for_agents(found.metrics))

    def diff(
        self, node: SearchNode | None = None, since: SearchNode | None = None, whole: bool = False
    ) -> str:
        if node is None:
            base = self._run.base_commit(None) if whole else self.base
            return self._workspace.diff(base, self.commit)
        if since:
            own, other = self._run.base_commit(node), self._run.base_commit(since)
            return self._workspace.diff(common_base(self._workspace, other, own), own)
        return self._workspace.diff(self._state.diff_base(node), node.commit)
