"""Campaigns of a planned shape, and a running `kapso report --serve`."""

import contextlib
import functools
import json
import signal
import subprocess
from pathlib import Path

import kapso
from support import KAPSO, make_repo, write_files
from support.campaigns import Scripted, evolve


class Planned(kapso.SearchStrategy):
    def __init__(self, plan):
        self.plan = plan

    def propose(self, context):
        parent, _, *merge = self.plan[context.node_id]
        start = kapso.Parent.baseline()
        start = start if parent is None else kapso.Parent.of(self.node_history[parent])
        return kapso.Proposal(start, merge=tuple(merge))


def noisy(width):
    """An evaluation: value.txt and noise up to `width`, which is the same in every test run."""
    count = Path("measurements").absolute()
    draw = f"n = $(echo >> {count}; wc -l < {count}); print (n * n * 7919 % 1009) % {width}"
    return f'echo $(( $(cat value.txt) + $(awk "BEGIN {{ {draw} }}") ))'


def planned(plan, files, cost=0.0, **options):
    """A node for each (parent, files to write or with None to delete, nodes to merge...)."""

    def implement(request):
        for name, text in plan[request.node_id][1].items():
            if text is None:
                (request.workdir / name).unlink()
            else:
                write_files(request.workdir, {name: text})
        return f"Edit {request.node_id}"

    make_repo("repo", files)
    agent, strategy = Scripted(cost, implement=implement), Planned(plan)
    return evolve(coding_agent=agent, search_strategy=strategy, max_iterations=len(plan), **options)


def audited():
    """Node 0 changes the output, 1 has a fault, 2 leads until its audit, and 3 wins."""
    edits = [("10 10 30", "41"), ("11 11 30", "42"), ("5 5 30", "42"), ("24 10 30", "42")]
    marker = Path("checked").absolute()
    rows = zip(("Parse", "Render", "Walk"), "abc", strict=True)
    suite = "".join(f'echo "Benchmark{name}-8 50 ${value} ns/op"\n' for name, value in rows)
    files = {"times": "20 40 30\n", "answer": "answer 42\n", "show.sh": "cat ans*\n"}
    make_repo("repo", files | {"bench.sh": f"read a b c < times\n{suite}"})

    def implement(request):
        times, answer = edits[request.node_id]
        write_files(request.workdir, {"times": f"{times}\n", "answer": f"answer {answer}\n"})
        return f"Edit {request.node_id}"

    def review(request):
        return {"must_fix": "It skips <b>empty</b> input." * (request.node_id == 1)}

    evolve(
        coding_agent=Scripted(implement=implement, review=review),
        search_strategy=Planned([(None, {})] * len(edits)),
        workflow={"params": {"review": True}},
        max_iterations=len(edits),
        eval_command="sh bench.sh",
        direction="minimize",
        profile="none",
        compare="sh show.sh",
        check=f"! grep -q '^5 ' times || mkdir {marker}",
        holdout="echo loss: $(cut -d ' ' -f 2 times)",
    )


@contextlib.contextmanager
def served(*options):
    """The address of the page of `campaign/`. Ctrl-C has to end the server without a traceback."""
    command = [*KAPSO, "report", "campaign", "--serve", "--json", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # Tests that a shell runs in the background inherit an ignored SIGINT.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, text=True, preexec_fn=heed, **pipes) as server:
        try:
            assert "ssh -L" in server.stderr.readline()
            yield json.loads(server.stdout.readline())["url"]
            server.send_signal(signal.SIGINT)
            errors = server.communicate(timeout=60)[1]
            assert "Traceback" not in errors, errors
        finally:
            server.kill()
