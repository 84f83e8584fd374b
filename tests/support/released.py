"""A campaign with every kind of step. As a script, it is run by a released program.

That keeps a copy of its folder at the start of each step, which is what a kill there leaves.
"""

import json
import shutil
import sys
from pathlib import Path

import kapso

LOGGED = 'v=$(cat value.txt); echo "$0 $v" >> "$1"\n'
FILES = {
    "value.txt": "0\n",
    ".gitignore": "out\ncache\n",
    "check": LOGGED,
    "stage": LOGGED + "echo score: $v\n",
    "measure": LOGGED
    + """[ $v = 2 ] && { echo Connection refused; exit 1; }
echo $v > out; score=$((100 + 10 * v + KAPSO_SEED % $2))
echo "{\\"score\\": $score, \\"size\\": $((v ? 1 : 9))}" > $KAPSO_RESULT
""",
    "holdout": LOGGED
    + """[ $v = 1 ] && exit 1
v=$((v + 1))
echo "{\\"score\\": $v, \\"cases\\": {\\"a\\": $v, \\"b\\": $v}}" > $KAPSO_RESULT
""",
}
AGENT = """echo "$KAPSO_ROLE $KAPSO_NODE_ID" >> "$LOG"
[ $KAPSO_ROLE = review ] && echo '{"feedback": "Fine."}' || echo $((KAPSO_NODE_ID + 1)) > value.txt
"""
CAMPAIGNS = {
    "56340d3 exact": {"keep": ["cache"]},
    "56340d3 noisy": {"repeats": 2},
    "81a097f exact": {"constraint": ["size <= 5"], "artifact": ["out"]},
    "81a097f noisy": {},
}


def external(context):
    with open("log", "a") as log:
        print("external", context.node.node_id, file=log)
    return kapso.IterationEvaluationResult({"depth": context.node.node_id})


external.identity = "external"


def options(name):
    """Nodes 0 and 2 gain. The evaluation of 1 looks like an outage, and the holdout of 0 fails."""
    log = Path("log").absolute()
    agent = {"command": f"LOG={log}; {AGENT}", "roles": ["review"]}
    stages = {"stages": [{"eval": f"sh stage {log}", "within": "50%"}]}
    return {
        "goal": "Count up",
        "initial_repo": "repo",
        "output_path": "campaign",
        "coding_agent": {"type": "command", "params": agent},
        "eval_command": f"sh measure {log} {7 if 'noisy' in name else 1}",
        "check": [f"sh check {log}"],
        "holdout": f"sh holdout {log}",
        "iteration_evaluator": external,
        **CAMPAIGNS[name],
        **(stages if name == "81a097f exact" else {}),
    }


def keep_copy(label):
    copy = Path("cuts", label)
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree("campaign", copy / "campaign", symlinks=True)
    shutil.copy("log", copy)


def main(name):
    from kapso.checkpoint.journal import Journal

    append = Journal.append

    def copying(journal, event, *arguments, **fields):
        append(journal, event, *arguments, **fields)
        if event == "started":  # of each kind, the last is kept
            keep_copy(f"{journal.path.stem.partition('-')[0]} {fields['step']}")

    Journal.append = copying
    Path("log").touch()
    kapso.evolve(iterations=3, **options(name))
    keep_copy("end")
    view = kapso.CampaignView("campaign")
    Path("seen.json").write_text(json.dumps({"log": view.log(), "status": view.status()}))
    if name == "81a097f exact":
        kapso.Kapso().remeasure("campaign", [1], iteration_evaluator=external)
        kapso.Kapso().reject("campaign", 2, "Too bold.", iteration_evaluator=external)
        keep_copy("rejected")


if __name__ == "__main__":
    main(sys.argv[1])
