"""Delegates tasks to agents and continues their conversations. Needs no campaign and no Git."""

from kapso.subagents.caller import Caller, Launch
from kapso.subagents.profiles import Limits, Profile, profiles_from_settings
from kapso.subagents.records import (
    SubagentAdmissionError,
    SubagentHandle,
    SubagentResult,
    SubagentRunError,
    SubagentStateError,
)
from kapso.subagents.registry import SubagentRegistry

__all__ = [
    "Caller",
    "Launch",
    "Limits",
    "Profile",
    "SubagentAdmissionError",
    "SubagentHandle",
    "SubagentRegistry",
    "SubagentResult",
    "SubagentRunError",
    "SubagentStateError",
    "profiles_from_settings",
]
