"""The errors that users are meant to see. Each message gives the cause and the mend."""

from typing import ClassVar


class KapsoError(Exception):
    """The base of all of Kapso's errors."""

    exit_status: ClassVar[int] = 1


class ConfigurationError(KapsoError):
    """A setting, an option or a plugin's parameter is wrong."""

    exit_status = 2


class PluginError(KapsoError):
    """A plugin did not load, or broke its contract."""


class WorkspaceError(KapsoError):
    """A Git repository, ref or checkout cannot be used."""


class StorageError(KapsoError):
    """A file of the campaign could not be written. The previous checkpoint stands."""


class RunStoppedError(KapsoError):
    """The run cannot go on until the user mends something. No iteration is used up."""


class BaselineError(RunStoppedError):
    """The baseline has no score. `metrics` names those that it gave in place of the wanted one."""

    metrics: tuple[str, ...] = ()


class IterationEvaluationError(KapsoError):
    """The holdout or the `iteration_evaluator` failed under the policy `raise`."""


class RunCheckpointError(KapsoError):
    """The base of the four reasons why a campaign cannot be resumed."""


class RunCheckpointMissingError(RunCheckpointError):
    """There is no campaign repository, or it has no JSON checkpoint."""

    exit_status = 3


class RunCheckpointCorruptError(RunCheckpointError):
    """The checkpoint's JSON, fields, numbers or strategy state are invalid."""

    exit_status = 4


class RunCheckpointIncompatibleError(RunCheckpointError):
    """The goal, strategy, configuration or schema differs from the checkpoint's."""

    exit_status = 5


class RunCheckpointCompletedError(RunCheckpointError):
    """The campaign reached its goal or spent its budget."""

    exit_status = 6


class CampaignInUseError(KapsoError):
    """Another process is writing to the campaign."""

    exit_status = 7
