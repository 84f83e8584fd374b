"""`kapso.optimize`: a campaign on a repository that holds nothing but the caller's text."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

import kapso
from kapso.folders import temporary_folder
from kapso.repositories import open_repository
from kapso_function_optimize.proposing import Proposer
from kapso_function_optimize.scoring import Scorer
from kapso_function_optimize.texts import Texts

__all__ = ["Optimized", "optimize"]

_DEFAULTS = {("output_path", "output"): "campaign", ("max_iterations", "iterations"): 20}
_REPLACED = ("initial_repo", "editable", "evaluator", "eval", "eval_command")
_WRITTEN = 1_000_000_000
"""The time of the files, and so of the baseline, by which a set-up that was cut off is known."""
_AGENT_KEYS = ("coding_agent", "model", "agent_command")


@attrs.frozen
class Optimized:
    text: Any
    """The best text, in the shape of the first. It is the first unless another is better."""
    score: float | None
    verdict: str
    """`improved`, `unconfirmed` or `no_improvement`."""
    solution: kapso.Solution = attrs.field(repr=False)


def _refuse(options: Mapping[str, Any], keys: tuple[str, ...], reason: str) -> None:
    if given := [key for key in keys if key in options]:
        raise kapso.ConfigurationError(f"{given[0]!r} cannot be given, since {reason}.")


def _log_warning(event: kapso.Event) -> None:
    if isinstance(event, kapso.Notice) and event.warning:
        logging.getLogger("kapso").warning("%s", event.text)


def _stored(campaign: Path, commit: str) -> dict[str, bytes]:
    tree: Any = open_repository(campaign).revparse_single(f"{commit}^{{tree}}")
    return {entry.name: entry.data for entry in tree if entry.type_str == "blob"}


def _check_first_text(output: Path, files: Mapping[str, bytes]) -> None:
    view = kapso.CampaignView(output)
    if _stored(view.path, view.baseline_commit) != files:
        raise kapso.RunCheckpointIncompatibleError(
            f"The campaign in {view.path} began with another text. To resume it, pass that one. "
            "To start from this one, give another output_path and leave out resume."
        )


def _result(solution: kapso.Solution, texts: Texts) -> Optimized:
    view, verdict = kapso.CampaignView(solution.code_path), solution.metadata["verdict"]
    if verdict != "no_improvement" and view.best:
        commit, score = view.best.commit, view.best.score
    else:
        commit, score = view.baseline_commit, view.objective.baseline_score
    return Optimized(texts.read(_stored(view.path, commit).__getitem__), score, verdict, solution)


def optimize(
    text: Any, score: Callable[[Any], Any], propose: Callable[[Any, str], Any] | None, **given: Any
) -> Optimized:
    texts, options = Texts(text), {key: value for key, value in given.items() if value is not None}
    try:
        files = texts.files(text)
    except ValueError as error:
        raise kapso.ConfigurationError(f"'text' cannot be used: {error}.") from None
    if not callable(score) or not (propose is None or callable(propose)):
        raise kapso.ConfigurationError("'score' and 'propose' take functions.")
    _refuse(options, _REPLACED, "the text and `score` take its place")
    if propose:
        _refuse(options, _AGENT_KEYS, "`propose` takes the place of an agent")
        options["coding_agent"] = Proposer(propose, texts)
    for key in ("practice", "holdout"):
        if callable(options.get(key)):
            options[key] = Scorer(key, options[key], texts)
    options |= {keys[0]: value for keys, value in _DEFAULTS.items() if not options.keys() & keys}
    output = Path(options.get("output_path", options.get("output", "")))
    if not kapso.CheckpointStore(output).path.exists():
        if (output / ".kapso" / "setup").exists():  # which a new start takes up
            options.pop("resume", None)
    elif options.get("resume"):
        _check_first_text(output, files)
    else:
        raise kapso.RunCheckpointIncompatibleError(
            f"{output} holds a campaign already. Pass resume=True, or another output_path."
        )
    with temporary_folder() as folder:
        (source := folder / "text").mkdir()
        for path, content in files.items():
            (source / path).write_bytes(content)
            os.utime(source / path, (_WRITTEN, _WRITTEN))
        # In place of a kapso.yaml in the current folder, which is about other code.
        (folder / "kapso.yaml").touch()
        options.setdefault("config_path", folder / "kapso.yaml")
        options.setdefault("on_event", _log_warning)
        evaluator = Scorer("score", score, texts)
        solution = kapso.evolve(
            initial_repo=source, editable=[f"/{p}" for p in files], evaluator=evaluator, **options
        )
    return _result(solution, texts)
