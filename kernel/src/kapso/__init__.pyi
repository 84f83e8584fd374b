"""The one list of public names."""

from .api import Kapso as Kapso, apply as apply, evolve as evolve, optimize as optimize
from .checkpoint.journal import StepRecord as StepRecord
from .checkpoint.store import CheckpointStore as CheckpointStore, RunCheckpoint as RunCheckpoint
from .checkpoint.validation import fingerprint as fingerprint, validate_resume as validate_resume
from .contracts.agent import (
    ROLES as ROLES,
    Agent as Agent,
    AgentProbe as AgentProbe,
    AgentRequest as AgentRequest,
    AgentResult as AgentResult,
    Attempt as Attempt,
    Availability as Availability,
    Role as Role,
    ToolContext as ToolContext,
    ToolProvider as ToolProvider,
    ToolServer as ToolServer,
)
from .contracts.codec import (
    Duration as Duration,
    TextFile as TextFile,
    structure as structure,
    unstructure as unstructure,
)
from .contracts.errors import (
    BaselineError as BaselineError,
    CampaignInUseError as CampaignInUseError,
    ConfigurationError as ConfigurationError,
    IterationEvaluationError as IterationEvaluationError,
    KapsoError as KapsoError,
    PluginError as PluginError,
    RunCheckpointCompletedError as RunCheckpointCompletedError,
    RunCheckpointCorruptError as RunCheckpointCorruptError,
    RunCheckpointError as RunCheckpointError,
    RunCheckpointIncompatibleError as RunCheckpointIncompatibleError,
    RunCheckpointMissingError as RunCheckpointMissingError,
    RunStoppedError as RunStoppedError,
    StorageError as StorageError,
    WorkspaceError as WorkspaceError,
)
from .contracts.evaluation import (
    DATA_FOLDER as DATA_FOLDER,
    EVALUATION_FOLDER as EVALUATION_FOLDER,
    Environment as Environment,
    EvaluationJob as EvaluationJob,
    EvaluationRequest as EvaluationRequest,
    EvaluationResult as EvaluationResult,
    Evaluator as Evaluator,
    Executor as Executor,
    Site as Site,
)
from .contracts.events import (
    BaselineMeasured as BaselineMeasured,
    CampaignStarted as CampaignStarted,
    Event as Event,
    NodeFinalized as NodeFinalized,
    Notice as Notice,
    StepFinished as StepFinished,
    StepStarted as StepStarted,
    Waiting as Waiting,
)
from .contracts.fence import (
    Fence as Fence,
    FenceRules as FenceRules,
    current_fence as current_fence,
)
from .contracts.judge import (
    Assessment as Assessment,
    Change as Change,
    Final as Final,
    Judge as Judge,
    Rules as Rules,
    Standing as Standing,
    Survey as Survey,
    Trial as Trial,
    Verdict as Verdict,
)
from .contracts.migration import Migration as Migration, OldCampaign as OldCampaign
from .contracts.nodes import (
    Direction as Direction,
    Objective as Objective,
    Outcome as Outcome,
    Parent as Parent,
    SearchNode as SearchNode,
)
from .contracts.patterns import matches as matches
from .contracts.plugin import PluginSpec as PluginSpec, read_result_file as read_result_file
from .contracts.probe import (
    IterationEvaluationContext as IterationEvaluationContext,
    IterationEvaluationResult as IterationEvaluationResult,
)
from .contracts.settings import Settings as Settings
from .contracts.steps import (
    Prices as Prices,
    StepCancelled as StepCancelled,
    StepScope as StepScope,
    Usage as Usage,
    current_step as current_step,
    run_async as run_async,
)
from .contracts.strategy import (
    Proposal as Proposal,
    ProposalContext as ProposalContext,
    SearchStrategy as SearchStrategy,
)
from .contracts.text import clip as clip, printable as printable
from .contracts.workflow import (
    Bench as Bench,
    Brief as Brief,
    Candidate as Candidate,
    Reply as Reply,
    Workflow as Workflow,
)
from .evaluation.fencing import fenced as fenced
from .evaluation.site import EvaluationSite as EvaluationSite
from .plugins import build_plugin as build_plugin, list_plugins as list_plugins
from .processes.running import (
    ProcessResult as ProcessResult,
    open_process as open_process,
    run_process as run_process,
)
from .run.call import StopToken as StopToken
from .run.solution import OpenCandidate as OpenCandidate, Solution as Solution
from .secrets import redact as redact
from .state.locate import find_campaign as find_campaign
from .state.steering import Steering as Steering
from .view import CampaignView as CampaignView
