"""Which variables and files hold secrets, and the masking of their values."""

import base64
import fnmatch
import functools
import json
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

_WORDS = ("KEY", "TOKEN", "SECRET", "SECRETS", "PAT", "CREDENTIAL", "CREDENTIALS", "JWT", "WEBHOOK")
KEYS = (
    *(form.format(word) for word in _WORDS for form in ("{}", "{}_*", "*_{}", "*_{}_*")),
    *("*API_KEY*", "*APIKEY*", "*TOKEN", "*SECRET", "*SECRETKEY", "*_AUTH", "*_CUSTOM_HEADERS"),
    "!GIT_CONFIG_KEY_*",
)
"""Shell-style patterns of names, in upper case. Evaluations get these only by `pass_env`."""

PASSWORDS = ("*PASSWORD*", "*PASSWD*", "*PASSPHRASE*", "*_PASS", "*_PASS_[0-9]*", "*_PWD")
"""They are withheld like keys, and masked even if they are shorter."""

# For each kind of name, the shortest value that is masked. Shorter ones occur in any text.
_SHORTEST = {PASSWORDS: 6, KEYS: 8}
_LOGIN = re.compile(r"://([^/:@\s]*)(?::([^/\s]*))?@")
_PARAMETER = re.compile(
    r"(?i)(?:(?:[?&]|api_?|account)key|[?&]sig|token|secret|password)=([^&;\s\"']{8,})"
)
_ASSIGNMENT = re.compile(r"(?m)^\s*(?:export\s+)?(\w+)\s*=[ \t]*(\".*?\"|'.*?'|\S*)")
_KEY_FILE = re.compile(
    r"(?i)(^|/)(\.env(\.(?!example|sample|template|dist)[^/]+)?|(?!example|sample)[^/]+\.env"
    r"|\.envrc|[._]netrc|\.pypirc|\.pgpass|\.git-credentials|\.aws/credentials"
    r"|(credentials|\.?secrets)\.(json|toml|ya?ml)|[^/]+\.(p12|pfx|jks|ppk))$"
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")
_Variables = tuple[tuple[str, str], ...]
_from_files: set[tuple[str, str]] = set()


@functools.cache
def _any_of(patterns: tuple[str, ...], negated: bool) -> re.Pattern[str]:
    own = (p.removeprefix("!") for p in patterns if p.startswith("!") == negated)
    return re.compile("|".join(map(fnmatch.translate, own)) or "(?!)")


@functools.lru_cache(4096)
def is_named(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether a variable's name, in any case, fits one of `patterns` and none that has a `!`."""
    fits, excepted = (_any_of(patterns, negated).match(name.upper()) for negated in (False, True))
    return bool(fits and not excepted)


@functools.lru_cache(4096)
def _spellings(name: str, value: str) -> frozenset[str]:
    found = set(_PARAMETER.findall(value))
    for user, password in _LOGIN.findall("://" * is_named(name, ("*_PROXY",)) + value):
        if password:
            found.add(password if len(password) >= 8 else f"{user}:{password}")
        if len(user) >= 16 or (len(user) >= 8 and not password and re.search(r"\d", user)):
            found.add(user)  # a token in the place of a name
    found |= set(map(unquote, found))
    named = any(is_named(name, names) and len(value) >= least for names, least in _SHORTEST.items())
    if named and not (os.path.isabs(value) and os.path.exists(value)):
        # Output is masked line by line, and may be JSON.
        lines = (line for line in value.splitlines() if not line.startswith("-----"))
        found |= {value, value.strip() or value, *(line for line in lines if len(line) >= 16)}
    encoded = {_in_base64(s, offset) for s in found if len(s) >= 16 for offset in range(3)}
    return frozenset(found | encoded | {json.dumps(secret)[1:-1] for secret in found})


def _in_base64(secret: str, offset: int) -> str:
    """The letters that stand for it alone after `offset` other bytes, as in a login header."""
    data = bytes(offset) + os.fsencode(secret)
    return base64.b64encode(data).decode()[-(-offset * 4 // 3) : len(data) * 4 // 3]


@functools.lru_cache(8)
def _decoded(stored: tuple[tuple[str | bytes, str | bytes], ...]) -> _Variables:
    return tuple((os.fsdecode(name), os.fsdecode(value)) for name, value in stored)


def own_variables() -> _Variables:
    """`os.environ.items()`, which would decode them all for every text that is masked."""
    return _decoded(tuple(getattr(os.environ, "_data", os.environ).items()))


def _variables(environment: Mapping[str, str]) -> _Variables:
    own = environment is os.environ
    return (*own_variables(), *_from_files.copy()) if own else tuple(environment.items())


@functools.lru_cache(8)
def _secrets_among(variables: _Variables) -> frozenset[str]:
    return frozenset(secret for pair in variables for secret in _spellings(*pair))


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """The texts to mask: the values of keys and passwords, also of those within an address."""
    return set(_secrets_among(_variables(environment)))


def heed_key_files(folder: str) -> None:
    """From now on, the secrets in files such as the folder's `.env` count as the environment's."""
    for name in filter(_KEY_FILE.search, os.listdir(folder) if os.path.isdir(folder) else ()):
        if os.path.isfile(path := os.path.join(folder, name)) and os.access(path, os.R_OK):
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                pairs = {(n, value.strip("\"'")) for n, value in _ASSIGNMENT.findall(file.read())}
            for pair in pairs:
                if any(is_unmistakable(pair[0], secret) for secret in _spellings(*pair)):
                    _from_files.add(pair)


def is_unmistakable(name: str, secret: str) -> bool:
    """Whether a text that holds this secret cannot hold it by chance, as it could a plain word."""
    mixed = len(secret) >= 8 and not secret.isalpha() and not secret.isdigit()
    return len(secret) >= 16 or (mixed and is_named(name, PASSWORDS))


def secrets_held(content: bytes | mmap.mmap) -> dict[str, str]:
    """The environment's secrets in a file, each with the name of its variable.

    A short one counts only as a whole word, and not if it is a number or may be the name of a
    field, as in SORT_KEY=created_at.
    """
    held = {}
    for name, value in _variables(os.environ):
        for secret in (s for s in _spellings(name, value) if content.find(os.fsencode(s)) >= 0):
            plain = r"\d+" if is_named(name, (*PASSWORDS, "*SECRET*", "*API*")) else r"\d+|\D+"
            word = rb"(?<![^\W_])%s(?![^\W_])" % re.escape(os.fsencode(secret))
            if len(secret) >= 16 or (not re.fullmatch(plain, secret) and re.search(word, content)):
                held[secret] = name
    return held


def is_key_file(path: str, content: bytes) -> bool:
    """Whether a file is there to hold secrets, as `.env` or a private key is."""
    bare = content.lstrip().startswith((b"-----BEGIN", b"Bag Attributes", b"{"))
    logs_in = path.endswith(".npmrc") and re.search(rb"(?i)_(auth\w*|password) *= *[^$\s]", content)
    return bool(_KEY_FILE.search(path) or logs_in or (bare and _PRIVATE_KEY.search(content)))


def redact(text: str, secrets: Iterable[str] | None = None) -> str:
    """Mask each of `secrets`, by default those in this process's environment."""
    wanted = secrets_in(os.environ) if secrets is None and text else secrets or ()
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
