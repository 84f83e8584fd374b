"""Any model behind an API like OpenAI's or Anthropic's as the coding agent."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import attrs

import kapso
from kapso import AgentRequest, AgentResult, Availability
from kapso_agent_llm import blocks, edits, files, interpreter
from kapso_agent_llm.apis.common import Message, Prompt
from kapso_agent_llm.endpoint import Endpoint, Failure
from kapso_agent_llm.params import Params
from kapso_agent_llm.refusals import NARROW
from kapso_agent_llm.server import Server
from kapso_plugin_support.results import is_spent, masked

__all__ = ["LlmAgent"]

_ROLE = (
    "You are an engineer. You are shown a repository's files, and you cannot run anything.\n"
    + files.READING
)
_READS = 4
"""The most replies in one call that may ask for files."""
_READ_ONLY = "You cannot change files in this task. Answer in words."
_RETRY = "Nothing was changed.\n{}\nSend all of your blocks again, mended."
_NO_ROOM = (
    "The reply was cut off at its length limit while the model was still reasoning. Allow more "
    "tokens, or less reasoning, in the agent's `options`."
)
_TASK = "\n\n# Task\n\n"


def _editing_rule(editable: Sequence[str], in_candidate: bool) -> Callable[[str], bool]:
    """Outside a candidate, the task may be to write the evaluation."""

    def may_edit(path: str) -> bool:
        if path.partition("/")[0] == kapso.EVALUATION_FOLDER:
            return not in_candidate
        return not editable or kapso.matches(path, editable)

    return may_edit


def _said(role: str, content: str) -> Message:
    # Some endpoints refuse an empty turn.
    content = content.encode(errors="replace").decode() if content.strip() else "(no answer)"
    return {"role": role, "content": content}


class LlmAgent(kapso.Agent):
    """Shows the model the files, and applies the edit blocks of its reply."""

    Params = Params
    runs_commands = False

    def __init__(self, params: Any = None) -> None:
        super().__init__(params)
        self._server = Server(self.params)

    @property
    def roles(self) -> Sequence[kapso.Role]:
        return kapso.ROLES

    @property
    def _room(self) -> int:
        """The bytes that a request may hold. A quarter of the context is kept for replies."""
        return int(self.params.context_tokens * files.BYTES_PER_TOKEN * 3 / 4)

    def _too_large(self, error: files.TooLarge) -> str:
        return (
            "The repository is too large for the model: the task and the editable files do not "
            f"fit into {self.params.context_tokens:,} tokens (`context_tokens`). {error}{NARROW}"
        )

    def availability(self, probe: kapso.AgentProbe) -> Availability:
        if problem := self.params.key_problem():
            return Availability(False, problem)
        may_edit = _editing_rule(probe.editable, in_candidate=True)
        try:
            files.editable_texts(probe.files, may_edit, self._room - len(_ROLE + blocks.FORMAT))
        except files.TooLarge as error:
            return Availability(False, self._too_large(error))
        variable = self.params.key_variable
        billed = f"bills the API key in {variable}" if variable else "sends no API key"
        billed += f" at {self.params.base_url}"
        if self.params.prices is None:
            billed += "; set the agent's `prices` to know its cost"
        return Availability(True, billed, self.params.prices is not None)

    def run(self, request: AgentRequest) -> AgentResult:
        if request.history or request.resume_state:
            self._server.has_answered = True
        endpoint = Endpoint(self.params, self._server, request.role)
        try:
            if problem := self.params.key_problem():
                raise Failure(AgentResult(error=problem, failure="unavailable"))
            result = kapso.run_async(self._converse(request, endpoint), request.timeout)
        except Failure as failure:
            result = failure.result
        except TimeoutError:
            message = f"The model gave no usable reply within {request.timeout:g} s."
            # The request that was cut off may be billed too, so nothing at all is not known.
            usage = attrs.evolve(endpoint.usage, cost=endpoint.usage.cost or None)
            return AgentResult(error=message, failure="timeout", usage=usage)
        return masked(request, attrs.evolve(result, usage=endpoint.usage), endpoint.secrets)

    def _opening(
        self, request: AgentRequest, task: str, view: files.View
    ) -> tuple[list[Message], list[Message]]:
        """The first request, and the earlier turns in it. Files are shown once, as they are now."""
        rules = [_ROLE, _READ_ONLY if request.read_only else blocks.FORMAT]
        if view.has_python:
            rules.append(interpreter.describe(request.commands, request.workdir))
        system, state = (
            _said("system", "\n\n".join(filter(None, rules))),
            request.resume_state or {},
        )
        earlier = [_said(turn["role"], turn["content"]) for turn in state.get("messages", [])]
        said = "\n".join([*(turn["content"] for turn in earlier), task])
        while True:
            room = self._room - Prompt([system, *earlier, _said("user", task)]).size
            try:
                if room < 0:
                    raise files.TooLarge
                shown = view.opening(state.get("read", ()), said, room)
            except files.TooLarge as error:
                if not earlier:
                    raise Failure(self._too_large(error)) from None
                del earlier[:2]
            else:
                return [system, *earlier, _said("user", shown + _TASK + task)], earlier

    async def _converse(self, request: AgentRequest, endpoint: Endpoint) -> AgentResult:
        task = request.prompt
        if request.final_schema is not None:
            task += (
                f"\n\nAnswer with one JSON value that meets:\n{json.dumps(request.final_schema)}"
            )
        may_edit = _editing_rule(request.editable, in_candidate=request.node_id is not None)
        view = files.View(request, may_edit)
        messages, earlier = self._opening(request, task, view)
        files_end = (len(messages) - 1, len(messages[-1]["content"]) - len(_TASK + task))
        correction: list[Message] = []
        read, reads, failures = list((request.resume_state or {}).get("read", ())), 0, 0
        while True:
            answer = await endpoint.ask([*messages, *correction], files_end)
            reply = _said("assistant", endpoint.redact(answer.text))
            _log(request, reply)
            if answer.cut_off and not answer.text.strip():  # it would do the same again
                raise Failure(_NO_ROOM)
            if paths := view.requested(answer.text):
                if reads == _READS:
                    raise Failure(
                        f"The model asked for files {reads + 1} times, and gave no answer."
                    )
                if is_spent(request, endpoint.usage.cost):
                    raise Failure("The cost limit was reached while the model read files.")
                read, reads, correction = read + paths, reads + 1, []
                sent = view.send(paths, self._room - Prompt([*messages, reply]).size)
                ending = "Go on with the task." + " No more files can be sent." * (reads == _READS)
                messages += [reply, _said("user", sent + ending)]
                continue
            try:
                if answer.cut_off and not request.read_only:
                    raise edits.EditError("The reply was cut off at its length limit. Be brief.")
                text = _carry_out(answer.text, request, may_edit, view.unseen)
            except edits.EditError as error:
                reason, failures = kapso.clip(endpoint.redact(str(error)), 2000), failures + 1
                # Only the latest failure is kept, so that retries do not fill the context.
                correction = [reply, _said("user", _RETRY.format(reason))]
                _log(request, correction[1])
                if is_spent(request, endpoint.usage.cost):
                    raise Failure(f"The cost limit allows no other attempt. {reason}") from None
                if failures == self.params.attempts:
                    raise Failure(f"No reply of {failures} could be applied. {reason}") from None
            else:
                turns = [*earlier, _said("user", task), reply]
                return AgentResult(text=text, resume_state={"messages": turns, "read": read})


def _carry_out(
    reply: str, request: AgentRequest, may_edit: Callable[[str], bool], unseen: set[str]
) -> str:
    """Apply the reply's edits, and return its words."""
    if request.read_only:
        return reply.strip()
    changes, words = edits.parse(reply)
    declines = "NO CHANGE" in (line.strip(" *`.") for line in words.splitlines())
    if not changes and not declines and request.role != "subagent":
        raise edits.EditError("The reply has no SEARCH, FILE or DELETE block.")
    withheld = {*request.withheld}
    edits.apply(changes, request.workdir, lambda p: may_edit(p) and p not in withheld, unseen)
    return words


def _log(request: AgentRequest, message: Message) -> None:
    if request.log_path:
        try:
            with request.log_path.open("a", encoding="utf-8") as log:
                log.write(f"--- {message['role']}\n{message['content']}\n")
        except OSError as error:
            raise kapso.StorageError(
                f"Cannot write {request.log_path}: {error.strerror}."
            ) from error
