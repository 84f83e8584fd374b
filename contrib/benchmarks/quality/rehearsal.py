"""A free stand-in for a provider, which changes one of the values that an example marks."""

import json
import re
from random import Random

from quality.model import REASONING_TOKENS, tokens
from quality.server import Json, completion

_MARKED = re.compile(r"^((\w+) = \S+(  # tune: (\S+?)\.\.(\S+)( int)?.*))$", re.MULTILINE)
_FILE = re.compile(r"^(\S+)\n<{7} FILE\n(?:(?!>{7}).*\n)*?.*# tune: ", re.MULTILINE)


def complete(request: Json) -> Json:
    prompt = "\n".join(message["content"] for message in request["messages"])
    random = Random(prompt)
    text = json.dumps({"ideas": ["Change a marked value."], "feedback": "Go on."})
    if "<<<<<<< SEARCH" in prompt:
        # The program to edit is the one under a file's name, or else the last that is shown.
        file = _FILE.search(prompt)
        shown = prompt[file.start() :].partition("\n>>>>>>> END")[0] if file else prompt
        latest = {found[1]: found for found in _MARKED.findall(shown)}
        old, name, mark, low, high, whole = random.choice(list(latest.values()))
        value = random.uniform(float(low), float(high))
        new = f"{name} = {round(value) if whole else round(value, 5)}{mark}"
        text = f"{file[1] if file else ''}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"
    return completion(text, tokens(prompt), tokens(text) + REASONING_TOKENS)
