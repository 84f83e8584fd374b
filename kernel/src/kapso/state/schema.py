"""The checkpoint's `kernel` object, and how a campaign's checkpoint is read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import attrs
from attrs.validators import ge

from kapso.checkpoint.formats import newer_format
from kapso.checkpoint.journal import MEASUREMENTS, Journal
from kapso.checkpoint.store import CheckpointStore, RunCheckpoint
from kapso.checkpoint.validation import check_lineage
from kapso.config.layers import SECTIONS
from kapso.config.plugin_set import PluginRecord
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import ConfigurationError, RunCheckpointIncompatibleError
from kapso.contracts.judge import Verdict
from kapso.contracts.nodes import Objective, SearchNode
from kapso.contracts.plugin import SavedState
from kapso.contracts.probe import ProbeResult
from kapso.contracts.settings import Settings
from kapso.state.long_texts import LongTexts
from kapso.state.upgrades import FORMAT, upgraded
from kapso.workspace.source import Origin

_NODE_FIELDS = attrs.fields_dict(SearchNode).keys()
_NODE_MARKS = {"parent_node_id", "branch_name", "commit", "outcome", "score", "evaluation_valid"}
"""A dict with these keys is a node. Stored checkpoints rely on it, so the set never grows."""
MEASURED = ("samples", "evaluator_state", "artifacts", "cases", "stage_scores", "probes", "private")
"""The fields of a record that come from its assessment."""


@attrs.frozen(kw_only=True)
class Record:
    """What the kernel knows of a node, or of the baseline, and no strategy or workflow sees."""

    node_id: int | None = None
    samples: tuple[float, ...] = ()
    seconds: float = 0.0
    interrupted: bool = False
    """Whether one of its steps was cut off and had to start again."""
    cumulative_cost: float = 0.0
    """The campaign's spend when the node was finalized."""
    probes: Mapping[str, ProbeResult] = attrs.field(factory=dict)
    private: tuple[str, ...] = ()
    """The probes that only the user sees. Their metrics are the external ones."""
    agent_state: SavedState | None = None
    evaluator_state: SavedState | None = None
    measurements: int = 0
    measuring_seconds: float = 0.0
    """The number and the time of the measurements that its score took, the leader's included."""
    artifacts: Mapping[str, str] = attrs.field(factory=dict)
    """Digests by path. The files of all but a few nodes are removed."""
    cases: str = ""
    stage_scores: tuple[float, ...] = ()
    stage_seconds: float = 0.0
    member: str = ""
    members: Mapping[str, tuple[float, ...]] = attrs.field(factory=dict)
    """For an agent of several members: the one that edited, and each one's calls and dollars."""
    base: str = ""
    """The commit that its changes are against, if that is not its parent's."""
    remeasured: int = 0
    agent_failed: bool = False
    """Whether its outcome is that of the implementer's call, and not of a measurement."""
    invalid: bool = False
    """Whether a reviewer found that its score does not reflect the goal."""

    def probe(self, name: str) -> ProbeResult:
        """An empty result if that probe has none."""
        return self.probes.get(name) or ProbeResult()

    def measured_as(self, other: "Record") -> Self:
        return attrs.evolve(self, **{name: getattr(other, name) for name in MEASURED})

    def with_measurements(self, journal: Journal) -> Self:
        """With those in this journal added."""
        done = [
            s.seconds for s in journal.steps if s.step in MEASUREMENTS and s.status == "finished"
        ]
        return attrs.evolve(
            self,
            measurements=self.measurements + len(done),
            measuring_seconds=round(self.measuring_seconds + sum(done), 3),
            stage_seconds=round(
                self.stage_seconds + sum(s.seconds for s in journal.steps if s.step == "stage"), 3
            ),
        )

    @property
    def external_metrics(self) -> dict[str, float]:
        """Under their own names; where those clash, the earlier probe's gets its prefix."""
        found: dict[str, float] = {}
        for name in sorted(self.private, reverse=True):
            own = self.probe(name).metrics.items()
            found = {f"{name}_{k}" if k in found else k: v for k, v in own} | found
        return found

    @property
    def external_error(self) -> str:
        errors = ((name, self.probe(name).error) for name in sorted(self.private))
        return "\n".join(f"{name}: {error}" for name, error in errors if error)

    def to_json(self) -> dict[str, Any]:
        return {k: v for k, v in unstructure(self).items() if v or k == "node_id"}


