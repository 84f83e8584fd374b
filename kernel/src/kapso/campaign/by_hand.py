"""Ask and tell: the caller makes the edit, in a worktree that outlasts the process."""

import contextlib
import os
import tempfile
from pathlib import Path

import attrs

from kapso.campaign.campaign import OPEN_WORKTREE
from kapso.campaign.desk import Answer, Task, commit_edits
from kapso.campaign.loop import Loop
from kapso.campaign.results import OpenCandidate, Solution
from kapso.campaign.steps import Done, Steps, Suspended
from kapso.checkpoint.files import writing
from kapso.contracts.errors import ConfigurationError, RunCheckpointCompletedError
from kapso.contracts.steps import StepCancelled
from kapso.secrets import redact
from kapso.workspace.repository import git_errors
from kapso.workspace.worktrees import Tracker, Worktree, make_links, remove


def _worktree(loop: Loop, node_id: int, path: Path, commit: str) -> Worktree:
    workspace, name = loop.campaign.workspace, f"{OPEN_WORKTREE}{node_id}"
    tracker = Tracker(workspace, path, loop.session.scratch / name)
    return Worktree(workspace, tracker, path, name, commit)


def _check_out(loop: Loop, node_id: int, path: Path, commit: str) -> None:
    with git_errors(f"check out {path}"):
        _worktree(loop, node_id, path, commit).check_out()
        make_links(path, loop.campaign.desk.links)


def offer(loop: Loop) -> OpenCandidate:
    """Open a candidate, and run its workflow up to the edit."""
    if loop.kernel.ending or loop.session.spent_budget(loop.settings):
        loop.close()
        raise RunCheckpointCompletedError(
            "The campaign has just completed. Go on with `kapso fork`."
        )
    journals = loop.session.accounts.open
    unoffered = (
        n for n, o in loop.open.items() if o.by_hand and not journals[str(n)].note("offered")
    )
    node_id = next(unoffered, None)
    node_id = loop.open_candidate() if node_id is None else node_id

    def stop_at_edit(steps: Steps, key: str, task: Task) -> Answer:
        # Not the temporary folder, which a restart may empty while the edit is under way.
        home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "kapso")
        with writing(home):
            home.mkdir(parents=True, exist_ok=True)
            path = Path(tempfile.mkdtemp(prefix=f"node-{node_id}-", dir=home))
        _check_out(loop, node_id, path, task.commit)
        steps.journal.append(
            "offered", durable=True, worktree=str(path), prompt=redact(task.prompt)
        )
        raise Suspended

    with contextlib.suppress(Suspended):
        loop.run_by_hand(node_id, stop_at_edit)
    if node_id not in loop.open or not (note := journals[str(node_id)].note("offered")):
        raise ConfigurationError("The campaign's workflow asked for no edit.")
    parent = loop.open[node_id].proposal.parent
    return OpenCandidate(
        node_id=node_id, worktree=Path(note["worktree"]), parent=parent, prompt=note["prompt"]
    )


def submit(loop: Loop, node_id: int, summary: str) -> Solution:
    """Commit the caller's edit, and take the candidate through the rest of its workflow."""
    journals = loop.session.accounts.open
    offers = {n: note for n in loop.open if (note := journals[str(n)].note("offered"))}
    if node_id not in offers:
        state = "is finalized already" if node_id in loop.ledger.by_id else "waits for no edit"
        others = f"Open: {', '.join(map(str, sorted(offers)))}." if offers else "Run `kapso next`."
        raise ConfigurationError(f"Node {node_id} {state}. {others}")
    path = Path(offers[node_id]["worktree"])
    # A copy of the campaign shares the folder, and leaves it to the campaign that made it.
    link = path / ".git"
    entry = Path(link.read_text().removeprefix("gitdir:").strip()) if link.is_file() else None
    own = not entry or not entry.exists() or entry.is_relative_to(loop.campaign.workspace.git)

    def take_edit(steps: Steps, key: str, task: Task) -> Answer:
        if not path.is_dir():
            _check_out(loop, node_id, path, task.commit)
            raise ConfigurationError(
                f"The worktree {path} was gone, and has been checked out afresh. Put your edit "
                "there, and submit again."
            )

        def work(_: Path) -> Done:
            worktree = _worktree(loop, node_id, path, task.commit)
            answer = Answer(text=redact(summary))
            answer = commit_edits(
                worktree, loop.campaign.desk.left_out, f"Implement node {node_id}\n", answer
            )
            if answer.error:  # the edit is still there to be mended
                raise ConfigurationError(f"{answer.error} Remove it, and submit again.")
            return Done(attrs.asdict(answer), 0.0)

        return Answer(**steps.perform(key, "implement", work, offers[node_id]["prompt"]).result)

    with contextlib.suppress(StepCancelled):
        loop.run_by_hand(node_id, take_edit)
        _worktree(loop, node_id, path, "").unregister()
        if own:
            remove(path)
    return loop.close()
