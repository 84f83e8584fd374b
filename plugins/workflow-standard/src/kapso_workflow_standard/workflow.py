"""The order of a candidate's steps."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

import attrs
from attrs.validators import ge, le

import kapso
from kapso import Assessment, Bench, Candidate, PluginSpec, Role
from kapso_workflow_standard.prompts import Prompts
from kapso_workflow_standard.replies import read_ideas, read_review

_REPAIRABLE = ("rejected", "check_failed", "eval_failed", "timeout")
_ENTRY_POINTS = {"evaluate.sh": "sh", "evaluate.py": "python3"}
_CHANGED_FILE = re.compile(r"^diff --git \"?a/(.*?)\"? \"?b/", re.MULTILINE)


def _account(bench: Bench, result: Assessment) -> str:
    """What happened, from the score, the diff and the end of the evaluator's output."""
    brief, objective = bench.brief, bench.brief.objective
    if result.score is None:
        lines = [f"Node {brief.node_id} has no score ({result.outcome}). {result.error}"]
    else:
        before = brief.parent.score if brief.parent else objective.baseline_score
        trend = "better than" if objective.beats(result.score, before) else "worse than"
        trend = "the same as" if result.score == before else trend
        comparison = "" if before is None else f", {trend} its parent's {before:.10g}"
        lines = [f"Node {brief.node_id} has {objective.metric} {result.score:.10g}{comparison}."]
    if changed := _CHANGED_FILE.findall(bench.diff()):
        lines.append(f"It changed {', '.join(changed[:8])}{' and more' * (len(changed) > 8)}.")
    if result.feedback:
        lines.append(kapso.clip(result.feedback, 1500))
    if output := result.output[-(300 if result.score is not None else 1200) :].strip():
        lines.append(f"The output ended with:\n{output}")
    return kapso.printable("\n".join(lines))


class StandardWorkflow(kapso.Workflow):
    @attrs.frozen(kw_only=True)
    class Params:
        ideas: int = attrs.field(default=3, validator=[ge(0), le(8)])
        """How many ideas ideation is asked for. The first is implemented; 0 skips ideation."""
        repairs: int = attrs.field(default=2, validator=[ge(0), le(7)])
        tries: int = attrs.field(default=3, validator=ge(0), metadata={"before": 0})
        """How many measurements an implementer with tools may ask for before it finishes."""
        review: bool = True
        prompts: Prompts = attrs.field(factory=Prompts)

    params: Params

    def _prompt(self, bench: Bench, role: Role, template: str = "", **values: Any) -> str:
        if not bench.reads_prompts(role):
            return bench.brief.settings.goal
        return self.params.prompts.render(template or role, bench, **values)

    def _ideas(self, bench: Bench) -> list[str]:
        if bench.brief.proposal.idea:
            return [bench.brief.proposal.idea]
        if not self.params.ideas or not bench.can("ideate"):
            return []
        reply = bench.ask("ideate", self._prompt(bench, "ideate", ideas=self.params.ideas))
        return read_ideas(reply)[: self.params.ideas] if reply and not reply.error else []

    def _measure(self, bench: Bench) -> Assessment:
        """Measure, and let the implementer mend a failure for as long as it changes something."""
        result = bench.measure()
        for _ in range(self.params.repairs):
            if result.outcome not in _REPAIRABLE or not bench.can("repair"):
                break
            reply = bench.repair(self._prompt(bench, "repair", result=result))
            if not reply or not reply.changed:
                break
            result = bench.measure()
        return result

    def run(self, bench: Bench) -> Candidate:
        idea, *spare = self._ideas(bench) or [""]
        tries = self.params.tries if bench.can_measure() else 0
        prompt = self._prompt(bench, "implement", idea=idea, tries=tries)
        summary = bench.implement(prompt, tries).text.strip()
        result = self._measure(bench)
        feedback, valid, goal_met = _account(bench, result), True, False
        if self.params.review and result.score is not None and bench.can("review"):
            prompt = self._prompt(bench, "review", idea=idea, summary=summary, result=result)
            if (reply := bench.ask("review", prompt)) and not reply.error:
                comment, valid, goal_met = read_review(reply)
                feedback = comment or feedback
        return Candidate(
            idea=idea,
            summary=summary,
            spare_ideas=tuple(spare),
            feedback=feedback,
            evaluation_valid=valid,
            goal_met=goal_met,
        )

    def find_evaluator(self, files: Mapping[str, bytes]) -> PluginSpec | None:
        for name, program in _ENTRY_POINTS.items():
            if (path := f"{kapso.EVALUATION_FOLDER}/{name}") in files:
                return kapso.structure(
                    {"type": "command", "params": {"command": shlex.join([program, path])}},
                    PluginSpec,
                )
        return None

    def write_evaluation(self, bench: Bench) -> None:
        bench.implement(self._prompt(bench, "implement", "evaluation"))
        self._measure(bench)
