"""What a probe implements and receives."""

from kapso.checkpoint.files import write_atomically
from kapso.config.probes import probes_of
from kapso.contracts.probe import Probe, ProbeRequest, ProbeResult, Subject
from kapso.contracts.steps import derive_seed

__all__ = [
    "Probe",
    "ProbeRequest",
    "ProbeResult",
    "Subject",
    "derive_seed",
    "probes_of",
    "write_atomically",
]
