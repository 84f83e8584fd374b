"""What a workflow receives besides the names that `kapso` itself exports."""

from kapso.contracts.workflow import Evidence, SetUpBench

__all__ = ["Evidence", "SetUpBench"]
