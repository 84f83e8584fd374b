"""Ask and tell: the caller makes the edit, in a worktree that outlasts the process."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import attrs

from kapso.checkpoint.files import writing
from kapso.checkpoint.journal import Owner
from kapso.contracts.codec import structure, unstructure
from kapso.contracts.errors import ConfigurationError, RunCheckpointCompletedError
from kapso.contracts.nodes import Parent
from kapso.contracts.steps import StepCancelled
from kapso.contracts.strategy import Proposal
from kapso.engine.agent_steps import Answer, Task, commit_edits
from kapso.engine.loop import Loop
from kapso.folders import remove, state_folder
from kapso.run.opened import OPEN_WORKTREE
from kapso.run.replay import Done, Steps, Suspended
from kapso.run.solution import OpenCandidate, Solution
from kapso.secrets import redact
from kapso.workspace.edits import Built
from kapso.workspace.private_git import PrivateGit
from kapso.workspace.worktrees import Worktree


def _worktree(loop: Loop, node_id: int, path: Path, commit: str) -> Worktree:
    workspace = loop.run.workspace
    git = PrivateGit(workspace, workspace.git / f"{OPEN_WORKTREE}{node_id}")
    return Worktree(workspace, path, git, commit)


def _check_out(loop: Loop, steps: Steps, path: Path, commit: str, prompt: str) -> None:
    jobs, node_id = loop.run.jobs, steps.node_id or 0
    (worktree := _worktree(loop, node_id, path, commit)).check_out(jobs.links)
    with loop.call.scope.entered():
        jobs.set_up(worktree, node_id, loop.call.scratch / "setup.log")
    built = unstructure(worktree.built)
    steps.journal.append("offered", durable=True, worktree=str(path), prompt=prompt, built=built)


def offer(loop: Loop, parent: int | Literal["baseline"] | None) -> OpenCandidate:
    """Open a candidate, and run its workflow up to the edit."""
    if loop.kernel.ending or loop.budget.spent():
        loop.close()
        raise RunCheckpointCompletedError(
            "The campaign has just completed. Go on with `kapso fork`."
        )
    journals = loop.budget.journals
    unoffered = (
        n
        for n, o in loop.open.items()
        if o.by_hand and not journals[Owner("node", n)].note("offered")
    )
    if parent is None:
        node_id = next(unoffered, None)
        node_id = loop.open_candidate() if node_id is None else node_id
    else:
        node = None if parent == "baseline" else loop.state.node(parent)
        if node and node.rejected_by_user:
            raise ConfigurationError(
                f"Node {parent} is rejected. `kapso reject --undo` puts it back."
            )
        node_id = loop.open_candidate(
            chosen=Proposal(Parent.of(node) if node else Parent.baseline())
        )
    assert node_id is not None

    def stop_at_edit(steps: Steps, key: str, task: Task) -> Answer:
        with writing(home := state_folder()):
            home.mkdir(parents=True, exist_ok=True)
            path = Path(tempfile.mkdtemp(prefix=f"node-{node_id}-", dir=home))
        try:
            _check_out(loop, steps, path, task.commit, redact(task.prompt))
        except BaseException:
            remove(path)
            raise
        raise Suspended

    with contextlib.suppress(Suspended):
        loop.run_by_hand(node_id, stop_at_edit)
    if loop.call.stopping and not journals[Owner("node", node_id)].note("offered"):
        raise StepCancelled
    if node_id not in loop.open or not (note := journals[Owner("node", node_id)].note("offered")):
        raise ConfigurationError("The campaign's workflow asked for no edit.")
    return OpenCandidate(
        node_id=node_id,
        worktree=(path := Path(note["worktree"])),
        parent=loop.open[node_id].proposal.parent,
        prompt=note["prompt"],
        env=loop.run.jobs.variables(path),
    )


def submit(loop: Loop, node_id: int, summary: str) -> Solution:
    """Commit the caller's edit, and take the candidate through the rest of its workflow."""
    journals = loop.budget.journals
    offers = {n: note for n in loop.open if (note := journals[Owner("node", n)].note("offered"))}
    if node_id not in offers:
        state = "is finalized already" if node_id in loop.state.by_id else "waits for no edit"
        others = f"Open: {', '.join(map(str, sorted(offers)))}." if offers else "Run `kapso next`."
        raise ConfigurationError(f"Node {node_id} {state}. {others}")
    path = Path(offers[node_id]["worktree"])
    # A copy of the campaign shares the folder, and leaves it to the campaign that made it.
    link = path / ".git"
    entry = Path(link.read_text().removeprefix("gitdir:").strip()) if link.is_file() else None
    own = not entry or not entry.exists() or entry.is_relative_to(loop.run.workspace.git)

    jobs, note, read = loop.run.jobs, offers[node_id], list[Callable[[], Answer]]()

    def take_edit(steps: Steps, key: str, task: Task) -> Answer:
        earlier = steps.journal.finished.get(key)
        if not path.is_dir():
            if earlier and loop.run.workspace.has(earlier.result["commit"]):
                return Answer(**earlier.result)
            _check_out(loop, steps, path, task.commit, note["prompt"])
            raise ConfigurationError(
                f"The worktree {path} was gone, and has been checked out afresh. Put your edit "
                "there, and submit again."
            )
        worktree = _worktree(loop, node_id, path, task.commit)
        worktree.built = structure(note.get("built", {}), Built)
        said = Answer(text=redact(summary) or (earlier.result["text"] if earlier else ""))
        message = f"Implement node {node_id}\n"
        read.append(functools.partial(commit_edits, worktree, jobs.left_out, message, said))
        if (answer := read[0]()).error:  # the edit is still there to be mended
            raise ConfigurationError(f"{answer.error} Remove it, and submit again.")
        if earlier and earlier.result["commit"] != answer.commit:
            steps.journal.append("reset", durable=True)
        elif earlier and earlier.result["text"] == answer.text:
            return answer
        steps.perform(key, "implement", lambda _: Done(attrs.asdict(answer), 0.0), note["prompt"])
        return answer

    with contextlib.suppress(StepCancelled):
        loop.run_by_hand(node_id, take_edit)
        now = read[0]() if read else None
        if now and (now.error or now.commit != loop.state.by_id[node_id].commit):
            text = f"{path} changed while it was measured, so it stays. Node {node_id} lacks that."
            loop.call.warn(text)
        else:
            if own:
                remove(path)
            for folder in ("", "worktrees"):  # release 0.1 made a linked worktree
                remove(loop.run.workspace.git / folder / f"{OPEN_WORKTREE}{node_id}")
            loop.run.undo_side_effects()
    return loop.close()
