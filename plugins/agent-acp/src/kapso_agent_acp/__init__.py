"""Any agent that speaks the Agent Client Protocol as the coding agent."""

import contextlib
import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Availability, Usage
from kapso_agent_acp.presets import PRESETS, Account, Preset

if TYPE_CHECKING:
    from kapso_agent_acp.session import Session

__all__ = ["AcpAgent"]

_LOGGED_OUT = (-32000, 401, 402, 403)  # the protocol's own code, and HTTP statuses
# Most agents give one code for every failure of their model, so its words have to tell.
_REJECTED = re.compile(
    r"unauthori[sz]ed|authenticat|(invalid|incorrect|missing).{0,12}key|key.{0,12}"
    r"(not valid|invalid|missing|expired)|credit balance|insufficient.(quota|credit|balance)",
    re.IGNORECASE,
)
_NO_MODEL = re.compile(r"model.{0,80}(not.?found|does not exist)", re.IGNORECASE)
_LIMITED = re.compile(r"(rate|usage).?limit|too many requests|status:? 429|quota", re.IGNORECASE)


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
    def _preset(self) -> Preset:
        return PRESETS[self.params.preset](self.params.model)

    @property
    def _words(self) -> list[str]:
        return shlex.split(self.params.command or self._preset.program)

    def _command(self) -> list[str]:
        program, *arguments = self._words
        if not (found := shutil.which(os.path.expanduser(program))):
            raise FileNotFoundError("no such program was found")
        return [os.path.abspath(found), *arguments]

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

    def run(self, request: AgentRequest) -> AgentResult:
        import acp

        from kapso_agent_acp.session import Session, Unsupported
        from kapso_agent_acp.transcript import Transcript

        name, transcript = self._words[0], Transcript(request)
        session, code = Session(request, transcript), None
        try:
            result = self._ending(self._talk(request, session), request, session)
        except TimeoutError:
            # Some agents sit out a limit without a word over the protocol.
            kind: Any = "rate_limited" if _LIMITED.search(transcript.errors) else "timeout"
            message = f"{name} timed out after {request.timeout:g} s.\n{transcript.errors}"
            result = AgentResult(error=message, failure=kind)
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
            result, code = AgentResult(error=words), error.code
        except ValueError as error:
            result = AgentResult(error=f"{name} broke the protocol: {kapso.clip(str(error), 500)}")
        account = None
        if session.id is not None:
            account = self._preset.account(self._command(), session.id, request)
        if code is not None:
            result = self._refusal((account and account.status) or code, result.error or "")
        usage = self._usage(session, account)
        kapso.current_step().report(usage)
        transcript.check()
        problem = result.error and transcript.redact(result.error).strip()
        return attrs.evolve(result, text=transcript.redact(result.text), error=problem, usage=usage)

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
        at_limit = session.capped or reason in ("max_tokens", "max_turn_requests")
        if at_limit and request.role in ("implement", "repair"):  # the edits so far are paid for
            return AgentResult(text=message)
        return AgentResult(error=f"{message} {kapso.clip(session.text, 1000)}")

    def _refusal(self, code: int, words: str) -> AgentResult:
        words = kapso.clip(words, 2000).rstrip(".")
        message = f"{self._words[0]} failed: {words}."
        if code in _LOGGED_OUT or _REJECTED.search(words):
            return AgentResult(error=f"{message} {self._preset.log_in}", failure="unavailable")
        if code == 404 or _NO_MODEL.search(words):
            return AgentResult(error=f"{message} Check --model.", failure="unavailable")
        limited = code == 429 or _LIMITED.search(words)
        return AgentResult(error=message, failure="rate_limited" if limited else "failed")

    def _usage(self, session: "Session", account: Account | None) -> Usage:
        if session.id is None:  # no prompt was sent
            return Usage(cost=0)
        tokens, cost = session.tokens, session.cost
        if account:
            # Unless it was turned away at once, zero means that the program lacks the price.
            turned_away = account.status is not None and not account.tokens.read
            tokens, cost = account.tokens, account.cost or (0 if turned_away else None)
        if tokens is None:
            return Usage(cost)
        if self.params.prices:
            cost = self.params.prices.cost(tokens.read, tokens.written, tokens.cached)
        return Usage(cost, tokens.read, tokens.written)
