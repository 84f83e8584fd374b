"""Has a model's idea tuned before it is given up.

An edit that adds a marked value and nearly leads is a near miss. No strategy need choose it as a
parent: the next candidates take its change into their own files, and a tuner varies the new values.
"""

import contextlib
import functools
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Attempt
from kapso_agent_pool.members import Member

_RECENT = 24
"""The nodes after which a near miss is forgotten."""
_NEAR = 0.1
"""An edit is near if it is as good as the baseline, or misses the best by this share of it."""
_PATIENCE, _STEPS = 4, 10
"""Tuning ends after so many steps in a row without a gain, or so many in all."""

_Files = Mapping[str, bytes]
_Changes = Mapping[str, tuple[bytes, int] | None]


@functools.cache
def markers() -> Any:
    """The `tune` agent, which knows how markers are written."""
    return kapso.build_plugin("agent", kapso.PluginSpec("tune"))


def can_tune(request: AgentRequest) -> bool:
    try:
        return bool(markers().tunables(request.workdir, request.editable))
    except kapso.ConfigurationError:  # there are none, or an editor has written a bad one
        return False


def _idea_of(attempt: Attempt) -> int | None:
    return getattr(attempt.state, "idea", None)


@attrs.frozen
class Step:
    """The next tuning step for a near miss."""

    idea: Attempt
    start: Attempt
    """The best of the near miss and its steps so far."""
    files: _Changes
    """What its change makes of the parent's files: a content and a mode, or None to delete."""
    focus: tuple[str, ...]

    def take(self, tuner: Member, request: AgentRequest) -> AgentResult:
        for path, file in sorted(self.files.items(), key=lambda item: item[1] is not None):
            (place := request.workdir / path).unlink(missing_ok=True)
            if file:
                place.parent.mkdir(parents=True, exist_ok=True)
                place.write_bytes(file[0])
                place.chmod(file[1] & 0o777)
        # To the tuner, each step is a child of the one that it started from.
        history = [
            each if _idea_of(each) is None else attrs.evolve(each, parent_node_id=each.state.start)
            for each in request.history
        ]
        start = {"parent_node_id": self.start.node_id, "parent_state": self.start.state}
        result = tuner.run(attrs.evolve(request, history=history, focus=self.focus, **start), False)
        state = result.state or tuner.state_of(None)
        return attrs.evolve(
            result,
            text=f"Took the change of node {self.idea.node_id}, and tuned it. {result.text}",
            state=attrs.evolve(state, idea=self.idea.node_id, start=self.start.node_id),
        )


def _near_misses(request: AgentRequest, editors: Collection[str]) -> Iterator[Attempt]:
    """The editors' recent nodes that nearly led, and grew from the line of this candidate."""
    objective, line = request.objective, {None, request.parent_node_id}
    for attempt in reversed(request.history):
        if attempt.node_id in line:
            line.add(attempt.parent_node_id)
    baseline = best = objective.baseline_score
    for age, attempt in zip(range(len(request.history), 0, -1), request.history, strict=True):
        if (score := attempt.score) is None:
            continue
        if best is None or objective.beats(score, best):
            best = score
        elif age <= _RECENT and attempt.member in editors:
            holds_baseline = baseline is not None and not objective.beats(baseline, score)
            is_near = holds_baseline or abs(best - score) <= _NEAR * abs(best)
            if is_near and attempt.parent_node_id in line:
                yield attempt


def _start_for(request: AgentRequest, idea: Attempt) -> Attempt | None:
    """None if the idea has had its steps. They go on once it leads, since most is gained then."""
    objective, start, misses = request.objective, idea, 0
    steps = [each for each in request.history if _idea_of(each) == idea.node_id]
    for step in steps:
        start, misses = (
            (step, 0) if objective.beats(step.score, start.score) else (start, misses + 1)
        )
    return None if misses >= _PATIENCE or len(steps) >= _STEPS else start


def _changes(repo: Any, diff: Any) -> tuple[_Files, _Changes] | None:
    """The changed files before and after. None if one is a link, which is never written."""
    before, after = dict[str, bytes](), dict[str, tuple[bytes, int] | None]()
    for old, new in ((delta.old_file, delta.new_file) for delta in diff.deltas):
        if any(side.mode and not stat.S_ISREG(side.mode) for side in (old, new)):
            return None
        if old.mode:
            before[old.path] = repo[old.id].data
        after[new.path] = (repo[new.id].data, new.mode) if new.mode else None
    return before, after


def _kind(tunable: Any) -> object:
    return tunable.path, tunable.variable, tunable.low, tunable.high, tunable.choices


def _contents(changes: _Changes) -> _Files:
    return {path: file[0] for path, file in changes.items() if file}


def _step(request: AgentRequest, idea: Attempt, start: Attempt) -> Step | None:
    """None unless the idea has new markers. Where it meets the parent's lines, its own stay."""
    from pygit2.enums import MergeFavor

    from kapso.repositories import open_repository

    repo: Any = open_repository(request.workdir)
    parents = (each.commit for each in request.history if each.node_id == idea.parent_node_id)
    if not (own := _changes(repo, repo.diff(next(parents, "main"), idea.commit))):
        return None
    old, new = (markers().marked(files, request.editable) for files in (own[0], _contents(own[1])))
    if not (added := Counter(map(_kind, new)) - Counter(map(_kind, old))):
        return None
    if (index := repo.merge_commits(repo.head.target, start.commit, MergeFavor.THEIRS)).conflicts:
        return None
    merged = _changes(repo, index.diff_to_tree(repo.revparse_single("HEAD^{tree}")))
    if not merged or any((request.workdir / path).is_dir() for path in merged[1]):
        return None
    files = {t.path: repo[index[t.path].id].data for t in new if t.path in index}
    focus = tuple(t.name for t in markers().marked(files, request.editable) if _kind(t) in added)
    return Step(idea, start, merged[1], focus) if focus else None


def next_step(request: AgentRequest, editors: Collection[str]) -> Step | None:
    """It follows from the finalized nodes and the parent's files, so a resume changes nothing."""
    for idea in _near_misses(request, editors):
        with contextlib.suppress(kapso.ConfigurationError):  # a bad marker
            start = idea.commit and _start_for(request, idea)
            if start and (step := _step(request, idea, start)):
                return step
    return None
