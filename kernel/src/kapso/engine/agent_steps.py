"""Calls agents for a campaign. Every call is a run in its one subagent registry."""

import contextlib
import functools
import json
import math
import os
import shlex
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from kapso.config.plugin_set import CAMPAIGN_PROFILE
from kapso.config.yaml_input import parse_yaml
from kapso.contracts.agent import Agent, AgentResult, Attempt, Role, ToolContext, ToolServer
from kapso.contracts.codec import plain_json, unstructure
from kapso.contracts.errors import RunStoppedError
from kapso.contracts.plugin import blaming, restore_state, save_state
from kapso.contracts.steps import StepScope, current_step, derive_seed, is_cost
from kapso.contracts.text import clip
from kapso.engine.tries import Tries
from kapso.evaluation.fencing import denial, fence_around, fence_mode
from kapso.run.opened import Run
from kapso.run.replay import Done, Steps
from kapso.run.waiting import AFTER_A_FAULT, AFTER_A_LIMIT, Outage
from kapso.secrets import own_variables, redact, redact_json
from kapso.state.locate import fork_hint
from kapso.subagents import Launch, SubagentRunError
from kapso.workspace.worktrees import Worktree

_REPLY_LIMIT = 100_000
_PAID_REFUSALS = 5
_LOST = "Its checkout was deleted while it worked, and the edit with it."
_LONGEST_WAIT = 32 * 86_400


@attrs.frozen(kw_only=True)
class Task:
    role: Role
    prompt: str
    commit: str
    parent_node_id: int | None
    final_schema: Mapping[str, Any] | None = None
    continues: str | None = None
    """The id of the run that a repair, or a second look, follows."""
    cut_off: "Answer | None" = None
    """An earlier try, whose files and conversation this one goes on with."""
    tries: Tries | None = None
    key: str = ""
    needs_prompt: bool = False

    @property
    def edits(self) -> bool:
        return self.role in ("implement", "repair")


@attrs.frozen(kw_only=True)
class Answer:
    """An agent step's result in the journal."""

    text: str = ""
    result: Any = None
    error: str | None = None
    failure: str = "failed"
    """As in `AgentResult`, or `rejected` for an edit that cannot be committed."""
    retry_at: float | None = None
    capped: bool = False
    """Whether the call spent the dollars that it was allowed."""
    paid: bool = False
    """Whether it cost dollars or tokens."""
    member: str = ""
    fork_options: Sequence[str] = ()
    resume_state: Any = None
    """Of a try that was cut off."""
    commit: str = ""
    state: Any = None
    run: Any = None
    """The registry's record, if the conversation may be continued."""


def _believable(retry_at: float | None) -> float | None:
    """A limit's end, unless it is past or absurdly far off."""
    return retry_at if retry_at and 0 < retry_at - time.time() < _LONGEST_WAIT else None


def commit_edits(worktree: Worktree, left_out: list[str], message: str, answer: Answer) -> Answer:
    done = worktree.commit_edits(message, left_out)
    if done.refused:
        error = "\n".join([*done.refused[:10], "That cannot be committed, and is left out."])
        answer = attrs.evolve(answer, error=redact(error), failure="rejected", capped=False)
    return attrs.evolve(answer, commit=done.commit)


