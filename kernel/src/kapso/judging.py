"""What a judge receives besides the names that `kapso` itself exports."""

from kapso.contracts.constraints import Constraint
from kapso.contracts.judge import Inheritance, Proof, Reading, Surroundings

__all__ = ["Constraint", "Inheritance", "Proof", "Reading", "Surroundings"]
