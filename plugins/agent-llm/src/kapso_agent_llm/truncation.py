"""Tells whether a server has cut a prompt to fit its context, which Ollama does in silence."""

import re

import attrs

from kapso_agent_llm.apis.common import Prompt, Reply

_PIECE = re.compile(r"[^A-Za-z\d\s]?[A-Za-z]{1,12}|\d{1,3}|[^A-Za-z\d\s]{1,32}\n*|\n+")
_SMALLEST_CONTEXT, _SLACK = 1024, 8


def _read(reply: Reply) -> int:
    """The tokens of the whole prompt as the server has them, or 0 if it counts something else."""
    if not (counts := reply.counts) or counts.cached > counts.read:
        return 0
    return counts.read if reply.from_ollama or counts.read >= _SMALLEST_CONTEXT - _SLACK else 0


def is_cut(prompt: Prompt, reply: Reply) -> bool:
    """Whether the server counted fewer tokens than any tokenizer could make of the prompt."""
    if (read := _read(reply)) < _SMALLEST_CONTEXT - _SLACK:
        return False
    # A word, a number or a run of signs takes about one token or more.
    pieces = sum(len(_PIECE.findall(message["content"])) for message in prompt.messages)
    fills_a_context = (read + _SLACK) % _SMALLEST_CONTEXT <= 2 * _SLACK
    return read < pieces * (0.8 if fills_a_context else 0.5)


def may_be_cut(prompt: Prompt, reply: Reply, largest_whole: int) -> bool:
    """Whether to ask the server. `largest_whole` is the bytes of a prompt that it was seen to hold.

    Ollama's context can have any size. Elsewhere, only a count near a power of two is suspect.
    """
    if not (read := _read(reply)):
        return False
    is_round = any(abs(read - 2**power) <= _SLACK for power in range(10, 22))
    if reply.from_ollama:
        return is_round or prompt.size > largest_whole
    return is_round and prompt.size > 2 * read


def lengthened(prompt: Prompt) -> Prompt:
    """The same with a few more tokens, so that its count differs unless the server cuts it.

    They go into the first turn, which is the one that Ollama drops from a long conversation.
    """
    system, first, *rest = prompt.messages
    longer = first | {"content": first["content"] + "\n\n1, 2, 3, 4"}
    return attrs.evolve(prompt, messages=[system, longer, *rest])
