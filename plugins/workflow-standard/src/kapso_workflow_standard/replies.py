"""Reads what agents answer. A reply in plain words is as welcome as one in JSON."""

import json
from typing import Any

from kapso import Reply

_MAX_TRIES = 50


def _object_with(key: str, reply: Reply) -> dict[str, Any]:
    """The last JSON object in the reply that has `key`."""
    decoder, end = json.JSONDecoder(), len(reply.text)
    found = reply.result
    for _ in range(_MAX_TRIES):
        if isinstance(found, dict) and key in found:
            return found
        if (end := reply.text.rfind("{", 0, end)) < 0:
            break
        try:
            found = decoder.raw_decode(reply.text, end)[0]
        except (ValueError, RecursionError):
            found = None
    return {}


def read_ideas(reply: Reply) -> list[str]:
    listed = _object_with("ideas", reply).get("ideas")
    texts = listed if isinstance(listed, list) else [reply.text]
    ideas = (text.strip() if isinstance(text, str) else json.dumps(text) for text in texts)
    return list(dict.fromkeys(filter(None, ideas)))


def read_review(reply: Reply) -> tuple[str, bool, bool]:
    """The feedback, whether the evaluation is valid, and whether the goal is met."""
    fields = _object_with("feedback", reply)
    feedback = str(fields["feedback"] or "") if fields else reply.text
    return (
        feedback.strip(),
        fields.get("evaluation_valid") is not False,
        fields.get("goal_met") is True,
    )
