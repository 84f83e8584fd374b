"""Any shell command as the coding agent."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
from attrs.validators import ge, optional

import kapso
from kapso import AgentRequest, AgentResult, Role, Usage

__all__ = ["CommandAgent"]

_OUTPUT_IN_ERROR = 4000


@attrs.frozen
class _Report:
    """What a command may say in its result file."""

    cost: float | None = attrs.field(default=None, validator=optional(ge(0)))
    input_tokens: int = attrs.field(default=0, validator=ge(0))
    output_tokens: int = attrs.field(default=0, validator=ge(0))
    result: Any = None
    resume_state: Any = None


def _read_report(path: Path) -> tuple[_Report, list[str]]:
    """The sound fields, and what is wrong with the others: one bad field hides no cost."""
    try:
        written = kapso.read_result_file(path) or {}
    except ValueError as error:
        return _Report(), [str(error)]
    sound, problems = {}, []
    for key in attrs.fields_dict(_Report):
        if written.get(key) is not None:
            try:
                sound[key] = getattr(kapso.structure({key: written[key]}, _Report), key)
            except kapso.ConfigurationError as error:
                problems.append(f"In the result file, {error}")
    return _Report(**sound), problems


class CommandAgent(kapso.Agent):
    """Runs a shell command in the checkout, with the prompt on its standard input."""

    @attrs.frozen
    class Params:
        command: str = attrs.field()
        roles: tuple[Role, ...] = ("implement",)

        @command.validator
        def _runnable(self, _: Any, value: str) -> None:
            if not value.strip() or "\0" in value:
                raise ValueError(f"'command' must be a shell command, not {value!r}")

    @property
    def roles(self) -> Sequence[Role]:
        return [role for role in kapso.ROLES if role == "implement" or role in self.params.roles]

    def availability(self, probe: kapso.AgentProbe) -> kapso.Availability:
        return kapso.Availability(True, "costs what the command reports")

    def run(self, request: AgentRequest) -> AgentResult:
        result_path = request.scratch_dir / "result.json"
        env = {
            **os.environ,
            "KAPSO_ROLE": request.role,
            "KAPSO_SEED": str(request.seed),
            "KAPSO_NODE_ID": "" if request.node_id is None else str(request.node_id),
            "KAPSO_RESULT": str(result_path),
        }
        for name, value in [
            ("KAPSO_RESUME_STATE", request.resume_state),
            ("KAPSO_FINAL_SCHEMA", request.final_schema),
        ]:
            env.pop(name, None)  # that of an outer campaign
            if value is not None:
                path = request.scratch_dir / f"{name.lower()}.json"
                path.write_text(json.dumps(value, default=dict))
                env[name] = str(path)
        try:
            done = kapso.run_process(
                self.params.command,
                cwd=request.workdir,
                env=env,
                stdin=request.prompt,
                timeout=request.timeout,
                log_path=request.log_path,
            )
        except OSError as error:
            return AgentResult(
                error=f"The agent command cannot start: {error}.",
                failure="unavailable",
                usage=Usage(cost=0),
            )
        finally:
            # Also after a cancellation, since what the command has spent by then counts.
            report, problems = _read_report(result_path)
            usage = Usage(report.cost, report.input_tokens, report.output_tokens)
            if usage != Usage():
                kapso.current_step().report(usage)
        if done.failure:
            ending = done.output[-_OUTPUT_IN_ERROR:].strip()
            problems.insert(0, f"The agent command {done.failure}.\n{ending}".strip())
        return AgentResult(
            text=done.stdout.rstrip("\r\n"),
            result=report.result,
            usage=usage,
            resume_state=report.resume_state,
            error="\n".join(problems) or None,
            failure="timeout" if done.timed_out else "failed",
        )
