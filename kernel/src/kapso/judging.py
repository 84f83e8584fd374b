"""What a judge receives besides the names that `kapso` itself exports."""

from kapso.contracts.constraints import Constraint
from kapso.contracts.judge import Comparison, Inheritance, Pairing, Proof, Reading, Surroundings
from kapso.contracts.settings import reaches_target

__all__ = [
    "Comparison",
    "Constraint",
    "Inheritance",
    "Pairing",
    "Proof",
    "Reading",
    "Surroundings",
    "reaches_target",
]
