"""The one way to run a job on a commit, and what the judge and the probes make of it."""
