"""The review, at the end of a search, of a winner that nobody has read."""

import attrs

from kapso.checkpoint.journal import Journal, Owner
from kapso.contracts.errors import RunStoppedError
from kapso.contracts.nodes import Parent, SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.strategy import Proposal
from kapso.engine.bench import OLD_REVIEW, CandidateBench
from kapso.engine.candidate import CandidateMaker, Opening, brief_for, stored
from kapso.measuring.amending import amend
from kapso.measuring.results import Finding, assessment_of
from kapso.run.opened import Run


def _ask(run: Run, maker: CandidateMaker, node: SearchNode) -> tuple[dict[str, object], Finding]:
    """The node's new fields, and its result after the review."""
    node_id, record = node.node_id, run.state.record(node.node_id)
    known = Finding(assessment_of(node, record), record)
    brief = brief_for(run, node_id, {node_id: Opening(Proposal(Parent.baseline()), 0, False)})
    steps, main = run.steps(Owner("review", node_id), node_id), run.base_commit(None)
    bench = CandidateBench(
        maker.assessor,
        maker.agents,
        steps,
        brief,
        main,
        lambda _: known,
        None,
        run.base_commit(node),
    )
    try:
        with blaming(run.plugins.label("workflow")):
            words = run.plugins.workflow.review(bench, node)
    except RunStoppedError as error:  # no reason to withhold the verdict
        run.call.warn(f"Node {node_id} was not reviewed. {error}")
        words = None
    if words is None:
        return {}, known
    return {
        "reviewed": words.reviewed,
        "must_fix": stored(words.must_fix),
        "evaluation_valid": words.evaluation_valid,
        "feedback": stored(words.feedback) or node.feedback,
    }, bench.finding()


def fails_review(run: Run, maker: CandidateMaker, may_ask: bool) -> bool:
    """Have the winner read if need be, and say whether that has taken it out of the ranking."""
    state = run.state
    if not (node := state.winner) or node.reviewed:
        return False
    old = Journal(run.folder, Owner("node", node.node_id)).finished.get(OLD_REVIEW)
    if old and not old.result["error"]:
        state.replace({node.node_id: attrs.evolve(node, reviewed=True)})
        return False
    if not may_ask or run.call.stopping:
        return False
    fields, finding = _ask(run, maker, node)
    if fields:
        same = (n for n in state.nodes if node.node_id in (n.node_id, n.duplicate_of))
        news = [(attrs.evolve(n, **fields), state.record(n.node_id)) for n in same]  # type: ignore[arg-type]
        amend(run, {node.node_id: finding}, *news)
    if (node := state.node(node.node_id)).eligible:
        return False
    why = " ".join((node.error or node.must_fix or node.feedback).split())[:400]
    state.kernel.failed_audits[str(node.node_id)] = f"its review found a fault. {why}"
    run.call.warn(f"Node {node.node_id} failed its review, and cannot win: {why}")
    return True
