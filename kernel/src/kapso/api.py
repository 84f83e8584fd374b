"""The Python entry points."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from kapso.config.absent import AbsentStrategy
from kapso.config.layers import gather
from kapso.config.plugin_set import PluginSet
from kapso.config.probes import take_functions
from kapso.contracts.codec import structure
from kapso.contracts.errors import (
    CampaignInUseError,
    ConfigurationError,
    RunCheckpointIncompatibleError,
    RunCheckpointMissingError,
    RunStoppedError,
)
from kapso.contracts.events import Event
from kapso.contracts.settings import Settings
from kapso.contracts.steps import StepCancelled
from kapso.engine import manual
from kapso.engine.loop import Loop
from kapso.lifecycle import fork as forking, resume as resuming, start as starting
from kapso.measuring.variants import Variants
from kapso.measuring.verdicts import Auditor
from kapso.plugins import load_plugin
from kapso.run.call import Call, Purpose, StopToken
from kapso.run.opened import Run
from kapso.run.solution import OpenCandidate, Solution
from kapso.state.locate import find_campaign
from kapso.state.rejections import Rejections
from kapso.view import CampaignView

PathLike = str | os.PathLike[str]
_STOPPED = "Stopped. The same command goes on from here."


class Kapso:
    """Runs campaigns. Keywords follow the options of `kapso evolve`; None means not given.

    `overrides` are `KEY=VALUE` texts, as for `--set`. `on_event` gets each `Event`, and `stop`
    ends the call early. Each call blocks until it is over; several may run in several threads.
    """

    def __init__(
        self,
        config_path: PathLike | None = None,
        *,
        on_event: Callable[[Event], object] | None = None,
        stop: StopToken | None = None,
    ) -> None:
        self._config_path = None if config_path is None else structure(os.fspath(config_path), Path)
        self._on_event, self._stop = on_event, stop

    @contextlib.contextmanager
    def _call(
        self, options: dict[str, Any], purpose: Purpose = "search", afresh: bool = False
    ) -> Iterator[Call]:
        """Takes the keywords that are no settings out of `options`."""
        with contextlib.ExitStack() as stack:
            try:
                yield Call(
                    stack,
                    on_event=options.pop("on_event", None) or self._on_event,
                    stop=options.pop("stop", None) or self._stop or StopToken(),
                    functions=take_functions(options),
                    allow_legacy_checkpoint=bool(options.pop("allow_legacy_checkpoint", False)),
                    reads_file=afresh or self._config_path is not None,
                    purpose=purpose,
                )
            except StepCancelled:
                raise RunStoppedError(
                    "The set-up was stopped before its end. The same command goes on with it."
                ) from None

    def _wanted(self, options: dict[str, Any], afresh: bool) -> dict[str, Any]:
        """What the user set. Only a call that states its settings `afresh` looks for the file."""
        path = self._config_path
        if path is None and afresh and Path("kapso.yaml").exists():
            path = Path("kapso.yaml").absolute()
        overrides: Sequence[str] = options.pop("overrides", None) or ()
        wanted = gather(path, options, overrides)
        if path and afresh:
            wanted.setdefault("initial_repo", str(path.parent))
        return wanted

    @staticmethod
    def _run(run: Run) -> Solution:
        return Loop(run).iterate(run.settings.iterations)

    def settings(self, **options: Any) -> Settings:
        """The settings that `evolve` would start with, before it chooses a default agent."""
        return PluginSet(self._wanted(options, afresh=True)).settings

    def evolve(self, goal: str | None = None, *, resume: bool = False, **options: Any) -> Solution:
        """Start a campaign, or with `resume` go on with one whose settings are given again."""
        with self._call(options, afresh=True) as call:
            wanted = self._wanted(options | {"goal": goal}, afresh=True)
            if not resume:
                if call.allow_legacy_checkpoint:
                    raise ConfigurationError("--allow-legacy-checkpoint only goes with --resume.")
                return self._run(starting.start(call, wanted))
            if wanted.get("output") is None:
                raise RunCheckpointMissingError("--resume needs the campaign's folder as --output.")
            folder = structure(wanted["output"], Path, "output")
            return self._run(resuming.resume(call, folder, wanted, restated=True))

    def resume(
        self, path: PathLike | None = None, *, remaining: bool = False, **options: Any
    ) -> Solution:
        """Go on with a campaign under its stored goal and settings.

        With `remaining`, make only the candidates that the last call still owed.
        """
        with self._call(options) as call:
            wanted = self._wanted(options, afresh=False)
            if remaining and "iterations" in wanted:
                raise ConfigurationError("Give --remaining or --iterations, not both.")
            return self._run(resuming.resume(call, find_campaign(path), wanted, False, remaining))

    def fork(
        self, path: PathLike | None = None, *, onto: str | None = None, **options: Any
    ) -> Solution:
        """Start a campaign with the nodes of another, and with `options` over its settings.

        With `onto`, its baseline is that commit of the user's repository.
        """
        with self._call(options) as call:
            wanted = self._wanted(options, afresh=False)
            return self._run(forking.fork(call, find_campaign(path), wanted, onto))

    @contextlib.contextmanager
    def _loop(
        self, path: PathLike | None, options: dict[str, Any], purpose: Purpose
    ) -> Iterator[Loop]:
        with self._call(options, purpose) as call:
            wanted = self._wanted(options, afresh=False)
            yield Loop(resuming.resume(call, find_campaign(path), wanted, restated=False))

    def next(
        self,
        path: PathLike | None = None,
        *,
        parent: int | Literal["baseline"] | None = None,
        **options: Any,
    ) -> OpenCandidate:
        """Open a candidate for the caller to edit. It stays open until `submit`."""
        with self._loop(path, options, "edit") as loop:
            return manual.offer(loop, parent)

    def submit(
        self, path: PathLike | None, node_id: int, summary: str = "", **options: Any
    ) -> Solution:
        """Commit, measure and record the edit in an open candidate's worktree."""
        with self._loop(path, options, "edit") as loop:
            return manual.submit(loop, node_id, summary)

    def confirm(
        self,
        path: PathLike | None = None,
        node_id: int | None = None,
        *,
        against: int | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Measure more fresh pairs of the winner, or of that node, against the baseline or another.

        Returns `node_id` and the verdict's fields of `status`.
        """
        with self._loop(path, options, "amend") as loop:
            try:
                fields = Auditor(loop.maker.assessor).confirm(node_id, against)
            except StepCancelled:
                raise RunStoppedError(_STOPPED) from None
            loop.close()
            return fields

    def remeasure(self, path: PathLike | None, node_ids: Sequence[int], **options: Any) -> Solution:
        """Measure the code of these nodes again, with no agent call."""
        with self._loop(path, options, "amend") as loop:
            if isinstance(strategy := loop.run.plugins.strategy, AbsentStrategy):
                raise strategy.refusal  # whose state has the nodes
            for node in map(loop.state.node, node_ids):
                if node.commit == loop.state.diff_base(node):
                    raise ConfigurationError(
                        f"Node {node.node_id} changed nothing, so it has no code."
                    )
            loop.remeasure(list(dict.fromkeys(node_ids)))
            return loop.close()

    def reject(
        self,
        path: PathLike | None,
        node_id: int,
        reason: str = "",
        undo: bool = False,
        **options: Any,
    ) -> Solution | None:
        """Take a node and all that is built on it out of the ranking, or with `undo` put them back.

        Returns the result with its new verdict, or None if a running call will see to that.
        """
        view = CampaignView(path)
        rejections, node_id = Rejections(view.path), view.node(node_id).node_id
        rejections.undo(node_id) if undo else rejections.add(node_id, reason)
        try:
            with self._loop(view.path, options, "amend") as loop:
                return loop.close()
        except CampaignInUseError:
            return None
        except RunCheckpointIncompatibleError as error:
            raise RunCheckpointIncompatibleError(
                f"The ranking is changed, but the verdict cannot be made anew. {error}"
            ) from None

    @contextlib.contextmanager
    def variants(
        self, path: PathLike | None, node_id: int | None, **options: Any
    ) -> Iterator[Variants]:
        """Hold the campaign, to measure commits that are made from a node or the baseline."""
        with self._loop(path, options, "amend") as loop:
            try:
                yield Variants(
                    loop.maker.assessor, None if node_id is None else loop.state.node(node_id)
                )
            except StepCancelled:
                raise RunStoppedError(_STOPPED) from None
            finally:
                loop.call.scope.cancel()


def evolve(
    goal: str | None = None, *, config_path: PathLike | None = None, **options: Any
) -> Solution:
    """`Kapso(config_path).evolve(goal, ...)`."""
    return Kapso(config_path).evolve(goal, **options)


def optimize(
    text: str | Mapping[str, str],
    score: Callable[[Any], Any],
    goal: str | None = None,
    propose: Callable[[Any, str], Any] | None = None,
    **options: Any,
) -> Any:
    """Improve a text, or several by name, in a campaign. Gives `text`, `score` and `verdict`.

    `score(text)` returns a number, or a mapping as in a result file. `propose(text, prompt)`
    returns a new text, in place of an agent. The other keywords are those of `evolve`.
    """
    return load_plugin("function", "optimize")(text, score, propose, goal=goal, **options)


def apply(path: PathLike | None = None, **options: Any) -> Any:
    """Put a campaign's winner on a new branch of its repository, as `kapso apply` does.

    The keywords are that command's options, and the result has the fields of its `--json`.
    """
    return load_plugin("function", "apply")(path, **options)
