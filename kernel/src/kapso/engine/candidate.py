"""One candidate, from the strategy's proposal to a node that is ready to be finalized."""

import functools
from collections.abc import Mapping
from random import Random

import attrs

from kapso.checkpoint.journal import Journal, Owner
from kapso.contracts.agent import ROLES
from kapso.contracts.codec import plain_json, structure, unstructure
from kapso.contracts.errors import ConfigurationError, PluginError
from kapso.contracts.nodes import Parent, SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.probe import ProbeResult
from kapso.contracts.steps import derive_seed
from kapso.contracts.strategy import Proposal, ProposalContext
from kapso.contracts.text import clip
from kapso.contracts.workflow import Brief, Candidate
from kapso.engine.agent_steps import AgentSteps
from kapso.engine.bench import ByHand, CandidateBench
from kapso.measuring.assessing import Assessor
from kapso.measuring.results import TEXT_LIMIT, Finding, with_result
from kapso.run.opened import Run
from kapso.secrets import redact
from kapso.state.schema import Record
from kapso.workspace.merging import Merged, conflicts, merge

_MAX_SPARE_IDEAS, _LESSON_LIMIT = 8, 240


@attrs.frozen
class Opening:
    """The first note in a candidate's journal."""

    proposal: Proposal
    iteration: int
    by_hand: bool


@attrs.frozen
class Finished:
    node: SearchNode
    record: Record
    journal: Journal
    goal_met: bool
    finding: Finding
    paid: bool
    parent_probes: Mapping[str, ProbeResult]


def stored(text: str) -> str:
    return clip(redact(text), TEXT_LIMIT)


def opening_of(journal: Journal) -> Opening | None:
    note = journal.note("opened")
    return note and structure(note["opening"], Opening)  # type: ignore[return-value]


def _merges_cleanly(run: Run, one: int, other: int) -> bool:
    return not conflicts(run.workspace, *(run.base_commit(run.state.node(n)) for n in (one, other)))


def propose(
    run: Run, node_id: int, in_flight: Mapping[int, Opening], can_pay: bool
) -> Proposal | None:
    """Ask the strategy, and check its answer. Unless we `can_pay`, only a clean merge will do."""
    state, settings, editor = run.state, run.settings, run.plugins.agent_key("implement")
    context = ProposalContext(
        goal=settings.goal,
        direction=settings.direction,
        random=Random(derive_seed(settings.seed, node_id, "propose")),
        node_id=node_id,
        in_flight={other: opening.proposal for other, opening in in_flight.items()},
        feedback=state.feedback,
        merges_cleanly=functools.partial(_merges_cleanly, run),
        reads_prompts=run.call.by_hand or bool(editor and run.plugins[editor].reads_prompts),
        can_pay=can_pay,
        cases=lambda other: run.outputs.cases(state.record(other).cases),
    )
    with blaming(label := run.plugins.label("search_strategy")):
        given = run.plugins.strategy.propose(context)
        try:
            proposal = structure(plain_json(unstructure(given)), Proposal, "proposal")
        except ConfigurationError as error:
            raise PluginError(f"The {label} gave no valid Proposal: {error}") from None
    owner = state.by_id.get(proposal.parent.node_id)  # type: ignore[arg-type]
    if proposal.parent != (Parent.of(owner) if owner else Parent.baseline()):
        raise PluginError(
            f"The {label} chose node {proposal.parent.node_id} on the branch "
            f"{proposal.parent.branch_name!r} as a parent, and there is no such finalized node."
        )
    if unknown := [n for n in (*proposal.inspirations, *proposal.merge) if n not in state.by_id]:
        raise PluginError(f"The {label} named node {unknown[0]}, which is not finalized.")
    return (
        proposal if can_pay or (proposal.merge and not _merged(run, proposal).conflicts) else None
    )


def open_candidate(run: Run, node_id: int, proposal: Proposal, in_flight: int) -> Opening:
    """Begin the candidate's journal."""
    opening = Opening(proposal, len(run.state.nodes) + in_flight + 1, run.call.by_hand)
    run.journal(Owner("node", node_id)).append("opened", opening=unstructure(opening))
    return opening


def _merged(run: Run, proposal: Proposal) -> Merged:
    """The commit at which a candidate starts."""
    parent = run.state.by_id.get(proposal.parent.node_id)  # type: ignore[arg-type]
    commit, paths = run.base_commit(parent), list[str]()
    for other in proposal.merge:
        theirs = run.base_commit(run.state.node(other))
        commit, more = merge(run.workspace, commit, theirs, f"Merge node {other}\n")
        paths += more
    return Merged(commit, tuple(paths))


