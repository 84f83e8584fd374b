"""A proposing function as an agent."""

import difflib
from collections.abc import Callable
from typing import Any

import kapso
from kapso import AgentRequest, AgentResult
from kapso_function_optimize.calling import Failed, call, name_of
from kapso_function_optimize.texts import Texts

_TASK = "\n# Your task\n"
_ASKING = (
    "Write a better version of the text above. Go by what the measurements show, do not repeat an "
    "earlier attempt, and do not special-case the evaluation's inputs. "
)


def _prompt(standard: str, text: Any) -> str:
    """The workflow's account of the search, with a task that asks for words and not for edits."""
    situation = standard.rpartition(_TASK)[0] or standard
    if isinstance(text, str):
        shown, reply = f"# The text\n\n{text}", "Reply with the new text and nothing else."
    else:
        shown = "\n\n".join(f"# The text {name}\n\n{part}" for name, part in text.items())
        reply = "Reply with a JSON object from the name of each text that you change to its text."
    return f"{situation}\n{shown}\n{_TASK}\n{_ASKING}{reply}\n"


def _summary(before: bytes, after: bytes) -> str:
    """The words that came and went, by which later prompts recall the attempt."""
    old, new = (content.decode().split() for content in (before, after))
    edits = [e for e in difflib.SequenceMatcher(None, old, new).get_opcodes() if e[0] != "equal"]
    changes = {
        "Added": [" ".join(new[start:end]) for *_, start, end in edits],
        "Removed": [" ".join(old[start:end]) for _, start, end, *_ in edits],
    }
    listed = {verb: " ... ".join(filter(None, parts)) for verb, parts in changes.items()}
    return " ".join(f"{verb}: {kapso.clip(words, 400)}" for verb, words in listed.items() if words)


class Proposer(kapso.Agent):
    runs_commands = False

    def __init__(self, function: Callable[[Any, str], Any], texts: Texts) -> None:
        self._function, self._texts = function, texts

    @property
    def identity(self) -> str:
        return f"propose={name_of(self._function)}"

    def availability(self, probe: kapso.AgentProbe) -> kapso.Availability:
        return kapso.Availability(True, "Kapso does not see what it costs", priced=False)

    def run(self, request: AgentRequest) -> AgentResult:
        text = self._texts.read(lambda path: (request.workdir / path).read_bytes())
        prompt = _prompt(request.prompt, text)
        try:
            files = self._texts.files(
                call("propose", self._function, text, prompt, timeout=request.timeout)
            )
        except Failed as failure:
            return AgentResult(
                error=f"{failure}\n{failure.trace}".strip(),
                failure="timeout" if failure.timed_out else "failed",
            )
        except ValueError as error:
            return AgentResult(error=f"`propose` returned no usable text: {error}.")
        changes = []
        for path, content in files.items():
            changes.append(_summary((file := request.workdir / path).read_bytes(), content))
            file.write_bytes(content)
        return AgentResult(text=" ".join(filter(None, changes)))
