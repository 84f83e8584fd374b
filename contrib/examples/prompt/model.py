"""Stands in for a language model. Replace `ask` with a call to a real one."""

import re


def ask(prompt: str, message: str) -> str:
    """Follows the first rule of the prompt that fits, and understands nothing else."""
    for word, answer in re.findall(r'mentions "(.+?)", answer (\w+)', prompt):
        if word.lower() in message.lower():
            return answer
    return "support"
