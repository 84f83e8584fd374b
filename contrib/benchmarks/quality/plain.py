"""Two searches that need no tool: independent tries, and a loop that keeps each gain."""

from quality import tasks
from quality.evaluator import START, Program, assess
from quality.runs import Call, Case, ask

_FORMAT = "Reply with blocks:\n<<<<<<< SEARCH\nold lines\n=======\nnew lines\n>>>>>>> REPLACE"


def search(case: Case, independent: bool) -> list[Call]:
    task, calls, history = tasks.task(case.task, case.seed), list[Call](), ""
    program: Program = {}
    best = START
    for _ in range(case.calls):
        score, diagnostic = assess(task.table, program)
        code = tasks.source(task.stages, program)
        prompt = f"{tasks.GOAL}.\n{history}\n# The current program scores {score}\n\n{diagnostic}"
        messages = [{"role": "user", "content": f"{prompt}\n\n```python\n{code}```\n\n{_FORMAT}"}]
        reply = ask(case, messages, calls)
        result = calls[-1].after
        if not independent:
            history += f"- {result or 'failed'}: {reply.text.splitlines()[-1]}\n"
            program = reply.after if (result or 0) > best else program
        calls[-1].best = best = max(best, result or 0)
    return calls
