"""What `kapso doctor` says of one check."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    message: str
