"""What a reporter implements and receives besides the names that `kapso` itself exports."""

from kapso.contracts.events import CallEnded, NodeRemeasured
from kapso.contracts.reporter import Reporter

__all__ = ["CallEnded", "NodeRemeasured", "Reporter"]