@attrs.define(kw_only=True)
class KernelState:
    format: int = FORMAT
    settings: dict[str, Any]
    """Resolved, and used on resume."""
    explicit: list[str]
    """The keys that the user set, which the fingerprint covers along with `attachments`."""
    stated: list[str]
    """Within `role_agents`, `tools` and `profiles`, the parameters that the user set."""
    attachments: dict[str, Any]
    plugins: dict[str, PluginRecord]
    origin: Origin
    baseline_commit: str = ""
    baseline_score: float | None = None
    baseline_metrics: Mapping[str, float] = attrs.field(factory=dict)
    baseline: Record = attrs.field(factory=Record)
    baseline_breach: str = ""
    """The judge's words on a constraint that the baseline breaks."""
    outputs: tuple[str, ...] | None = None
    """The files that the baseline lacks and its evaluation creates, once that has been seen."""
    baseline_states: Mapping[str, SavedState] = attrs.field(factory=dict)
    """What the evaluators of stages and probes returned for the baseline, by the job's name."""
    linked: Mapping[str, str] = attrs.field(factory=dict)
    """The digests of linked files that the baseline's score rests on."""
    configured_at: float | None = None
    """When a call last stated the settings, in seconds since the epoch."""
    next_node_id: int = attrs.field(default=0, validator=ge(0))
    inherited_below: int = 0
    """Nodes with lower ids came by fork or migration, and may lack the present suite."""
    state_shape: str = ""
    """A digest of the fields of the strategy's `State`."""
    strategy_seed: SavedState | None = None
    """Migrated strategy state that no node holds, kept for the strategy of a fork."""
    seconds: float = attrs.field(default=0.0, validator=ge(0))
    open_cost: float = attrs.field(default=0.0, validator=ge(0))
    """The part of `cumulative_cost` that belongs to no node, and is read anew from journals."""
    unpriced_calls: int = attrs.field(default=0, validator=ge(0))
    """Of the finalized nodes."""
    assumed_cost: float = attrs.field(default=0.0, validator=ge(0))
    """What the budget takes their steps to have cost that were cut off before they said."""
    ending: Literal["goal_achieved", "budget_exhausted"] | None = None
    """Why the campaign is over. It is `completed` once it also has its verdict."""
    stopped_reason: str | None = None
    stop_detail: str | None = None
    spent_budget: str | None = None
    """The key of the budget that ended the campaign."""
    stall: int = 0
    """The candidates since the last new best, or since `max_stall` last stopped a call."""
    suspects: list[int] = attrs.field(factory=list)
    """Nodes that an outage may have hit, and that are still to be measured again."""
    verdict: Verdict | None = None
    verdict_node_id: int | None = None
    other_verdicts: dict[str, Verdict] = attrs.field(factory=dict)
    """By node id: those on earlier winners, and those that the user asked for."""
    failed_audits: dict[str, str] = attrs.field(factory=dict)
    """By node id: why a node that led has lost its score."""
    baseline_words: tuple[str, ...] = ()
    """The evaluator's feedback and output."""
    rebased: bool = False
    """Whether inherited nodes may descend from an earlier baseline."""
    judge_memory: Any = None
    run_off_at: int = 0
    """How many measurements the search had taken at the last run-off."""
    time_limits: Mapping[str, float] = attrs.field(factory=dict)
    """By step, where they follow the baseline's duration."""
    doubts: list[str] = attrs.field(factory=list)
    migration: str | None = None
    """The migration that has yet to retire its old files."""
    notes: list[str] = attrs.field(factory=list)
    """Lasting remarks on the nodes, such as where their scores came from."""
    records: list[Record] = attrs.field(factory=list)

    def verdict_on(self, node: SearchNode | None) -> Verdict | None:
        node_id = node.node_id if node else None
        own = self.verdict if self.verdict_node_id == node_id else None
        return own or self.other_verdicts.get(str(node_id))

    def forget_verdict(self, node_id: int) -> None:
        self.other_verdicts.pop(str(node_id), None)
        self.verdict = None if self.verdict_node_id == node_id else self.verdict

    def note_verdict(
        self, node: SearchNode | None, verdict: Verdict, best: SearchNode | None
    ) -> None:
        if self.verdict and self.verdict.interval:
            self.other_verdicts[str(self.verdict_node_id)] = self.verdict
        node_id = node.node_id if node else None
        self.other_verdicts[str(node_id)] = verdict
        if node is best or node_id == self.verdict_node_id:
            self.verdict, self.verdict_node_id = verdict, node_id
        self.other_verdicts.pop(str(self.verdict_node_id), None)

    def objective(self, settings: Settings) -> Objective:
        return Objective(
            metric=settings.metric,
            direction=settings.direction,
            baseline_score=self.baseline_score,
            trade_off=tuple(settings.trade_off.items()),
        )


