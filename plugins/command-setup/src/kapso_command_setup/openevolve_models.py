"""Turns OpenEvolve's models into an agent. Of a key, only the name of its variable is taken."""

import re
from typing import Any
from urllib.parse import urlsplit

from kapso_command_setup.foreign import Config

_ADDRESS = re.compile(r"https?://[\w.:-]+(/[\w./-]*)?")
_VARIABLES = {
    "api.openai.com": None,  # the agent's default
    "localhost": None,
    "127.0.0.1": None,
    "0.0.0.0": None,
    "api.anthropic.com": "ANTHROPIC_API_KEY",
    "generativelanguage.googleapis.com": "GEMINI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
}
_SIZES = (r"nano|lite", r"mini|flash|haiku|small")


def _field(config: Config, model: str, name: str) -> tuple[str, Any]:
    """The path and value of a model's own setting, or else of the one that all share."""
    path = f"{model}.{name}" if config.get(f"{model}.{name}") else f"llm.{name}"
    return path, config.get(path)


def _agent(config: Config, model: str, name: str) -> dict[str, Any] | None:
    provider_path, provider = _field(config, model, "provider")
    if provider == "claude_code":
        config.use(provider_path)
        return {"type": "claude_code", "params": {"model": name}}
    address_path, address = _field(config, model, "api_base")
    # Any other address may hold a login or a key.
    if provider not in (None, "openai") or (address and not _ADDRESS.fullmatch(str(address))):
        return None
    config.use(provider_path, address_path)
    # OpenEvolve sends OPENAI_API_KEY to any host. A task from elsewhere should not decide that.
    host = urlsplit(address).hostname if address else "api.openai.com"
    variable = _VARIABLES.get(host or "", "LLM_API_KEY")
    key_path, key = _field(config, model, "api_key")
    if named := re.fullmatch(r"\$\{([A-Za-z_]\w*)\}", str(key)):
        variable = named[1]
        config.use(key_path)
    params = {"model": name, "base_url": address, "api_key_env": variable}
    return {"type": "llm", "params": {key: value for key, value in params.items() if value}}


def _size(name: str) -> int:
    words = re.split(r"[\W_]+", name.casefold())
    small = (n for n, size in enumerate(_SIZES) if any(re.fullmatch(size, w) for w in words))
    return next(small, len(_SIZES))


def coding_agent(config: Config) -> dict[str, Any] | None:
    """For several models a pool: those with a small model's name first, then by weight."""
    listed = config.get("llm.models")
    models = [f"llm.models.{n}" for n in range(len(listed) if isinstance(listed, list) else 0)]
    paths = [(model, f"{model}.name", f"{model}.weight") for model in models]
    paths += [("llm", f"llm.{n}_model", f"llm.{n}_model_weight") for n in ("primary", "secondary")]
    ranked = []
    for model, name_path, weight_path in paths:
        name, weight = config.get(name_path), config.get(weight_path)
        if not (name and isinstance(name, str)) or weight == 0:
            continue
        if agent := _agent(config, model, name):
            config.use(name_path)
            ranked.append((_size(name), -weight if isinstance(weight, int | float) else -1, agent))
    agents: list[dict[str, Any]] = []
    for *_, agent in sorted(ranked, key=lambda each: each[:2]):
        agents += [agent] * (agent not in agents)
    if len(agents) > 1:
        return {"type": "pool", "params": {"agents": agents}}
    return agents[0] if agents else None
