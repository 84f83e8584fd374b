"""Renders the prompts. Each stays bounded however long the history grows."""

import functools
import importlib.resources
import threading
from typing import TYPE_CHECKING, Any

import attrs

from kapso import (
    EVALUATION_FOLDER,
    Bench,
    ConfigurationError,
    SearchNode,
    TextFile,
    clip,
    printable,
)
from kapso.workflows import Evidence
from kapso_workflow_standard import cases, measured
from kapso_workflow_standard.history import RECENT_NODES, History, number, one_line
from kapso_workflow_standard.review import keeps_behaviour

if TYPE_CHECKING:
    import jinja2

MAX_INSPIRATIONS = 3
_COMPILING = threading.Lock()  # or each worker would compile the first prompt


@functools.cache
def _environment() -> "jinja2.Environment":
    import jinja2

    class Loader(jinja2.BaseLoader):
        def load(self, environment: Any, name: str, globals: Any = None) -> jinja2.Template:
            with _COMPILING:
                return _compile(_built_in(name))

    environment = jinja2.Environment(
        loader=Loader(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters["clip"] = lambda text, limit: clip(printable(text), limit).strip()
    environment.filters["tail"] = lambda text, limit: printable(text[-limit:]).strip()
    environment.filters |= {"line": one_line, "number": number, "only_files": measured.only_files}
    return environment


@functools.cache
def _compile(source: str) -> "jinja2.Template":
    return _environment().from_string(source)


@functools.cache
def _built_in(name: str) -> str:
    return (importlib.resources.files(__package__) / "templates" / name).read_text("utf-8")


_EVERYWHERE = {"brief", "settings", "objective", "recent", "inspirations", "diff", "folder"}
_EVERYWHERE |= {"evidence", "history", "has_shell", "keeps_behaviour"}
_EVERYWHERE |= {"figures", "is_account", "remarks", "worse_cases", "worst_cases"}
_VARIABLES = {
    "ideate": {"ideas", "stalled"},
    "implement": {"idea", "may_drop", "tries"},
    "repair": {"result"},
    "review": {"idea", "summary", "result", "changes", "faults"},
    "evaluation": {"tests", "links", "kept", "python"},
}


def _common(bench: Bench) -> dict[str, Any]:
    brief, history, read = bench.brief, History(bench.brief), dict[int | None, Evidence]()

    def evidence(node: SearchNode | None) -> Evidence:
        if (key := node.node_id if node else None) not in read:
            read[key] = bench.evidence(node)
        return read[key]

    def worse_cases(node: SearchNode) -> list[str]:
        before = evidence(history.parent_of(node)).cases
        return cases.worse_cases(brief.objective, evidence(node).cases, before)

    return {
        "brief": brief,
        "settings": brief.settings,
        "objective": brief.objective,
        "recent": brief.history[-RECENT_NODES:],
        "inspirations": list(brief.inspirations[:MAX_INSPIRATIONS]),
        "diff": bench.diff,
        "folder": EVALUATION_FOLDER,
        "history": history,
        "keeps_behaviour": keeps_behaviour(brief),
        "evidence": evidence,
        "figures": functools.partial(measured.figures, brief),
        "is_account": measured.is_account,
        "remarks": functools.partial(measured.remarks, brief, evidence),
        "worse_cases": worse_cases,
        "worst_cases": lambda found: cases.worst_cases(brief, found.cases),
    }


def _check(_: object, field: "attrs.Attribute[Any]", template: TextFile | None) -> None:
    """Find a template's mistakes before anything is paid for."""
    if template is None:
        return
    import jinja2.meta

    try:
        parsed = _compile(template.text).environment.parse(template.text)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"{field.name!r}, line {error.lineno}: {error.message}") from None
    known = _EVERYWHERE | _VARIABLES[field.name]
    if unknown := jinja2.meta.find_undeclared_variables(parsed) - known:
        raise ValueError(f"{field.name!r} uses {min(unknown)!r}; it has {', '.join(sorted(known))}")


@attrs.frozen(kw_only=True)
class Prompts:
    """Jinja templates that replace the built-in ones."""

    ideate: TextFile | None = attrs.field(default=None, validator=_check)
    implement: TextFile | None = attrs.field(default=None, validator=_check)
    repair: TextFile | None = attrs.field(default=None, validator=_check)
    review: TextFile | None = attrs.field(default=None, validator=_check)
    evaluation: TextFile | None = attrs.field(default=None, validator=_check)

    def render(self, name: str, bench: Bench, **values: Any) -> str:
        import jinja2

        own = getattr(self, name, None)
        try:
            with _COMPILING:
                template = _compile(own.text if own else _built_in(f"{name}.md"))
            return template.render(**_common(bench), **values).strip() + "\n"
        except jinja2.TemplateError as error:
            raise ConfigurationError(f"The {name} prompt cannot be rendered: {error}") from None
