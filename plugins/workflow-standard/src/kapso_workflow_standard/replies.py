"""Reads what agents answer. A reply in plain words is as welcome as one in JSON."""

import json

from kapso import Reply
from kapso_plugin_support.replies import object_with


def read_ideas(reply: Reply) -> list[str]:
    listed = object_with("ideas", reply.text, reply.result).get("ideas")
    texts = listed if isinstance(listed, list) else [reply.text]
    ideas = (text.strip() if isinstance(text, str) else json.dumps(text) for text in texts)
    return list(dict.fromkeys(filter(None, ideas)))


def read_review(reply: Reply) -> tuple[str, bool, bool]:
    """The feedback, whether the evaluation is valid, and whether the goal is met."""
    fields = object_with("feedback", reply.text, reply.result)
    feedback = str(fields["feedback"] or "") if fields else reply.text
    return (
        feedback.strip(),
        fields.get("evaluation_valid") is not False,
        fields.get("goal_met") is True,
    )
