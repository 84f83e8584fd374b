"""The order of a candidate's steps."""

import functools
from collections.abc import Mapping
from typing import Any, Literal

import attrs
from attrs.validators import ge, le

import kapso
from kapso import Assessment, Bench, Candidate, PluginSpec, Role, SearchNode
from kapso.workflows import SetUpBench
from kapso_workflow_standard.cases import shown_cases
from kapso_workflow_standard.measured import account
from kapso_workflow_standard.occasions import ideas_wanted, is_stalled, wants_ideas, wants_review
from kapso_workflow_standard.prompts import Prompts
from kapso_workflow_standard.replies import read_edit, read_ideas
from kapso_workflow_standard.review import Review, changes, open_faults, review
from kapso_workflow_standard.set_up import suite
from kapso_workflow_standard.set_up.steps import SetUp

_REPAIRABLE = ("rejected", "check_failed", "eval_failed", "timeout", "output_changed")


def _measure_without_strays(bench: Bench) -> Assessment:
    """Output files that a run of the code left behind are not worth a repair."""
    result = bench.measure()
    return bench.measure() if result.strays and bench.leave_out(result.strays) else result


def _findings(found: Review, otherwise: str) -> dict[str, Any]:
    """A review as the fields of a `Candidate`."""
    fault = found.must_fix and f"A reviewer found a fault that is not mended: {found.must_fix}"
    return {
        "feedback": f"{fault}\n{found.feedback or otherwise}".strip(),
        "evaluation_valid": found.valid,
        "goal_met": found.goal_met,
        "reviewed": found.read,
        "must_fix": found.must_fix,
    }


class StandardWorkflow(kapso.Workflow):
    @attrs.frozen(kw_only=True)
    class Params:
        ideate: Literal["auto", "always"] = attrs.field(
            default="auto", metadata={"before": "always"}
        )
        """`auto` is at the start and after a stall."""
        ideas: int = attrs.field(default=3, validator=[ge(0), le(8)])
        """How many ideas ideation is asked for. The first is implemented; 0 skips ideation."""
        repairs: int = attrs.field(default=2, validator=[ge(0), le(7)])
        tries: int = attrs.field(default=3, validator=ge(0), metadata={"before": 0})
        """How many measurements an implementer with tools may ask for before it finishes."""
        review: Literal[True, False, "best"] = attrs.field(
            default="best", metadata={"before": True}
        )
        """`best` is for a candidate that beats the best so far."""
        prompts: Prompts = attrs.field(factory=Prompts)

    params: Params

    def _prompt(self, bench: Bench, role: Role, template: str = "", **values: Any) -> str:
        if not bench.reads_prompts(role):
            return bench.brief.settings.goal
        shell = bench.runs_commands(role) and not bench.brief.by_hand
        return self.params.prompts.render(template or role, bench, has_shell=shell, **values)

    def _ideas(self, bench: Bench) -> list[str]:
        brief, count = bench.brief, ideas_wanted(bench.brief, self.params.ideas)
        if brief.proposal.idea:
            return [brief.proposal.idea]
        if not count or brief.proposal.merge or not bench.can("ideate"):
            return []
        if not wants_ideas(bench, self.params.ideate):
            return []
        prompt = self._prompt(bench, "ideate", ideas=count, stalled=is_stalled(brief))
        reply = bench.ask("ideate", prompt)
        return read_ideas(reply)[:count] if reply and not reply.error else []

    def _review(self, bench: Bench, words: Mapping[str, str], last: Review) -> Review | None:
        faults = [last.must_fix] if last.must_fix else open_faults(bench.brief)
        told: dict[str, Any] = {"idea": words.get("idea", ""), "summary": words.get("summary", "")}
        told |= {"result": bench.measure(), "changes": changes(bench), "faults": faults}
        return review(
            bench,
            self._prompt(bench, "review", **told),
            lambda lines: self._prompt(bench, "review", "second_look", differences=lines),
        )

    def _settle(self, bench: Bench, words: dict[str, str]) -> Review:
        """Measure and review, and let the implementer mend a fault while it changes something.

        What it reports of a repair goes into `words`.
        """
        last = Review()
        for left in range(self.params.repairs, -1, -1):
            result, objects = _measure_without_strays(bench), False
            if result.outcome == "no_change":
                return Review()
            wanted = result.score is not None and bench.can("review")
            wanted = wanted and wants_review(bench, self.params.review, result.merit)
            if wanted and (found := self._review(bench, words, last)):
                result, objects = bench.measure(), bool(found.must_fix)
                last = found if found.read or result.score is None else last
            if not (left and (objects or result.outcome in _REPAIRABLE) and bench.can("repair")):
                break
            result = attrs.evolve(result, error=last.must_fix) if objects else result
            reply = bench.repair(self._prompt(bench, "repair", result=result))
            if not reply or not reply.changed:
                break
            if (said := read_edit(reply)).get("summary") == reply.text.strip():
                said["summary"] = f"{words.get('summary', '')} Then: {said['summary']}".strip()
            words |= said
            last = last.after_repair()
        return last

    def run(self, bench: Bench) -> Candidate:
        brief, proposal = bench.brief, bench.brief.proposal
        if proposal.merge and not (brief.conflicts or proposal.idea or brief.by_hand):
            summary = f"Merged node {', '.join(map(str, proposal.merge))} into its parent."
            return Candidate(summary=summary, feedback=account(bench, bench.measure()))
        idea, *spare = self._ideas(bench) or [""]
        tries = self.params.tries if bench.can_measure() else 0
        may_drop = bool(proposal.idea and proposal.data.get("may_drop"))
        prompt = self._prompt(bench, "implement", idea=idea, may_drop=may_drop, tries=tries)
        words = {"idea": idea} | read_edit(bench.implement(prompt, tries))
        found = self._settle(bench, words)
        return Candidate(
            idea=words["idea"],
            summary=words.get("summary", ""),
            lesson=words.get("lesson", ""),
            spare_ideas=tuple(spare),
            shown_cases=shown_cases(bench),
            **_findings(found, account(bench, bench.measure())),
        )

    def review(self, bench: Bench, node: SearchNode) -> Candidate | None:
        if not (self.params.review and bench.can("review")):
            return None
        found = self._review(bench, {"idea": node.idea, "summary": node.summary}, Review())
        return Candidate(**_findings(found, "")) if found else None

    def after_cut_off(self, prompt: str) -> str:
        return (
            f"{prompt}\n\nAn earlier go at this was cut off. What it had changed is in the files "
            "already: go on from there.\n"
        )

    def find_evaluator(self, files: Mapping[str, bytes]) -> PluginSpec | None:
        return suite.evaluator(files)

    def take_evaluation(self, bench: SetUpBench) -> None:
        if suite.SETTINGS in bench.files():
            SetUp(bench).take()

    def write_evaluation(self, bench: SetUpBench) -> None:
        SetUp(bench).write(functools.partial(self._prompt, bench), self.params.repairs)
