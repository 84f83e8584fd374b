"""The commands that run and read campaigns.

`kapso --help` loads every module that is imported here, so these import what is heavy only inside
their functions, and use kapso's names as `kapso.NAME`.
"""

from kapso_command_cli.amending import confirm, reject, remeasure
from kapso_command_cli.artifacts import artifacts
from kapso_command_cli.by_hand import offer, submit
from kapso_command_cli.comparisons import comparisons
from kapso_command_cli.completion import completion
from kapso_command_cli.diff import diff
from kapso_command_cli.log import log
from kapso_command_cli.plugins import plugins
from kapso_command_cli.running import evolve, fork, resume
from kapso_command_cli.show import show
from kapso_command_cli.status import status
from kapso_command_cli.steer import steer

__all__ = ["commands"]

commands = [
    evolve,
    resume,
    fork,
    status,
    log,
    show,
    diff,
    artifacts,
    confirm,
    remeasure,
    steer,
    reject,
    comparisons,
    offer,
    submit,
    completion,
    plugins,
]
