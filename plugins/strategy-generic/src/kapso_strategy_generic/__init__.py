"""The `generic` strategy: refine the best candidate, or start each one from the baseline."""

from typing import Literal

import attrs

from kapso import (
    Parent,
    Proposal,
    ProposalContext,
    RunCheckpointIncompatibleError,
    SearchNode,
    SearchStrategy,
    clip,
)

__all__ = ["GenericStrategy"]

_Policy = Literal["best", "baseline"]
_ERRORS_KEPT = 5


class GenericStrategy(SearchStrategy):
    """Starts from the best eligible node, or from `main` while there is none or by policy."""

    @attrs.frozen(kw_only=True)
    class Params:
        parent_policy: _Policy = attrs.field(
            default="best", validator=attrs.validators.in_(("best", "baseline"))
        )

    @attrs.define(kw_only=True)
    class State:
        previous_errors: list[str] = attrs.field(factory=list)
        """The latest distinct errors, oldest first."""
        parent_policy: _Policy = "best"

    def initial_state(self) -> State:
        return self.State(parent_policy=self.params.parent_policy)

    def restore(self) -> None:
        saved, configured = self.state.parent_policy, self.params.parent_policy
        if saved != configured:
            raise RunCheckpointIncompatibleError(
                f"The campaign was saved with parent_policy {saved!r}, not {configured!r}. "
                f"Resume with {saved!r}, or change the policy with `kapso fork`."
            )

    def advise(self, workers: int) -> str | None:
        if workers == 1 or self.params.parent_policy != "best":
            return None
        return (
            "Of the gains that workers make side by side, the strategy 'generic' keeps one. "
            "--strategy tree merges them."
        )

    def propose(self, context: ProposalContext) -> Proposal:
        best = self.best if self.params.parent_policy == "best" else None
        guidance = None
        if self.state.previous_errors and self.node_history and self.node_history[-1].had_error:
            errors = "".join(f"\n- {error}" for error in self.state.previous_errors)
            guidance = f"Avoid the errors that ended earlier candidates:{errors}"
        return Proposal(Parent.of(best) if best else Parent.baseline(), guidance=guidance)

    def observe(self, node: SearchNode) -> None:
        super().observe(node)
        if node.had_error and (error := clip(node.error.strip(), 400)):
            others = [other for other in self.state.previous_errors if other != error]
            self.state.previous_errors = [*others, error][-_ERRORS_KEPT:]
