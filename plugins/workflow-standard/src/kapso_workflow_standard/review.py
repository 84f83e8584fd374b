"""A review, with the reviewer's script run on both versions and its second look at the result."""

import json
import re
from collections.abc import Callable
from typing import Any

import attrs

from kapso import Bench, Brief, Reply, SearchNode, redact

_KEYS = ("feedback", "evaluation_valid", "goal_met", "must_fix", "compare")
_NOTHING = re.compile(r"\W*(none|null|no|false|n/?a|nothing( to fix)?)?\W*", re.IGNORECASE)
_OBJECTS = re.compile(
    r"\b(wrong|incorrect|bugs?|buggy|faults?|breaks?|broken|regress\w*|cheat\w*|hard.?cod\w*|must"
    r"|reject\w*|invalid|differs?|(not|n't) (be )?(merged?|right|correct|safe))\b|must_fix",
    re.IGNORECASE,
)
_ASK_FOR_JSON = (
    "Your reply lacks its JSON, so it is unclear whether the change may stand. Give only this: "
    '{"feedback": "...", "evaluation_valid": true, "must_fix": "", "compare": ""}\n'
)
_SHORT_DIFF = 20_000
_SAVES_RESOURCES = re.compile(
    r"(?<![a-z])(speed|fast|quick|slow|latency|throughput|(run)?time|elapsed|sec(ond)?s|[mnu]s\b"
    r"|perf\b|memory|alloc|rss|size|bytes|smaller|shrink|refactor|lint|type errors)",
    re.IGNORECASE,
)


@attrs.frozen(kw_only=True)
class Review:
    read: bool = False
    """Whether a reviewer has come to a finding on the present commit."""
    feedback: str = ""
    valid: bool = True
    goal_met: bool = False
    must_fix: str = ""
    script: str = ""

    def after_repair(self) -> "Review":
        """An objection stands until a reviewer takes it back."""
        return Review(valid=self.valid, must_fix=self.must_fix)


def _last_object(text: str) -> dict[str, Any]:
    """The last outermost one with a review's key. A script's escapes are often not JSON's."""
    text = re.sub(r'\\(["\\/bfnrt]|u[\da-fA-F]{4})|\\', lambda m: m[0] if m[1] else r"\\", text)
    decoder, found, end = json.JSONDecoder(strict=False), {}, 0
    for opening in re.finditer(r'\{\s*"', text):
        if opening.start() >= end:
            try:
                value, after = decoder.raw_decode(text, opening.start())
            except (ValueError, RecursionError):
                continue
            if fields := _fields(value):
                found, end = fields, after
    return found


def _fields(value: Any) -> dict[str, Any]:
    """A name that is also a secret comes masked."""
    given = value if isinstance(value, dict) else {}
    return {key: given[name] for key in _KEYS for name in (redact(key), key) if name in given}


def _text(value: Any) -> str:
    text = "\n".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return "" if _NOTHING.fullmatch(text) else text.strip()


def read_review(reply: Reply) -> Review:
    """Plain words are feedback. They are no finding if they may object, nor is broken JSON."""
    if not (fields := _fields(reply.result) or _last_object(reply.text)):
        words = reply.text.strip()
        return Review(read=bool(words) and not _OBJECTS.search(words), feedback=words)
    feedback, fault = str(fields.get("feedback") or "").strip(), fields.get("must_fix")
    script = re.sub(r"(?s)\A```\w*\n(.*)```\Z", r"\1", _text(fields.get("compare")))
    return Review(
        read=True,
        feedback=feedback,
        valid=fields.get("evaluation_valid") is not False,
        goal_met=fields.get("goal_met") is True,
        must_fix=(feedback or "The change is wrong.") if fault is True else _text(fault),
        script=script and f"{script.rstrip()}\n",
    )


def keeps_behaviour(brief: Brief) -> bool:
    """Whether the campaign seems to want the same results at a lower cost."""
    settings = brief.settings
    words = f"{settings.metric} {settings.goal}"
    return bool(settings.probes.get("compare") or _SAVES_RESOURCES.search(words))


def open_faults(brief: Brief) -> list[str]:
    """What reviewers held against the candidate's ancestors since the last that passed."""
    by_id, faults = {node.node_id: node for node in brief.history}, list[str]()
    node = by_id.get(brief.node_id) or brief.parent  # type: ignore[arg-type]
    while node and not _has_passed(node):
        faults += [node.must_fix] * bool(node.must_fix)
        node = by_id.get(node.parent_node_id)  # type: ignore[arg-type]
    return faults[:3]


def _has_passed(node: SearchNode) -> bool:
    return node.reviewed and node.eligible


def changes(bench: Bench) -> dict[str, str]:
    """The diffs to show, by what they are against. Together they hold all that is unread."""
    own, parent = bench.diff(), bench.brief.parent
    if not parent or (whole := bench.diff(whole=True)) == own:
        return {"the original": own}
    if _has_passed(parent) and len(whole) > _SHORT_DIFF:
        return {"its parent": own}
    return {"the original": whole} | ({"its parent": own} if len(own) < _SHORT_DIFF else {})


def review(bench: Bench, prompt: str, second_look: Callable[[str], str]) -> Review | None:
    """None if no reviewer answers. A fault that a script proves has failed the candidate."""
    if not (reply := bench.ask("review", prompt)) or reply.error:
        return None
    if not (first := read_review(reply)).read and first.feedback:
        reply = bench.ask("review", _ASK_FOR_JSON, continues=True)
        if reply and not reply.error and (stated := read_review(reply)).read:
            first = attrs.evolve(stated, feedback=stated.feedback or first.feedback)
    found = bench.probe("compare", {"script": first.script}) if first.script else None
    if not (found and found.data["status"] == "differs"):
        return first
    reply = bench.ask("review", second_look(found.text), continues=True)
    if not reply or reply.error or not (second := read_review(reply)).read:
        return attrs.evolve(first, read=bool(first.must_fix))
    if second.must_fix:
        bench.probe("compare", {"script": first.script, "fault": second.must_fix})
        return Review()  # the script speaks for it from now on, until the user drops it
    feedback = second.feedback or first.feedback
    return attrs.evolve(first, feedback=feedback, must_fix="", valid=first.valid and second.valid)
