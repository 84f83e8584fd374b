"""An open campaign: its collaborators, built once for a call."""

import os
from pathlib import Path
from typing import Any

from kapso.checkpoint.files import STATE_FOLDER
from kapso.contracts.evaluation import EVALUATION_FOLDER
from kapso.contracts.events import BaselineMeasured, CampaignStarted
from kapso.contracts.nodes import SearchNode
from kapso.contracts.strategy import Proposal
from kapso.contracts.workflow import Brief
from kapso.engine.agent_steps import Desk
from kapso.engine.call import Session
from kapso.engine.holdout import Observer
from kapso.engine.measure_steps import Lab
from kapso.evaluation.surroundings import watching
from kapso.state.history_file import HistoryFile
from kapso.state.nodes import Ledger
from kapso.state.steering import Steering
from kapso.subagents import SubagentRegistry
from kapso.workspace import root
from kapso.workspace.branches import BranchGuard
from kapso.workspace.links import links_of
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import WorktreePool

OPEN_WORKTREE = "kapso-open-"
"""Starts the name of a worktree that waits for `submit`."""


def open_folder() -> Path:
    """Holds those worktrees. A restart may empty the temporary folder in the middle of an edit."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "kapso").resolve()


class Campaign:
    lab: Lab
    observer: Observer
    """Both come with `equip`, once the baseline and the evaluator are known."""

    def __init__(
        self, session: Session, ledger: Ledger, workspace: Workspace, resumed: bool
    ) -> None:
        self.session, self.ledger, self.workspace, self.resumed = (
            session,
            ledger,
            workspace,
            resumed,
        )
        self.history = HistoryFile(session.folder, ledger)
        self.guard = BranchGuard(workspace, lambda text: session.say(text, warning=True))
        settings = ledger.team.settings
        # The runs of the roles are kept in the step journals; only profiles need a store.
        store = session.folder / STATE_FOLDER / "subagents.json" if settings.profiles else None
        registry = SubagentRegistry(
            ledger.team.profiles, limits=settings.subagent_limits, subagent_state_path=store
        )
        session.stack.enter_context(registry)
        pool = WorktreePool(workspace, session.scratch)
        links = links_of(settings, ledger.kernel.origin)
        self.desk = Desk(session, ledger, registry, pool, self.guard, links)

    def equip(self) -> None:
        self.lab = Lab(self.session, self.ledger, self.workspace, self.guard)
        self.observer = Observer(self.lab)
        self.desk.instruments = self.lab.instruments

    def begin(self, commit: str, notes: list[str], history: list[SearchNode] | None = None) -> None:
        """The first writes of a call. All validation comes before this."""
        session = self.session
        session.begin()
        root.recover(self.workspace, keep_worktrees=OPEN_WORKTREE)
        self.workspace.configure(self.desk.left_out, self.ledger.kernel.origin.ignored)
        cost, unpriced = session.accounts.totals()
        session.emit(
            CampaignStarted(
                path=session.folder,
                settings=self.ledger.team.settings,
                resumed=self.resumed,
                history=tuple(history or self.ledger.nodes),
                cumulative_cost=cost,
                unpriced_calls=unpriced,
                seconds=session.earlier_seconds,
            )
        )
        for note in notes:
            session.say(note)
        checkouts = [session.scratch, session.earlier_scratch, open_folder() / "node-"]
        watch = watching(
            self.ledger.team,
            self.ledger.kernel.origin,
            self.workspace.files(commit),
            tuple(filter(None, checkouts)),
            session.folder / STATE_FOLDER,
            lambda text: session.say(text, warning=True),
        )
        session.after_step = session.stack.enter_context(watch)

    def announce_baseline(self) -> None:
        self.session.emit(BaselineMeasured(objective=self.ledger.objective))
        for note in self.ledger.kernel.notes:
            self.session.say(note)

    def base_commit(self, parent: SearchNode | None) -> str:
        """Where a child of `parent` starts. An inherited parent is given the present suite."""
        kernel = self.ledger.kernel
        if parent is None:
            return kernel.baseline_commit
        if parent.node_id >= kernel.inherited_below:
            return parent.commit
        suite = self.workspace.folder_id(kernel.baseline_commit, EVALUATION_FOLDER)
        return self.workspace.with_folder(parent.commit, EVALUATION_FOLDER, suite)

    def brief(self, node_id: int | None, proposal: Proposal, **fields: Any) -> Brief:
        ledger, parent = self.ledger, proposal.parent.node_id
        guidance = Steering(self.session.folder).entries()
        return Brief(
            settings=ledger.team.settings,
            objective=ledger.objective,
            node_id=node_id,
            proposal=proposal,
            parent=None if parent is None else ledger.by_id[parent],
            best=ledger.best,
            history=tuple(ledger.nodes),
            inspirations=tuple(ledger.by_id[other] for other in proposal.inspirations),
            feedback=ledger.feedback,
            steering=tuple(entry.text for entry in guidance if not entry.withdrawn),
            **fields,
        )

    def save(self) -> None:
        accounts, kernel = self.session.accounts, self.ledger.kernel
        cost = accounts.totals()[0]
        kernel.open_cost = max(0.0, round(cost - accounts.settled, 10))
        kernel.unpriced_calls, kernel.seconds = accounts.settled_unpriced, self.session.seconds
        self.ledger.save(cost)
