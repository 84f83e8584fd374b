"""Contract tests for plugin authors: subclass one class and supply one fixture. Needs pytest."""

import pytest

# So that a failing assertion shows its values, as it does in a test module.
pytest.register_assert_rewrite(
    "kapso.testing.agents", "kapso.testing.evaluators", "kapso.testing.strategies"
)

from kapso.testing.agents import AgentContract  # noqa: E402
from kapso.testing.evaluators import EvaluatorContract  # noqa: E402
from kapso.testing.strategies import StrategyContract  # noqa: E402

__all__ = ["AgentContract", "EvaluatorContract", "StrategyContract"]