class AgentSteps:
    """Any thread may use it."""

    def __init__(self, run: Run) -> None:
        self._run, self.call, self.budget, self.state = run, run.call, run.budget, run.state
        self.plugins, self.registry, self.jobs = run.plugins, run.registry, run.jobs
        self._attempts: list[Attempt] = []
        self._revision = run.state.revision
        self._lock = threading.Lock()

    def perform(self, steps: Steps, key: str, task: Task) -> Answer | None:
        """Do an agent's step, waiting out passing faults. None if the budget is spent first."""
        outage, paid_refusals = Outage(self._run, steps), 0
        while True:
            with self.budget.promising(steps.journal, task.role) as cap:
                if cap is None:
                    return None
                steps.may_start()
                work = functools.partial(
                    self._work, steps, self._after_cut_off(steps, key, task), cap
                )
                try:
                    done = steps.perform(key, task.role, work, task.prompt)
                finally:
                    self._run.branches.restore()
            answer = Answer(**done.result)
            if not done.refused:
                return answer
            agent = self.plugins.agent_key(task.role) or ""
            label, paid_refusals = self.plugins.label(agent), paid_refusals + answer.paid
            if answer.failure == "unavailable":
                mend = self._fork_command(agent, answer.fork_options)
                raise RunStoppedError(f"The {label} cannot be used. {answer.error}{mend}")
            if paid_refusals >= _PAID_REFUSALS:
                raise RunStoppedError(
                    f"The {label} was turned away {paid_refusals} times, and each one was paid "
                    f"for, so waiting may not help. {answer.error}"
                )
            pauses = AFTER_A_LIMIT if answer.failure == "rate_limited" else AFTER_A_FAULT
            if not outage.wait(answer.error or "", answer.retry_at, pauses, self.budget.spent):
                raise RunStoppedError(
                    f"The {label} has been turned away for {self.state.settings.max_outage:g} s "
                    f"(max_outage). {answer.error}"
                )

    def _after_cut_off(self, steps: Steps, key: str, task: Task) -> Task:
        tries = (s for s in reversed(steps.journal.steps) if (s.key, s.status) == (key, "refused"))
        for answer in (Answer(**step.result) for step in tries):
            worked = answer.paid or answer.failure != "unavailable"
            if worked and answer.commit != task.commit and self._run.workspace.has(answer.commit):
                return attrs.evolve(task, commit=answer.commit, cut_off=answer)
        return task

    def _fork_command(self, agent: str, options: Sequence[str]) -> str:
        """An agent words its options as `coding_agent`, which it may not be."""
        if not options:
            return ""
        if agent != "coding_agent":
            whole = unstructure(self.state.settings.role_agents)
            for flag, value in zip(options[::2], options[1::2], strict=False):
                name, _, text = ("model", "", value) if flag == "--model" else value.partition("=")
                params = whole[agent.partition(".")[2]]["params"]
                params[name.rpartition(".")[2]] = parse_yaml(text, flag, Path())
            options = ["--set", f"role_agents={json.dumps(plain_json(whole))}"]
        return f"\nTo go on with that change: {fork_hint(self._run.folder, shlex.join(options))}"

    def _work(self, steps: Steps, task: Task, cap: float, log_path: Path) -> Done:
        agent: Agent = self.plugins[self.plugins.agent_key(task.role) or ""]
        builds = task.edits and agent.reads_prompts and agent.runs_commands
        purpose, keep = ("build", self.state.settings.keep) if builds else ("agent", ())
        with self._run.worktrees.lease(task.commit, purpose, self.jobs.links, keep) as worktree:
            if builds:
                self.jobs.set_up(worktree, steps.node_id, log_path)
            results: list[AgentResult] = []
            subject = "evaluation" if steps.node_id is None else f"node {steps.node_id}"
            message, tries = f"{task.role.capitalize()} {subject}\n", task.tries
            where = task.key, worktree, message, agent.hidden_paths
            measure = functools.partial(tries.measure, *where) if tries else None

            def launch(admitted: Launch) -> AgentResult:
                if admitted.profile.name in ("ideate", "implement", "review") and not results:
                    results.append(AgentResult())
                    results[0] = self._ask(
                        admitted, steps, task, task.role, worktree.path, log_path, cap, measure
                    )
                    current_step().report(results[0].usage)  # it counts even if the commit fails
                    return results[0]
                return self._delegate(admitted, steps, task, worktree.path)

            caller = self.registry.as_profile(
                CAMPAIGN_PROFILE, scope=str(steps.journal.owner), launch=launch, metered=False
            )
            value = record = error = None
            try:
                if task.continues:
                    run = caller.continue_subagent(task.continues, task.prompt)
                else:
                    run = caller.delegate_task(task.role, task.prompt, task.final_schema)
                value = run.final_result
                if task.role == "review" or (task.edits and self.plugins.agent_key("repair")):
                    record = self.registry.export_run(run.run_id)
            except SubagentRunError as failure:
                error = results[0].error or caller.subagent_status(failure.run_id).error
            self._run.branches.note_moves(worktree.git.moved_branches())
            result = results[0]
            answer = Answer(
                text=clip(redact(result.text), _REPLY_LIMIT),
                result=value if task.final_schema else redact_json(result.result, names=False),
                error=error and clip(redact(error), 8000),
                failure=result.failure,
                retry_at=_believable(result.retry_at),
                capped=(result.usage.cost or 0.0) >= cap - 1e-6,
                paid=any(attrs.astuple(result.usage)),
                fork_options=[redact(str(option)) for option in result.fork_options],
                member=redact(str(result.member))[:100],
                state=result.state,
                run=record,
            )
            refused = bool(error) and result.failure in ("unavailable", "rate_limited", "outage")
            if task.edits and not worktree.path.is_dir():
                answer, refused = attrs.evolve(answer, error=_LOST, failure="outage"), True
            elif task.edits:
                with tries.lock if tries else contextlib.nullcontext():
                    edited = commit_edits(worktree, self.jobs.left_out, message, answer)
                if refused:
                    state = redact_json(result.resume_state, names=False)
                    edited = attrs.evolve(answer, commit=edited.commit, resume_state=state)
                answer = edited
        return Done(attrs.asdict(answer, recurse=False), result.usage.cost, refused)

    def _delegate(self, admitted: Launch, steps: Steps, task: Task, workdir: Path) -> AgentResult:
        """A run that an agent asked for. It is journalled for its cost, and never replayed."""
        if budget := self.budget.spent(0):
            return AgentResult(error=f"The campaign's {budget} is spent.")
        results = []

        def work(log_path: Path) -> Done:
            cap = self.budget.cap(steps.journal)
            result = self._ask(admitted, steps, task, "subagent", workdir, log_path, cap)
            results.append(result)
            reply = {
                "text": clip(redact(result.text), _REPLY_LIMIT),
                "profile": admitted.profile.name,
                "member": redact(str(result.member))[:100],
            }
            return Done(reply | {"error": result.error and redact(result.error)}, result.usage.cost)

        steps.perform(f"subagent.{os.urandom(4).hex()}", "subagent", work, admitted.request.prompt)
        return results[0]

    def _history(self, agent: Agent) -> tuple[Attempt, ...]:
        with self._lock:
            if self._revision != self.state.revision:
                self._attempts, self._revision = [], self.state.revision
            self._attempts += [
                Attempt(
                    node_id=node.node_id,
                    parent_node_id=node.parent_node_id,
                    score=node.merit if node.eligible else None,
                    state=restore_state(agent, self.state.record(node.node_id).agent_state),
                    cost=node.cost,
                    member=self.state.record(node.node_id).member,
                    commit=node.commit,
                )
                for node in self.state.nodes[len(self._attempts) :]
            ]
            return tuple(self._attempts)

    def _tools(self, stack: contextlib.ExitStack, context: ToolContext) -> tuple[ToolServer, ...]:
        servers: list[ToolServer] = []
        for provider in self.plugins.tools:
            try:
                servers += stack.enter_context(provider.attach(context))
            except Exception as error:  # a candidate is worth more than its tools
                self.call.warn(f"{provider.identity} gives no tools: {error}")
        return tuple(servers)

    def _variables(self, stack: contextlib.ExitStack, context: ToolContext) -> dict[str, str]:
        env = self.jobs.variables(context.workdir)
        for provider in self.plugins.tools if context.measure else ():
            try:
                env |= stack.enter_context(provider.variables(context))
            except Exception as error:
                self.call.warn(f"{provider.identity} lets no agent measure: {error}")
        return env

    def _ask(
        self,
        admitted: Launch,
        steps: Steps,
        task: Task,
        role: Role,
        workdir: Path,
        log_path: Path,
        cap: float,
        measure: Callable[[], dict[str, Any]] | None = None,
    ) -> AgentResult:
        """Run the agent. The result's `state` comes back as JSON."""
        settings, request = self.state.settings, admitted.request
        key = self.plugins.agent_key(role, admitted.profile.name)
        assert key
        agent: Agent = self.plugins[key]
        own = key == self.plugins.agent_key("implement")
        if task.cut_off and role != "subagent":
            go_on = self.plugins.workflow.after_cut_off
            whole = go_on(request.fallback_prompt or request.prompt)
            resumed = task.cut_off.resume_state or request.resume_state
            request = attrs.evolve(
                request,
                prompt=go_on(request.prompt),
                resume_state=resumed,
                fallback_prompt=None if resumed is None else whole,
            )
        if role == "repair" and not own:  # another agent cannot resume the conversation
            prompt = request.fallback_prompt or request.prompt
            request = attrs.evolve(request, prompt=prompt, resume_state=None, fallback_prompt=None)
        caps = [c for c in (request.max_cost, cap) if c is not None and c < math.inf]
        context = ToolContext(
            campaign=self._run.folder,
            workdir=workdir,
            scratch_dir=request.scratch_dir,
            role=role,
            node_id=steps.node_id,
            parent_node_id=task.parent_node_id,
            subagents=admitted.caller if admitted.caller.subagents else None,
            measure=measure,
            withheld=self.jobs.withheld,
            hides_metrics=bool(self.jobs.substitute),
            shared_dir=self.call.scratch,
        )
        with blaming(label := self.plugins.label(key)), contextlib.ExitStack() as stack:
            parent_state = self.state.record(task.parent_node_id).agent_state
            env = self._variables(stack, context)
            paths, mode = (request.scratch_dir, *settings.writable), fence_mode(self.plugins)
            drawn = fence_around(workdir, paths, mode, dict(own_variables()) | env, self.jobs.links)
            fence = stack.enter_context(stack.enter_context(drawn).entered())
            tools = self._tools(stack, context) if agent.takes_tools else ()
            fence = fence.widened(*(path for tool in tools for path in tool.writable))
            stack.enter_context(fence.entered())
            waited = task.tries.waited if task.tries and measure else None
            stack.enter_context(StepScope(current_step(), env=env, waited=waited).entered())
            result = agent.run(
                attrs.evolve(
                    request,
                    role=role,
                    workdir=workdir,
                    log_path=log_path,
                    tools=tools,
                    env=env,
                    needs_prompt=task.needs_prompt or role == "subagent",
                    commands=self.jobs.commands,
                    timeout=min(settings.agent_timeout, request.timeout or math.inf),
                    max_cost=min(caps, default=None),
                    seed=derive_seed(settings.seed, steps.node_id),
                    node_id=steps.node_id,
                    parent_node_id=task.parent_node_id,
                    editable=settings.editable,
                    withheld=self.jobs.withheld,
                    objective=self.state.objective,
                    parent_state=restore_state(agent, parent_state) if own else None,
                    history=self._history(agent) if own else (),
                )
            )
            if not isinstance(result, AgentResult) or not isinstance(result.text, str):
                raise TypeError("it must return an AgentResult with text")
            if (cost := result.usage.cost) is not None and not is_cost(cost):
                raise ValueError(f"its cost is {cost!r}")
            plain_json([result.result, result.resume_state])
            state = unstructure(save_state(agent, result.state)) if own else None
            if result.error and (words := denial(fence, result.error, advise=True)):
                result = attrs.evolve(result, error=f"{result.error}\n{words}")
        if cost is None and settings.cost_budget and not result.error:
            text = f"The {label} reports no cost, so its calls do not count toward the budget."
            self.call.warn(text)
        return attrs.evolve(result, state=state)
