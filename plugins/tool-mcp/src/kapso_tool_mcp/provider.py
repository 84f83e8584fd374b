"""Hands the server to a campaign's agents."""

import contextlib
import json
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import attrs

import kapso
from kapso.probing import write_atomically
from kapso.subagents import Caller
from kapso_tool_mcp.bridge import listening
from kapso_tool_mcp.mailbox import answering
from kapso_tool_mcp.plan import Plan, kapso_command

MEMORY_FOLDER = ".kapso/memory"


class McpTools(kapso.ToolProvider):
    """History and RepoMemory for every call, and what else it may do: measure, delegate."""

    offers_measure = True

    @attrs.frozen
    class Params:
        history: bool = True
        memory: bool = True

    @contextlib.contextmanager
    def variables(self, context: kapso.ToolContext) -> Iterator[Mapping[str, str]]:
        """Answers both the tool and the command. The `PATH` gains `kapso`, and nothing else."""
        assert context.measure
        folder = (context.shared_dir or context.scratch_dir) / "programs"
        if not (program := folder / "kapso").exists():
            folder.mkdir(exist_ok=True)
            script = f'#!/bin/sh\nexec {shlex.join(kapso_command())} "$@"\n'
            write_atomically(program, os.fsencode(script), mode=0o755)
        with answering(context.workdir, context.measure):
            yield {"PATH": os.pathsep.join([str(folder), *os.get_exec_path()])}

    @contextlib.contextmanager
    def attach(self, context: kapso.ToolContext) -> Iterator[Sequence[kapso.ToolServer]]:
        campaign = context.campaign.absolute()
        withheld = context.scratch_dir / "withheld.json" if context.withheld else None
        if withheld:
            withheld.write_text(json.dumps(context.withheld))
        plan = Plan(
            withheld=withheld,
            root=context.workdir.resolve(),
            campaign=campaign,
            history=self.params.history,
            metrics=not (context.hides_metrics or context.withheld),
            memory=campaign / MEMORY_FOLDER if self.params.memory else None,
            node_id=context.node_id,
            parent_node_id=context.parent_node_id,
            measure=context.measure is not None,
        )
        notes = own_notes(plan) if kapso.current_fence(context.workdir) else ()
        with offered(plan, context.subagents) as servers:
            yield [attrs.evolve(server, writable=notes) for server in servers]


def own_notes(plan: Plan) -> tuple[Path, ...]:
    """Makes the one folder that the server writes to, for the agent's fence to open."""
    if plan.memory is None:
        return ()
    folder = plan.memory / ("main" if plan.node_id is None else str(plan.node_id))
    folder.mkdir(parents=True, exist_ok=True)
    return (folder,)


@contextlib.contextmanager
def offered(plan: Plan, caller: Caller | None) -> Iterator[Sequence[kapso.ToolServer]]:
    """The server for `plan`, joined to the registry if `caller` has children."""
    if caller is None or not caller.subagents:
        yield [plan.server()] if plan.history or plan.memory or plan.measure else []
        return
    with listening(plan, caller) as (joined, token):
        yield [joined.server(token)]