def brief_for(run: Run, node_id: int, candidates: Mapping[int, Opening]) -> Brief:
    proposal, rules = candidates[node_id].proposal, run.jobs.rules
    return run.brief(
        node_id,
        proposal,
        rules=rules.notes if rules.for_agents is None else rules.for_agents,
        commands=run.jobs.commands,
        in_flight={n: opening.proposal for n, opening in candidates.items() if n != node_id},
        conflicts=_merged(run, proposal).conflicts if proposal.merge else (),
        by_hand=candidates[node_id].by_hand,
        explicit=tuple(run.state.kernel.explicit),
    )


def _members(journal: Journal) -> dict[str, tuple[float, ...]]:
    found: dict[str, tuple[float, ...]] = {}
    for step in journal.steps:
        if step.step in ROLES and (name := (step.result or {}).get("member")):
            calls, cost = found.get(name, (0, 0.0))
            found[name] = calls + 1, round(cost + (step.cost or 0.0), 10)
    return found


def _cost(journal: Journal) -> float | None:
    calls = [step for step in journal.steps if step.step in ROLES and step.status == "finished"]
    unknown = calls and all(step.cost is None for step in calls) and not journal.cost
    return None if unknown else round(journal.cost, 10)


class CandidateMaker:
    """Takes candidates through their steps. Any thread may use it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.agents, self.assessor = AgentSteps(run), Assessor(run)

    def is_outdated(self, finished: Finished) -> bool:
        """Whether nodes that were finalized meanwhile call for another assessment."""
        state, node, finding = self._run.state, finished.node, finished.finding
        if node.duplicate_of is None and node.score is not None:
            twin = self.assessor.duplicate(node.commit)
            if twin and twin.assessment.score is not None:
                return True
        leader = state.leader
        replaced = finding.rival and finding.rival.node_id != (leader.node_id if leader else None)
        return bool(replaced) and state.objective.best([leader, node]) is node

    def make(self, brief: Brief, opening: Opening, by_hand: ByHand | None = None) -> Finished:
        """Run the workflow, write the branch and run the probes."""
        node_id, parent, proposal = brief.node_id, brief.parent, brief.proposal
        assert node_id is not None
        run, plugins, assessor = self._run, self._run.plugins, self.assessor
        steps, parent_id = run.steps(Owner("node", node_id), node_id), proposal.parent.node_id
        journal, inherited = steps.journal, run.state.record(parent_id)
        bench = CandidateBench(
            assessor,
            self.agents,
            steps,
            brief,
            run.base_commit(parent),
            lambda commit: (
                assessor.duplicate(commit)
                or assessor.assess(assessor.subject(steps, commit, node_id), parent_id)
            ),
            by_hand,
            _merged(run, proposal).commit if proposal.merge else None,
        )
        with blaming(plugins.label("workflow")):
            words = plugins.workflow.run(bench)
            if not isinstance(words, Candidate):
                raise TypeError("it must return a Candidate")
            words = structure(unstructure(words), Candidate)
        finding = bench.finding()
        twin = run.state.by_id.get(finding.assessment.duplicate_of)  # type: ignore[arg-type]
        node = SearchNode(
            node_id=node_id,
            parent_node_id=parent_id,
            branch_name=run.branches.add(f"node-{node_id}", bench.commit),
            parent_branch_name=proposal.parent.branch_name,
            commit=bench.commit,
            cost=_cost(journal),
            feedback=stored(words.feedback),
            evaluation_valid=words.evaluation_valid and (twin is None or twin.evaluation_valid),
            reviewed=(twin or words).reviewed,
            must_fix=stored((twin or words).must_fix),
            idea=stored(words.idea),
            summary=stored(words.summary),
            spare_ideas=tuple(map(stored, words.spare_ideas[:_MAX_SPARE_IDEAS])),
            data=proposal.data,
            merged_from=proposal.merge,
            lesson=" ".join(stored(words.lesson).split())[:_LESSON_LIMIT],
            shown_cases=words.shown_cases,
        )
        record = Record(
            node_id=node_id,
            agent_state=bench.agent_state or (inherited.agent_state if proposal.merge else None),
            agent_failed=bench.agent_failed,
            member=bench.member,
            members=_members(journal),
            base=bench.base if parent and bench.base != parent.commit else "",
        )
        node, record = with_result(node, record.with_measurements(journal), finding)
        if bench.commit == bench.base:
            record = attrs.evolve(record, probes=inherited.probes, private=inherited.private)
        subject = assessor.subject(steps, node.commit, node_id)
        record = assessor.probes.take(
            "finalized", subject, record, node=node, iteration=opening.iteration
        )
        seconds = round(sum(step.seconds for step in journal.steps if step.step != "subagent"), 3)
        return Finished(
            attrs.evolve(node, cost=_cost(journal)),
            attrs.evolve(
                record,
                seconds=seconds,
                interrupted=any(s.status == "interrupted" for s in journal.steps),
            ),
            journal,
            goal_met=words.goal_met,
            finding=finding,
            paid=bench.paid,
            parent_probes=bench.parent_probes or {},
        )
