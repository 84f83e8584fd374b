"""Any shell command as the coding agent."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
from attrs.validators import ge, le, optional

import kapso
from kapso import AgentRequest, AgentResult, Role, Usage
from kapso_plugin_support.faults import cause_of, is_passing
from kapso_plugin_support.results import MAX_COST, masked
from kapso_plugin_support.state_folders import keeping_state, programs_in

__all__ = ["CommandAgent"]

_OUTPUT_IN_ERROR = 4000
_TRY_LATER = 75
_REPORT_SECONDS = 0.2
_DOLLARS: Any = [ge(0), le(MAX_COST)]


def _wait(_: Any, __: Any, value: Any) -> None:
    if not isinstance(value, int | float) or not 0 <= value <= 1e9:
        raise ValueError(f"'retry' must be true, false or a number of seconds, not {value!r}")


@attrs.frozen
class _Report:
    """What a command may say in its result file."""

    cost: float | None = attrs.field(default=None, validator=optional(_DOLLARS))
    input_tokens: int = attrs.field(default=0, validator=ge(0))
    output_tokens: int = attrs.field(default=0, validator=ge(0))
    result: Any = None
    resume_state: Any = None
    retry: Any = attrs.field(default=False, validator=_wait)

    @property
    def usage(self) -> Usage:
        return Usage(self.cost, self.input_tokens, self.output_tokens)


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


def _environment(request: AgentRequest, result_path: Path) -> dict[str, str]:
    def file_with(name: str, value: Any) -> str | None:
        if value is None:
            return None
        path = request.scratch_dir / f"kapso_{name}.json"
        path.write_text(json.dumps(value, default=dict))
        return str(path)

    cap = request.max_cost
    env = {
        **os.environ,
        "KAPSO_ROLE": request.role,
        "KAPSO_SEED": str(request.seed),
        "KAPSO_NODE_ID": "" if request.node_id is None else str(request.node_id),
        "KAPSO_RESULT": str(result_path),
        # None also takes away the value of an outer campaign.
        "KAPSO_READ_ONLY": "1" if request.read_only else None,
        "KAPSO_MAX_COST": None if cap is None else f"{cap:.6f}".rstrip("0").rstrip("."),
        "KAPSO_RESUME_STATE": file_with("resume_state", request.resume_state),
        "KAPSO_FINAL_SCHEMA": file_with("final_schema", request.final_schema),
    }
    return {name: value for name, value in env.items() if value is not None}


def _outcome(done: kapso.ProcessResult, report: _Report, problems: list[str]) -> AgentResult:
    later = not done.timed_out and (done.returncode == _TRY_LATER or report.retry is not False)
    if later or done.failure:
        what = "asked to be tried later" if later else done.failure
        ending = done.output[-_OUTPUT_IN_ERROR:].strip()
        problems = [f"The agent command {what}.\n{ending}".strip(), *problems]
    result = AgentResult(
        text=done.stdout.rstrip("\r\n"),
        result=report.result,
        usage=report.usage,
        resume_state=report.resume_state,
        error="\n".join(problems) or None,
        failure="timeout" if done.timed_out else "failed",
    )
    last_words = "\n".join(done.stderr.strip().splitlines()[-2:])
    if not (later or (done.returncode > 0 and is_passing(cause_of(last_words)))):
        return result
    return attrs.evolve(
        result,
        failure="outage",
        usage=Usage(cost=0) if report.usage == Usage() else report.usage,
        retry_at=None if isinstance(report.retry, bool) else time.time() + report.retry,
    )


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
        env = _environment(request, result_path)
        due, told = time.monotonic() + _REPORT_SECONDS, Usage()

        def report_spend() -> None:
            """So that it counts after a kill too."""
            nonlocal due, told
            if (now := time.monotonic()) >= due:
                due, usage = now + _REPORT_SECONDS, _read_report(result_path)[0].usage
                if usage not in (told, Usage()):
                    kapso.current_step().report(told := usage)

        try:
            with keeping_state(request, programs_in(self.params.command, request.workdir)):
                done = kapso.run_process(
                    self.params.command,
                    cwd=request.workdir,
                    env=env,
                    stdin=request.prompt,
                    timeout=request.timeout,
                    log_path=request.log_path,
                    raw=True,
                    meanwhile=report_spend,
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
            if report.usage != Usage():
                kapso.current_step().report(report.usage)
        return masked(request, _outcome(done, report, problems))
