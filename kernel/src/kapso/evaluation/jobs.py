"""Turns a commit into a job for the campaign's evaluator, and hands it to the executor."""

import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from kapso.config.fingerprint import flatten, storable
from kapso.config.plugin_set import PluginSet
from kapso.config.probes import probes_of
from kapso.contracts.constraints import Constraint
from kapso.contracts.errors import PluginError
from kapso.contracts.evaluation import EvaluationJob, EvaluationResult, Evaluator
from kapso.contracts.judge import Survey
from kapso.contracts.plugin import blaming
from kapso.contracts.steps import derive_seed
from kapso.contracts.text import clip
from kapso.evaluation.fencing import fence_mode
from kapso.evaluation.site import EvaluationSite, PreparedSite
from kapso.plugins import build_plugin
from kapso.secrets import redact
from kapso.state.schema import KernelState
from kapso.workspace.links import links_of
from kapso.workspace.repository import Workspace
from kapso.workspace.worktrees import Worktree


class Jobs:
    """The judge, the evaluator and the executor, made ready for one baseline."""

    def __init__(
        self,
        plugins: PluginSet,
        kernel: KernelState,
        workspace: Workspace,
        scratch: Path,
        functions: Mapping[str, object] = {},
    ) -> None:
        self.plugins, self.kernel, settings = plugins, kernel, plugins.settings
        self.commands: tuple[str, ...] = ()
        self._objects: dict[str, Evaluator] = {}
        protected: tuple[str, ...] = ()
        if evaluator := plugins.evaluator:  # which an agent may have yet to write
            with blaming(plugins.label("evaluator")):
                self.commands, protected = tuple(evaluator.commands()), tuple(evaluator.protected())
            if not (record := plugins.records["evaluator"]).distribution:
                self._objects[record.name] = evaluator
        staged = [build_plugin("evaluator", stage.spec) for stage in settings.stages]
        self.probes = probes_of(settings, functions)
        probed = {name: tuple(probe.commands()) for name, probe in self.probes.items()}
        private = (name for name, probe in self.probes.items() if probe.seen_by == "user")
        self.survey = survey = Survey(
            settings=settings,
            files=workspace.files(kernel.baseline_commit),
            commands=(
                *self.commands,
                *(command for each in staged for command in each.commands()),
                *settings.check,
                *(probe_commands := sum(probed.values(), ())),
            ),
            probe_commands=probe_commands,
            private_commands=tuple(command for name in private for command in probed[name]),
            protected=(*protected, *(f"/{path}/" for path in kernel.origin.submodules)),
            noisy=bool(evaluator and evaluator.noisy),
            direction_stated="direction" in kernel.explicit,
            defaults=tuple(sorted(flatten(storable(settings)).keys() - {*kernel.explicit})),
            source=Path(kernel.origin.folder) if kernel.origin.folder else None,
        )
        self._objects |= {f.identity: f for f in functions.values() if isinstance(f, Evaluator)}
        self.substitute = next((n for n, p in self.probes.items() if p.replaces_evaluation), "")
        """The probe of which agents hear in place of the evaluation, if any."""
        self.withheld = tuple(path for p in self.probes.values() for path in p.withheld(survey))
        with blaming(plugins.label("judge")):
            self.rules = plugins.judge.prepare(survey)
        self.site = EvaluationSite(workspace.path, scratch, self._objects)
        self.links = links_of(settings, kernel.origin)
        self._committed = survey.files

    @property
    def left_out(self) -> list[str]:
        """The paths of a checkout that are never committed. An agent may run the evaluation."""
        kept = (str(Path(path)) for path in self.plugins.settings.keep)
        written = (name for name in self.kernel.baseline.artifacts if name not in self._committed)
        return [".kapso", *self.links, *kept, *written, *(self.kernel.outputs or ())]

    @property
    def other_metrics(self) -> tuple[str, ...]:
        settings = self.plugins.settings
        return *(Constraint.parse(rule).metric for rule in settings.constraint), *settings.trade_off

    def for_agents(self, metrics: Mapping[str, float]) -> Mapping[str, float]:
        """Beside a `substitute`, only those that the settings name. Others may be named by case."""
        named = (self.plugins.settings.metric, *self.other_metrics)
        return {k: v for k, v in metrics.items() if k in named or not self.substitute}

    def job(self, commit: str, node_id: int | None, seed: int, **fields: Any) -> EvaluationJob:
        """A job for the campaign's evaluator, unless `fields` say otherwise."""
        settings = self.plugins.settings
        usual: dict[str, Any] = {
            "evaluator": settings.evaluator,
            "exclusive": bool(self.plugins.evaluator and self.plugins.evaluator.exclusive),
            "private_temp": bool(self.plugins.evaluator and self.plugins.evaluator.private_temp),
            "writable": tuple(map(str, settings.writable)),
            "keep": settings.keep,
            "timeout": settings.eval_timeout,
            "baseline_state": self.kernel.baseline.evaluator_state,
        }
        return EvaluationJob(
            commit=commit,
            node_id=node_id,
            seed=seed,
            setup=settings.setup,
            links=self.links,
            environment=self.rules.environment,
            metric=settings.metric,
            direction=settings.direction,
            other_metrics=self.other_metrics,
            fence=fence_mode(self.plugins),
            **(usual | fields),
        )

    def execute(self, job: EvaluationJob, log_path: Path) -> EvaluationResult:
        if not (job.evaluator and job.evaluator.type in self._objects):
            return self._hand_over(job, self.site, log_path)
        try:
            return self.site.run(job, log_path)
        except PluginError as error:  # an embedder's object may well run the candidate's code
            if job.node_id is None:
                raise
            trace = "".join(traceback.format_exception(error.__cause__ or error, limit=-1))
            return EvaluationResult(error=clip(str(error), 4000), output=redact(trace)[-4000:])

    def _hand_over(
        self, job: EvaluationJob, site: EvaluationSite, log_path: Path
    ) -> EvaluationResult:
        if self.plugins.executor.has_sandbox:
            job = attrs.evolve(job, fence="off")
        with blaming(self.plugins.label("executor")):
            return self.plugins.executor.run(job, site, log_path)

    def variables(self, workdir: Path) -> dict[str, str]:
        """What the evaluation adds to the environment, so that an editor runs its own code."""
        return self.rules.environment.added(workdir)

    def set_up(self, worktree: Worktree, node_id: int | None, log_path: Path) -> None:
        """Run `setup` in an editor's checkout, within the executor's sandbox if it has one.

        A failure is no reason to stop: the edit may be there to mend it.
        """
        if not self.plugins.settings.setup:
            return
        seed = derive_seed(self.plugins.settings.seed, node_id)
        job = self.job(
            worktree.commit, node_id, seed, evaluator=None, exclusive=False, private_temp=False
        )
        site = PreparedSite(self.site.repository, self.site.scratch, worktree.path)
        if self.plugins.executor.remote:
            site.run(job, log_path)
        else:
            self._hand_over(job, site, log_path)
        worktree.note_built(self.left_out)
