"""The commands that run and read campaigns.

`kapso --help` loads every module that is imported here, so these import what is heavy only inside
their functions, and use kapso's names as `kapso.NAME`.
"""

from kapso_command_cli.log import log
from kapso_command_cli.plugins import plugins
from kapso_command_cli.running import evolve, fork, resume
from kapso_command_cli.status import status

__all__ = ["commands"]

commands = [
    evolve,
    resume,
    fork,
    status,
    log,
    plugins,
]
