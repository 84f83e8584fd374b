"""Tunes marked literals without a model."""

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from random import Random

import attrs
from attrs.validators import ge, le

import kapso
from kapso import AgentRequest, AgentResult, Attempt, Usage
from kapso_agent_tune import files, search
from kapso_agent_tune.markers import Tunable, Value, rewrite, spell
from kapso_agent_tune.search import Point

__all__ = ["TuneAgent"]

_MEMORY = 256
"""How many of the latest nodes a call looks at."""


@attrs.frozen
class _State:
    space: str
    """A digest of the markers. Points of different spaces cannot be compared."""
    point: Point
    step: float
    to_beat: float | None
    """The parent's score."""
    start: Point | None = None
    """The parent's point, where the parent has no state to tell it, as with the baseline."""


def _space(tunables: Sequence[Tunable]) -> str:
    domains = [(t.path, t.low, t.high, t.log, t.integer, t.choices) for t in tunables]
    return hashlib.sha256(ascii(domains).encode()).hexdigest()[:12]


def _utility(request: AgentRequest, score: float | None) -> float:
    return -math.inf if score is None else request.objective.utility(score)


def _parent_score(request: AgentRequest, recent: Sequence[Attempt]) -> float | None:
    if request.parent_node_id is None:
        return request.objective.baseline_score
    for attempt in reversed(recent):
        if attempt.node_id == request.parent_node_id:
            return attempt.score
        if attempt.parent_node_id == request.parent_node_id and isinstance(attempt.state, _State):
            return attempt.state.to_beat
    return None


def _reply(text: str = "", state: _State | None = None, error: str | None = None) -> AgentResult:
    return AgentResult(text=text, state=state, error=error, usage=Usage(cost=0))


class TuneAgent(kapso.Agent):
    """Steps from the parent's values of the literals that a `tune:` comment marks.

    Other optimizers may build on `tunables` and `write`.
    """

    default_priority = 10
    reads_prompts = False
    writes_code = False
    tunes = True
    State = _State
    marking = (
        "A tuner works beside you, and will search for the best value of each constant that you "
        "add. So give each new constant a line of its own, with your best guess and a comment "
        "that marks its range, as in `LIMIT = 40  # tune: 1..200` or `rate = 0.01; // tune: "
        "1e-4..1 log`. Keep the markers that are there."
    )
    """What an editor has to know in order to work with a tuner."""

    @attrs.frozen
    class Params:
        step: float = attrs.field(default=0.2, validator=[ge(0.001), le(search.WIDEST_STEP)])
        """The first step size, as a share of each range."""

    def availability(self, probe: kapso.AgentProbe) -> kapso.Availability:
        try:
            count = len(files.required(self.marked(probe.files, probe.editable), probe.editable))
        except kapso.ConfigurationError as error:
            return kapso.Availability(False, str(error))
        return kapso.Availability(True, f"free; {count} marked value{'s' * (count != 1)}")

    def marked(self, contents: Mapping[str, bytes], editable: Sequence[str] = ()) -> list[Tunable]:
        """The marked literals of these files, if any. A bad marker is a ConfigurationError."""
        return files.find_tunables(contents, contents.__getitem__, editable)

    def tunables(
        self, workdir: Path, editable: Sequence[str] = (), focus: Sequence[str] = ()
    ) -> list[Tunable]:
        """The marked literals, or those that `focus` names.

        Raises ConfigurationError if a marker is bad or there is none.
        """
        read = functools.partial(files.read_regular, workdir)
        paths = {name.rpartition(":")[0] for name in focus} or files.tracked_paths(workdir)
        found = files.find_tunables(paths, read, editable)
        return files.required([t for t in found if not focus or t.name in focus], editable)

    def write(self, workdir: Path, values: Mapping[Tunable, Value]) -> str:
        """Give new values to what `tunables` just found, and describe the changes.

        Raises ValueError, before it writes anything, for a value that its marker does not allow.
        """
        changed = {tunable: value for tunable, value in values.items() if value != tunable.value}
        uses = Counter(tunable.variable for tunable in values)
        lines = [
            f"{t.variable if t.variable and uses[t.variable] == 1 else t.name} "
            f"from {spell(t, t.value)} to {spell(t, value)}"
            for t, value in changed.items()
        ]
        for path in {tunable.path for tunable in changed}:
            own = {tunable: value for tunable, value in changed.items() if tunable.path == path}
            text = files.decode((workdir / path).read_bytes())
            (workdir / path).write_bytes(files.encode(rewrite(text, own)))
        return f"Changed {', '.join(lines) or 'nothing'}."

    def run(self, request: AgentRequest) -> AgentResult:
        try:
            tunables = self.tunables(request.workdir, request.editable, request.focus)
        except kapso.ConfigurationError as error:
            return _reply(error=str(error))
        space = _space(tunables)
        start = tuple(
            t.choices.index(t.value) if isinstance(t.value, str) else t.value for t in tunables
        )
        recent = request.history[-_MEMORY:]
        to_beat = _parent_score(request, recent)
        inherited = isinstance(request.parent_state, _State) and request.parent_state.space == space
        step = request.parent_state.step if inherited else self.params.step
        known: dict[Point, float] = {}
        for attempt in recent:
            state = attempt.state
            if not isinstance(state, _State) or state.space != space:
                continue
            reached, before = _utility(request, attempt.score), _utility(request, state.to_beat)
            known[state.point] = reached
            if state.start is not None:
                known.setdefault(state.start, before)
            # The latest step that led to the parent, or away from it, sets the next one's size.
            if request.parent_node_id in (attempt.node_id, attempt.parent_node_id):
                step = search.adapt(state.step, (reached > before) - (reached < before))
        if to_beat is not None:
            known[start] = _utility(request, to_beat)
        tried = {start, *known}
        point = search.next_point(tunables, start, step, known, tried, Random(request.seed))
        if point is None:
            return _reply("Every combination of the marked values has been tried.")
        values: dict[Tunable, Value] = {
            t: t.choices[int(x)] if t.choices else x for t, x in zip(tunables, point, strict=True)
        }
        state = _State(space, point, step, to_beat, None if inherited else start)
        return _reply(self.write(request.workdir, values), state)
