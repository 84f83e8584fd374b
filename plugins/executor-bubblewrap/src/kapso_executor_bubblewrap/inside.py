"""Runs one job within the sandbox: the order comes on standard input, and the log goes out."""

import json
import resource
import sys
import tempfile
from pathlib import Path

import kapso

ANSWER = Path("/run/kapso-answer.json")


def main() -> None:
    order = json.load(sys.stdin)
    job, workdir = kapso.structure(order["job"], kapso.EvaluationJob), Path(order["workdir"])
    site = kapso.EvaluationSite(workdir, Path(tempfile.mkdtemp()))
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    limit = order["memory"] if ceiling == resource.RLIM_INFINITY else min(order["memory"], ceiling)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    # From here on a sudden end is the candidate's doing, and not a fault of the sandbox.
    ANSWER.write_text("{}")
    try:
        result = site.run_in(job, workdir, Path("/dev/stdout"))
        ANSWER.write_text(json.dumps({"result": kapso.unstructure(result)}))
    except kapso.KapsoError as error:
        ANSWER.write_text(json.dumps({"stopped": str(error)}))
