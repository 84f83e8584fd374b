"""The one list of the variables that hold secrets, and the masking of their values."""

import fnmatch
import functools
import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

KEYS = (
    *("*API_KEY*", "*APIKEY*", "*_KEY", "*_TOKEN", "*_SECRET", "*BEARER_TOKEN*"),
    *("*_ACCESS_KEY_ID", "*_APPLICATION_CREDENTIALS", "*_CUSTOM_HEADERS"),
)
"""Shell-style patterns of names, in upper case. Evaluations get these only by `pass_env`."""

PASSWORDS = ("*PASSWORD*", "*PASSWD", "*PASSPHRASE", "*_PASS", "*_PWD")
"""These reach an evaluation, which may need its database, and are masked like keys."""

# For each kind of name, the shortest value that is masked. Shorter ones occur in any text.
_SHORTEST = {PASSWORDS: 6, (*KEYS, "*TOKEN", "*SECRET"): 8}
_ADDRESSES = ("*_URL", "*_URI", "*_DSN", "*_PROXY")
_LOGIN = re.compile(r"://[^/:@\s]*:([^/\s]{8,})@")


@functools.lru_cache(4096)
def is_named(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a variable's name fits one of `patterns`, in any case."""
    return any(fnmatch.fnmatchcase(name.upper(), pattern) for pattern in patterns)


@functools.lru_cache(4096)
def _may_hold_one(name: str) -> bool:
    return any(is_named(name, patterns) for patterns in (*_SHORTEST, _ADDRESSES))


@functools.lru_cache(256)
def _spellings(name: str, value: str) -> frozenset[str]:
    found = set(_LOGIN.findall(value))
    if any(is_named(name, names) and len(value) >= least for names, least in _SHORTEST.items()):
        # Output is masked line by line, and may be JSON.
        found |= {value, *(line for line in value.splitlines() if len(line) >= 16)}
    return frozenset(found | {json.dumps(secret)[1:-1] for secret in found})


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """The texts to mask: the values of keys and passwords, also of those within an address."""
    names = filter(_may_hold_one, environment)
    return {secret for name in names for secret in _spellings(name, environment[name])}


def is_unmistakable(name: str, secret: str) -> bool:
    """Whether a text that holds this secret cannot hold it by chance, as it could a plain word."""
    mixed = len(secret) >= 8 and not secret.isalpha() and not secret.isdigit()
    return (len(secret) >= 16 or (mixed and is_named(name, PASSWORDS))) and secret[0] != "/"


def redact(text: str, secrets: Iterable[str] | None = None) -> str:
    """Mask each of `secrets`, by default those in this process's environment."""
    wanted = secrets_in(os.environ) if secrets is None else secrets
    for secret in sorted(wanted, key=len, reverse=True):  # one may be a part of another
        text = text.replace(secret, "[redacted]")
    return text


def redact_json(value: Any, secrets: Iterable[str] | None = None, names: bool = True) -> Any:
    """A JSON value with its texts masked; without `names`, the keys of objects stay."""
    secrets = secrets_in(os.environ) if secrets is None else set(secrets)
    if isinstance(value, str):
        return redact(value, secrets)
    if isinstance(value, list | tuple):
        return [redact_json(item, secrets, names) for item in value]
    if isinstance(value, Mapping):
        return {
            redact(key, secrets) if names else key: redact_json(item, secrets, names)
            for key, item in value.items()
        }
    return value
