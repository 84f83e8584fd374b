"""Reads what agents answer. A reply in plain words is as welcome as one in JSON."""

import json
from typing import Any

from kapso import Reply, redact
from kapso_plugin_support.replies import object_with


def _fields(reply: Reply, key: str, *others: str) -> dict[str, Any]:
    """These fields of the last object that has `key`. A name that is also a secret comes masked."""
    found = object_with(key, reply.text, reply.result)
    found = found or object_with(redact(key), reply.text, reply.result)
    return {n: found.get(n, found.get(redact(n))) for n in (key, *others)} if found else {}


def read_ideas(reply: Reply) -> list[str]:
    listed = _fields(reply, "ideas").get("ideas")
    texts = listed if isinstance(listed, list) else [reply.text]
    ideas = (text.strip() if isinstance(text, str) else json.dumps(text) for text in texts)
    return list(dict.fromkeys(filter(None, ideas)))


def read_edit(reply: Reply) -> dict[str, str]:
    """Those of `idea`, `summary` and `lesson` that an editor gave. Plain words are a summary."""
    fields = _fields(reply, "summary", "idea", "lesson") or {"summary": reply.text}
    texts = {name: text.strip() for name, text in fields.items() if isinstance(text, str)}
    return {name: text for name, text in texts.items() if text}
