"""Puts each message of a file to the model, and reports every answer as a case."""

import json
import os
import re
import statistics
import sys
from pathlib import Path

from model import ask

prompt = re.sub(r" *<!--.*?-->", "", Path("prompt.md").read_text(encoding="utf-8"))
cases = {}
for line in filter(str.strip, Path(sys.argv[1]).read_text(encoding="utf-8-sig").splitlines()):
    team, message = line.split("\t")
    answer = ask(prompt, message)
    feedback = "" if answer == team else f"It went to {answer}, and belongs to {team}."
    cases[message] = {"score": int(answer == team), "feedback": feedback}

accuracy = statistics.fmean(case["score"] for case in cases.values())
print("accuracy:", accuracy)
if path := os.environ.get("KAPSO_RESULT"):
    Path(path).write_text(json.dumps({"accuracy": accuracy, "cases": cases}))
