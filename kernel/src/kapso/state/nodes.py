"""The campaign's finalized state in memory, and its way into the checkpoint."""

import contextlib
import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import attrs

from kapso.checkpoint.encoding import Document, Encoded, ListEncoder, encode
from kapso.checkpoint.store import CheckpointStore, RunCheckpoint
from kapso.checkpoint.validation import fingerprint
from kapso.config.absent import AbsentStrategy
from kapso.config.fingerprint import config_fingerprint
from kapso.config.plugin_set import PluginSet
from kapso.contracts.codec import plain_json, unstructure
from kapso.contracts.errors import PluginError
from kapso.contracts.judge import Standing
from kapso.contracts.nodes import Objective, SearchNode
from kapso.contracts.plugin import blaming
from kapso.contracts.settings import Settings, reaches_target
from kapso.contracts.strategy import SearchStrategy
from kapso.state.long_texts import LongTexts
from kapso.state.rejections import marked
from kapso.state.schema import KernelState, Record, node_among, nodes_in

BEST_KEPT, FRONT_KEPT = 3, 20


class _MutableError(Exception):
    """A record could change unseen, so its encoding cannot be kept."""


def _checked(value: Any) -> Any:
    return plain_json(unstructure(value))


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    kind: Any = type(value)
    if kind.__setattr__ is Record.__setattr__:  # that of every frozen attrs class
        return all(_is_constant(getattr(value, field.name)) for field in attrs.fields(kind))
    return value is None or isinstance(value, (str, int, float))


def _constant(value: Any) -> Any:
    if not _is_constant(value):
        raise _MutableError
    return _checked(value)


def state_shape(strategy: SearchStrategy) -> str:
    def shape(kind: Any, seen: tuple[Any, ...]) -> Any:
        if attrs.has(kind) and kind not in seen:
            return {f.name: shape(f.type, (*seen, kind)) for f in attrs.fields(kind)}
        return [getattr(kind, "__name__", ""), *(shape(inner, seen) for inner in get_args(kind))]

    return fingerprint({"state": shape(strategy.State, ())})[:16]