def nodes_in(state: Any) -> list[dict[str, Any]]:
    """The nodes in a strategy's JSON state, wherever it put them, and without what it added."""
    found: dict[Any, dict[str, Any]] = {}
    stack = [state]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            if type(value.get("node_id")) is int and value.keys() >= _NODE_MARKS:
                added = value.keys() - _NODE_FIELDS
                node = {k: v for k, v in value.items() if k not in added} if added else value
                found.setdefault(value["node_id"], node)
            else:
                stack.extend(reversed(value.values()))
        elif isinstance(value, list | tuple):
            stack.extend(reversed(value))
    return list(found.values())


def node_among(by_id: Mapping[int, SearchNode], node_id: int) -> SearchNode:
    if node_id not in by_id:
        known = f" Its ids go from {min(by_id)} to {max(by_id)}." if by_id else ""
        raise ConfigurationError(f"The campaign has no finalized node {node_id}.{known}")
    return by_id[node_id]


class Stored:
    """A checkpoint of ours, read and checked as far as that needs no plugin."""

    def __init__(self, folder: Path, checkpoint: RunCheckpoint | None = None) -> None:
        self.store = CheckpointStore(folder)
        self.checkpoint = checkpoint = checkpoint or self.store.load()
        if checkpoint.kernel is None:
            raise RunCheckpointIncompatibleError(
                f"{self.store.path} was written by another tool. To adopt it, run `kapso evolve` "
                "on it with --resume --allow-legacy-checkpoint."
            )
        if reason := newer_format(self.store.path, checkpoint.kernel.get("format"), FORMAT):
            raise RunCheckpointIncompatibleError(reason)
        self.long_texts = LongTexts(folder)
        try:
            kernel = upgraded(checkpoint.kernel, checkpoint.strategy_state)
            self.long_texts.fill_in(checkpoint.strategy_state.get("node_history"))
        except (AttributeError, KeyError, TypeError, ValueError, OSError) as error:
            raise self.store.corrupt(error) from None
        try:
            self.kernel = structure(kernel, KernelState, "kernel")
            self.settings = structure(self.kernel.settings | {"goal": checkpoint.goal}, Settings)
        except ConfigurationError as error:
            raise self.store.corrupt(error) from None
        if missing := SECTIONS.keys() - self.kernel.settings.keys():
            raise self.store.corrupt(f"its settings lack {min(missing)!r}")
        if "search_strategy" not in self.kernel.plugins:
            raise self.store.corrupt("its plugins lack 'search_strategy'")
        self.objective = self.kernel.objective(self.settings)
        self.settled_cost = max(0.0, round(checkpoint.cumulative_cost - self.kernel.open_cost, 10))
        """The dollars that no open journal accounts for."""

    def ordered(self, nodes: list[SearchNode]) -> list[SearchNode]:
        """The nodes in the order of finishing, if none is missing and the lineage holds."""
        try:
            check_lineage(nodes)
        except ValueError as error:
            raise self.store.corrupt(error) from None
        by_id: dict[int | None, SearchNode] = {node.node_id: node for node in nodes}
        recorded = [record.node_id for record in self.kernel.records]
        if odd := by_id.keys() ^ set(recorded):
            raise self.store.corrupt(f"node {odd.pop()} is in only one of its two lists")
        if not len(nodes) == len(recorded) == self.checkpoint.completed_iterations:
            raise self.store.corrupt(f"'completed_iterations' does not fit its {len(nodes)} nodes")
        return [by_id[node_id] for node_id in recorded]

    def nodes(self) -> list[SearchNode]:
        try:
            found = nodes_in(dict(self.checkpoint.strategy_state))
            return self.ordered(structure(found, list[SearchNode], "nodes"))
        except ConfigurationError as error:
            raise self.store.corrupt(error) from None
