"""Any agent that speaks the Agent Client Protocol as the coding agent."""

import contextlib
import json
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Availability, Usage
from kapso_agent_acp.presets import PRESETS, Account, Preset
from kapso_plugin_support.faults import Cause, Mend, cause_of, is_passing, refusal
from kapso_plugin_support.prices import with_known_rates
from kapso_plugin_support.programs import PATIENCE_VARIABLE, check_version, find_program
from kapso_plugin_support.results import at_limit, mask, masked, with_denials
from kapso_plugin_support.state_folders import keeping_state, programs_in

if TYPE_CHECKING:
    from kapso_agent_acp.session import Session

__all__ = ["AcpAgent"]

_LOGGED_OUT = -32000


class AcpAgent(kapso.Agent):
    """Starts the agent for each call, in a new session.

    It returns no `resume_state`, so a continuation's prompt repeats the earlier turns: the
    protocol's own resume is refused in a new directory, or works in the old one.
    """

    takes_tools = True

    @attrs.frozen
    class Params:
        preset: Literal["gemini", "opencode"] | None = None
        command: str | None = attrs.field(default=None)
        model: str | None = None
        read_only_mode: str | None = None
        prices: kapso.Prices | None = None

        @command.validator
        def _runnable(self, _: Any, value: str | None) -> None:
            if value is None and self.preset is None:
                raise ValueError("give a 'preset' (gemini or opencode) or the agent's 'command'")
            with contextlib.suppress(ValueError):
                if value is None or (shlex.split(value) and "\0" not in value):
                    return
            raise ValueError(f"'command' must be a program and its arguments, not {value!r}")

    @property
    def roles(self) -> Sequence[kapso.Role]:
        return kapso.ROLES

    @property
    def hidden_paths(self) -> Sequence[str]:
        return self._preset.own_files

    @property
    def _preset(self) -> Preset:
        return PRESETS[self.params.preset](self.params.model)

    @property
    def _words(self) -> list[str]:
        return shlex.split(self.params.command or self._preset.program)

    def _command(self) -> list[str]:
        program, *arguments = self._words
        return [find_program(program), *arguments]

    def _cannot_start(self, error: OSError) -> str:
        return f"{self._words[0]} cannot start: {error}. {self._preset.install}"

    def availability(self, probe: kapso.AgentProbe) -> Availability:
        try:
            self._command()
        except OSError as error:
            return Availability(False, self._cannot_start(error))
        priced = self._preset.gives_cost or self.params.prices is not None
        hint = "" if priced else "; set the agent's `prices` to know its cost"
        return Availability(True, self._preset.billing() + hint, priced)

    def examine(self, probe: kapso.AgentProbe) -> Sequence[Availability]:
        preset = self._preset
        if not preset.tested:  # any other program may take --version for a task
            return []
        try:
            command = self._command()
        except OSError as error:
            return [Availability(False, self._cannot_start(error))]
        version = check_version(
            preset.program, command, tested=preset.tested, update=preset.install
        )
        return [version, *(Availability(True, note) for note in preset.notes())]

    def run(self, request: AgentRequest) -> AgentResult:
        named = f"{self.params.preset or ''} {self.params.command or ''}"
        with keeping_state(request, programs_in(named, request.workdir)):
            return self._run(request)

    def _run(self, request: AgentRequest) -> AgentResult:
        import acp

        from kapso_agent_acp.session import KeepsRetrying, Session, Unsupported
        from kapso_agent_acp.transcript import Transcript

        if seconds := self._preset.tool_seconds:
            limit = {PATIENCE_VARIABLE: str(seconds)}
            tools = (
                attrs.evolve(tool, env={**limit, **tool.env}) if tool.name == "kapso" else tool
                for tool in request.tools
            )
            request = attrs.evolve(request, tools=tuple(tools))
        name, transcript = self._words[0], Transcript(request, self._preset.retry_line)
        session, code, words = Session(request, transcript), None, ""
        cause: Cause | None = None
        try:
            result = self._ending(self._talk(request, session), request, session)
        except KeepsRetrying as error:
            result, words = AgentResult(), str(error)
            cause = cause_of(words) or "outage"  # programs retry only what may pass
        except TimeoutError:
            words = f"timed out after {request.timeout:g} s.\n{transcript.errors}"
            result = AgentResult(error=f"{name} {words}", failure="timeout")
            # Some agents sit out a fault without a word over the protocol.
            if is_passing(complaint := cause_of(transcript.errors)):
                cause = complaint
        except ConnectionError:
            result = AgentResult(error=f"{name} ended before it answered.\n{transcript.errors}")
            if session.id is None:
                mend = "Check that the agent's `command` starts it in its ACP mode."
                result = AgentResult(error=f"{result.error}{mend}", failure="unavailable")
        except OSError as error:
            result = AgentResult(error=self._cannot_start(error), failure="unavailable")
        except Unsupported as error:
            result = AgentResult(error=f"{name} {error}.", failure="unavailable")
        except acp.RequestError as error:
            words = f"{error} {json.dumps(error.data)}" if error.data else str(error)
            result, code = AgentResult(), error.code
        except ValueError as error:
            result = AgentResult(error=f"{name} broke the protocol: {kapso.clip(str(error), 500)}")
        account = None
        if session.id is not None and (session.tokens is None or not self._preset.counts_all):
            account = self._preset.account(self._command(), session.id, request)
        status = account.status if account else None
        if code is not None:
            # Most agents give one code for every failure of their model, so its words have to tell.
            cause = "key" if code == _LOGGED_OUT else cause_of(words, status or code)
        if cause or code is not None:
            mends: dict[Cause, Mend] = {
                "key": Mend(self._preset.log_in),
                "version": Mend(self._preset.install),
            }
            result = refusal(f"{name} failed: {transcript.redact(words)}", cause, mends)
        usage = self._usage(session, account)
        if (cause or status) and not (session.answered or usage.cost or usage.input_tokens):
            usage = Usage(cost=0)  # it was turned away at once
        kapso.current_step().report(usage)
        transcript.check()
        result = attrs.evolve(result, error=result.error and result.error.strip(), usage=usage)
        mend = f"If that was needed, see the permissions in the settings of {name}."
        return masked(request, with_denials(result, session.denied, mend))

    def _talk(self, request: AgentRequest, session: "Session") -> str:
        preset = self._preset
        command = [*self._command(), *preset.arguments(request)]
        model = None if preset.sets_model else self.params.model
        mode = self.params.read_only_mode if request.read_only else None
        env = preset.environment(request)
        with (
            preset.hiding(request),
            kapso.open_process(command, cwd=request.workdir, env=env, grace=1) as process,
        ):
            return kapso.run_async(session.hold(process, model=model, mode=mode), request.timeout)

    def _ending(self, reason: str, request: AgentRequest, session: "Session") -> AgentResult:
        if reason == "end_turn":
            return AgentResult(text=session.text)
        message = f"{self._words[0]} stopped early: {'cost limit' if session.capped else reason}."
        if session.capped or reason in ("max_tokens", "max_turn_requests"):
            return at_limit(request, AgentResult(), message)
        return AgentResult(error=f"{message} {kapso.clip(mask(session.text), 1000)}")

    def _usage(self, session: "Session", account: Account | None) -> Usage:
        if session.id is None:  # no prompt was sent
            return Usage(cost=0)
        tokens, cost = session.tokens, session.cost
        if account:
            # Zero means that the program lacks the price.
            tokens, cost = account.tokens, account.cost or None
        if tokens is None:
            return Usage(cost)
        if prices := with_known_rates(self.params.prices, self.params.model, *self._words):
            cost = prices.cost(tokens.read, tokens.written, tokens.cached, tokens.stored)
        return Usage(cost, tokens.read, tokens.written)
