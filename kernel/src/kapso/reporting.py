"""What a reporter implements and receives besides the names that `kapso` itself exports."""

from kapso.contracts.events import CallEnded
from kapso.contracts.reporter import Reporter

__all__ = ["CallEnded", "Reporter"]
