"""What a judge receives besides the names that `kapso` itself exports."""

from kapso.contracts.constraints import Constraint
from kapso.contracts.judge import Surroundings

__all__ = ["Constraint", "Surroundings"]
