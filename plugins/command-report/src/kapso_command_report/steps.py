"""What a step of a journal says: who took it, how it ended, and its texts."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import kapso
from kapso_command_report.words import duration, filled, money, number, one_line

EDITS = ("implement", "repair")
ROLES = ("ideate", *EDITS, "review", "subagent")
_STATES = {"running": "running", "interrupted": "cut off", "refused": "turned away"}


def result_of(step: kapso.StepRecord) -> Mapping[str, Any]:
    return step.result if isinstance(step.result, dict) else {}


def seconds_of(step: kapso.StepRecord) -> float:
    """For a step that is running, its time so far."""
    return max(0.0, time.time() - step.started_at) if step.status == "running" else step.seconds


def model_of(settings: kapso.Settings, step: kapso.StepRecord) -> str:
    """The pool's member that answered, or else the role's model, or else its agent's name."""
    if step.step not in ROLES:
        return ""
    if member := result_of(step).get("member"):
        return str(member)
    by_role: Mapping[Any, kapso.PluginSpec] = settings.role_agents
    spec = by_role.get(step.step) or (by_role.get("implement") if step.step == "repair" else None)
    profile: Any = settings.profiles.get(result_of(step).get("profile", ""))
    if profile and profile.get("agent"):
        spec = kapso.structure(profile["agent"], kapso.PluginSpec)
    spec = spec or settings.coding_agent
    name = str(spec.params.get("model") or spec.type) if spec else "none"
    return "by hand" if name == "none" else name


def output_of(steps: Sequence[kapso.StepRecord], commit: str) -> str:
    """What the last check or measurement of a commit printed."""
    keys = tuple(f"{name}.{commit[:12]}" for name in ("check", "stage", "measure", "compare"))
    done = [step for step in steps if step.status == "finished" and step.key.startswith(keys)]
    return str(result_of(done[-1]).get("output", "")) if done else ""


def gist(error: str, output: str) -> str:
    """A failure in one line. A traceback names its cause last, so that line comes first."""
    lines = (output.strip() or error.strip()).splitlines()
    last = lines[-1].strip() if lines else ""
    first = error.strip().partition("\n")[0]
    return one_line(first if last in first else f"{last[:200]} \N{MIDDLE DOT} {first}", 300)


def describe(settings: kapso.Settings, step: kapso.StepRecord) -> dict[str, Any]:
    result = result_of(step)
    error, output = str(result.get("error") or ""), str(result.get("output") or "")
    reply = str(result.get("text") or "")
    if not reply and result.get("result"):
        reply = json.dumps(result["result"], indent=2, ensure_ascii=False)
    score = (result.get("metrics") or {}).get(settings.metric)
    said = reply if score is None else f"{settings.metric} {number(score, 10)}"
    facts = [
        model_of(settings, step),
        money(step.cost) if step.cost or step.unpriced else "",
        duration(seconds) if (seconds := seconds_of(step)) else "",
    ]
    texts = {
        "Error": error,
        "Prompt": step.prompt,
        "Reply": reply,
        "Output": output,
        "Feedback": str(result.get("feedback") or ""),
    }
    return {
        "name": step.step,
        "state": _STATES.get(step.status, "failed" if error else ""),
        "facts": one_line(" \N{MIDDLE DOT} ".join(filter(None, facts)), 200),
        "gist": gist(error, output) if error else one_line(said, 120),
        "texts": filled(texts),
    }
