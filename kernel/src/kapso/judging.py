"""What a judge receives besides the names that `kapso` itself exports."""

from kapso.contracts.constraints import Constraint
from kapso.contracts.judge import Comparison, Inheritance, Pairing, Proof, Reading, Surroundings

__all__ = ["Comparison", "Constraint", "Inheritance", "Pairing", "Proof", "Reading", "Surroundings"]