class CampaignState:
    """Only the campaign's own thread changes it."""

    def __init__(
        self, folder: Path, plugins: PluginSet, kernel: KernelState, texts: LongTexts | None = None
    ) -> None:
        self.store, self.plugins, self.kernel = CheckpointStore(folder), plugins, kernel
        self._texts = texts or LongTexts(folder)
        self.status: Literal["running", "completed"] = "running"
        self.feedback: str | None = None
        self.nodes: list[SearchNode] = []
        """In the order of finishing."""
        self.by_id: dict[int, SearchNode] = {}
        self.records: dict[int | None, Record] = {}
        self.best: SearchNode | None = None
        self.revision = 0
        """Rises when a node that was finalized earlier has changed."""
        self._saved: list[tuple[Any, Any]] = []
        self._encode_nodes = ListEncoder(lambda node: self._texts.shortened(node.to_dict()))
        self._encode_records = ListEncoder(Record.to_json)
        self._list_encoders: dict[str, ListEncoder] = {}
        if not isinstance(plugins.strategy, AbsentStrategy):
            self._shape = state_shape(plugins.strategy)

    @property
    def settings(self) -> Settings:
        return self.plugins.settings

    @property
    def objective(self) -> Objective:
        return self.kernel.objective(self.settings)

    def take(self, nodes: list[SearchNode]) -> None:
        """Start from these nodes, which `kernel.records` and the strategy know already."""
        self.nodes, self.by_id = nodes, {node.node_id: node for node in nodes}
        self.records = {record.node_id: record for record in self.kernel.records}
        self.best, self._saved = self.objective.best(nodes), []
        self.revision += 1

    def add(self, node: SearchNode, record: Record) -> None:
        with blaming(self.plugins.label("search_strategy")):
            self.plugins.strategy.observe(node)
        self.kernel.records.append(record)
        self.records[node.node_id], self.by_id[node.node_id] = record, node
        self.nodes.append(node)
        self.kernel.next_node_id = max(self.kernel.next_node_id, node.node_id + 1)
        self.best = self.objective.best([self.best, node])

    def diff_base(self, node: SearchNode) -> str:
        parent = self.by_id.get(node.parent_node_id)  # type: ignore[arg-type]
        return self.record(node.node_id).base or (
            parent.commit if parent else self.kernel.baseline_commit
        )

    def apply_rejections(self, rejected: Collection[int]) -> bool:
        """Take these nodes out of the ranking and put all others back. False if that was so."""
        pairs = zip(marked(self.nodes, rejected), self.nodes, strict=True)
        if changed := {new.node_id: new for new, old in pairs if new is not old}:
            self.replace(changed)
        return bool(changed)

    def wanted_outputs(self) -> Iterator[str]:
        """Every node's cases, and the artifacts of the baseline, the best few and the front."""
        records = [self.kernel.baseline, *self.kernel.records]
        yield from (record.cases for record in records)
        yield from (probe.cases_id for record in records for probe in record.probes.values())
        yield from self.kernel.baseline.artifacts.values()
        if self.settings.artifact:
            yield from self._leading_artifacts(self.nodes)
            if any(node.rejected_by_user for node in self.nodes):  # which the user may undo
                yield from self._leading_artifacts(marked(self.nodes, ()))

    def _leading_artifacts(self, nodes: Iterable[SearchNode]) -> Iterator[str]:
        """A duplicate has the files of its twin, and takes no place beside it."""
        ranked = self.objective.ranked(nodes)
        twins = {"baseline", *(node.node_id for node in ranked)}
        own = [node for node in ranked if node.duplicate_of not in twins]
        front = self.objective.front(own) if self.settings.trade_off else []
        for node in (*own[:BEST_KEPT], *front[:FRONT_KEPT]):
            yield from self.record(node.node_id).artifacts.values()

    def node(self, node_id: int) -> SearchNode:
        return node_among(self.by_id, node_id)

    def replace(self, changed: Mapping[int, SearchNode], *records: Record) -> None:
        """Put in new versions of finalized nodes, and show all nodes to a fresh strategy."""
        for record in records:
            self.replace_record(record)
        nodes = [changed.get(node.node_id, node) for node in self.nodes]
        if isinstance(self.plugins.strategy, AbsentStrategy):
            self.take(nodes)
        else:
            self.plugins.reset_strategy()
            self.replay(nodes)

    def replace_record(self, new: Record) -> None:
        if new.node_id is None:
            self.kernel.baseline = new
        else:
            self.kernel.records = [
                new if r.node_id == new.node_id else r for r in self.kernel.records
            ]
            self.records[new.node_id] = new

    def record(self, node_id: int | None) -> Record:
        return self.kernel.baseline if node_id is None else self.records[node_id]

    def standing(self, node: SearchNode | None) -> Standing | None:
        """Of a node, or with None of the baseline. None if it has no score."""
        node_id, score = (node.node_id, node.score) if node else (None, self.kernel.baseline_score)
        if score is None:
            return None
        record = self.record(node_id)
        return Standing(
            node_id=node_id,
            score=score,
            samples=record.samples,
            merit=node.merit if node and node.merit is not None else score,
            commit=node.commit if node else self.kernel.baseline_commit,
            metrics=node.metrics if node else self.kernel.baseline_metrics,
            stage_scores=record.stage_scores,
            seconds=record.measuring_seconds / (record.measurements or 1),
        )

    @property
    def leader(self) -> SearchNode | None:
        """The best node if it beats the baseline."""
        return self.best if self.objective.leads(self.best) else None

    @property
    def baseline_reaches_target(self) -> bool:
        feasible = not self.kernel.baseline_breach
        return feasible and reaches_target(self.settings, self.kernel.baseline_score)

    @property
    def winner(self) -> SearchNode | None:
        """The leader, or the best node at all if the baseline breaks a constraint."""
        return self.best if self.kernel.baseline_breach else self.leader

    def replay(self, nodes: list[SearchNode]) -> None:
        """Show inherited nodes to a fresh strategy. `kernel.records` has their records."""
        strategy, seed = self.plugins.strategy, self.kernel.strategy_seed
        strategy.objective = self.objective
        with blaming(self.plugins.label("search_strategy")):
            if seed:
                state = {"node_history": [], "iteration_count": 0, **seed.value}
                if seed.version < strategy.state_version:
                    state = strategy.upgrade_state(state, seed.version)
                strategy.load_state(strategy.dump_state() | state)
            for node in nodes:
                strategy.observe(node)
        self.take(nodes)

    def _note_changes(self, label: str) -> None:
        """A node is encoded once, but its `data` is the strategy's to change."""
        present = [(node.data, node.metrics) for node in self.nodes]
        if present[: len(self._saved)] != self._saved:
            self.revision += 1
            for position, (data, metrics) in enumerate(self._saved):
                if present[position][1] != metrics:
                    node_id = self.nodes[position].node_id
                    raise PluginError(f"The {label} changed the metrics of node {node_id}.")
                if present[position][0] != data:
                    self._encode_nodes.forget(position)
                    self._saved[position] = copy.deepcopy(present[position][0]), metrics
        self._saved += [(copy.deepcopy(d), dict(m)) for d, m in present[len(self._saved) :]]

    def _strategy_state(self) -> Document:
        strategy, label = self.plugins.strategy, self.plugins.label("search_strategy")
        if isinstance(strategy, AbsentStrategy):
            return Document(strategy.state)
        self.kernel.state_shape = self._shape
        self._note_changes(label)
        if type(strategy).dump_state is not SearchStrategy.dump_state:
            state = plain_json(strategy.dump_state())
            kept = {node["node_id"]: node for node in nodes_in(state)}
            if kept.keys() != self.by_id.keys() or not isinstance(state, dict):
                raise PluginError(f"The {label} left nodes out of the dict that dump_state gave.")
            for node in self.nodes:
                if kept[node.node_id] != plain_json(node.to_dict()):
                    raise PluginError(f"The {label} changed node {node.node_id} in dump_state.")
            return Document(state)
        history = strategy.node_history
        if history != self.nodes and {n.node_id: n for n in history} != self.by_id:
            raise PluginError(f"The {label} lost or changed nodes of its node_history.")
        document = Document(
            node_history=self._encode_nodes(self.nodes), iteration_count=strategy.iteration_count
        )
        for name, value in attrs.asdict(strategy.state, recurse=False).items():
            document[name] = self._encode_field(name, value)
        return document

    def _encode_field(self, name: str, value: Any) -> Encoded:
        if isinstance(value, list) and value:
            with contextlib.suppress(_MutableError):
                return self._list_encoders.setdefault(name, ListEncoder(_constant))(value)
        return Encoded([encode(_checked(value))])

    def save(self, cumulative_cost: float) -> None:
        kernel = self.kernel
        with blaming(self.plugins.label("search_strategy") + ", whose state has to be JSON,"):
            state = self._strategy_state()
        own = Document(unstructure(attrs.evolve(kernel, records=[], settings={})))
        own.update(settings=kernel.settings, records=self._encode_records(kernel.records))
        checkpoint = RunCheckpoint(
            strategy_type=self.settings.search_strategy.type,
            goal=self.settings.goal,
            config_fingerprint=config_fingerprint(
                kernel.settings, kernel.explicit, kernel.attachments
            ),
            status=self.status,
            completed_iterations=len(self.nodes),
            cumulative_cost=cumulative_cost,
            current_feedback=self.feedback,
            strategy_state=state,
            kernel=own,
        )
        self._texts.write()
        self.store.save(checkpoint)
