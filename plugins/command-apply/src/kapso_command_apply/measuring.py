"""The measurements for which `apply` holds the campaign: trimming, and a node's own verdict."""

import attrs

import kapso
from kapso_command_apply import evidence, trimming
from kapso_command_apply.evidence import Result
from kapso_plugin_support.console.terminal import count, one_line, typed

_STRENGTH = ["no_improvement", "unconfirmed", "improved"]
_LISTED = 100


def with_verdict(
    runner: kapso.Kapso, view: kapso.CampaignView, result: Result, tell: trimming.Tell
) -> Result:
    node_id = result.node.node_id
    try:
        with runner.variants(view.path, node_id) as variants:
            if (found := variants.admit(variants.commit)).score is None:
                raise kapso.KapsoError(
                    f"Node {node_id} has no score when it is measured again. {found.error}\n"
                    "No branch was made; without --verify it is made all the same."
                )
            noisy = variants.noisy or found.score != result.score
            return attrs.evolve(result, verdict=variants.conclude(variants.commit, noisy))
    except kapso.CampaignInUseError:
        tell(f"Warning: the campaign is running, so node {node_id} gets no verdict.")
        return result


def trimmed(
    runner: kapso.Kapso, view: kapso.CampaignView, whole: Result, share: float, tell: trimming.Tell
) -> Result:
    node = whole.node
    if not node.eligible or view.baseline_of(node.node_id) != view.baseline_commit:
        raise kapso.KapsoError(
            f"Node {node.node_id} has no valid score to keep, so it cannot be trimmed. "
            f"{one_line(node.error, 300)}".strip()
        )
    with runner.variants(view.path, node.node_id) as variants:
        outcome = trimming.trim(view, variants, share, tell)
    own = {key: outcome[key] for key in ("commit", "score", "metrics", "holdout", "cases")}
    result = Result(node=node, verdict=outcome, trimmed=outcome, **own)
    if outcome["dropped"] and _STRENGTH.index(outcome["verdict"]) < _STRENGTH.index(
        whole.word or "no_improvement"
    ):
        weaker = (
            f"The trimmed result's verdict is {outcome['verdict']}, which is weaker than that of "
            f"the whole node, {whole.word}. To take the whole: "
            f"kapso apply {typed(view.path)} --node {node.node_id}"
        )
        if outcome["verdict"] == "no_improvement":
            raise kapso.KapsoError(f"No branch was made. {weaker}")
        tell(f"Warning: {weaker}")
    return result


def rows(result: Result) -> evidence.Rows:
    """What trimming kept and dropped, for the terminal."""
    if not (outcome := result.trimmed):
        return []
    dropped, words = outcome["dropped"], outcome["note"] or "Nothing: every change is needed."
    if dropped:
        bound = outcome["loss_bound"]
        cost = "nothing" if bound is None else f"at most {bound:.3g}"
        cost += " (at 95%)" * bool(bound is not None and outcome["gain_interval"])
        words = (
            f"{count(len(dropped), 'change')}, for which the score loses {cost}. Your checks "
            f"cannot see everything, so read them:\n{evidence.changes(dropped, _LISTED)}"
        )
    return [("Kept", evidence.ranking(outcome["kept"], _LISTED)), ("Dropped", words)]
