"""Reads pytest's JUnit report."""

from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

import attrs

Status = Literal["passed", "failed", "skipped", "uncollected"]


@attrs.frozen
class Case:
    """A test, or with the status `uncollected` a module whose tests could not be listed."""

    status: Status
    message: str = ""


def _case(element: ElementTree.Element) -> Case:
    if problems := element.findall("failure") + element.findall("error"):
        message = problems[0].get("message", "")
        if message == "collection failure":
            return Case("uncollected", (problems[0].text or "").strip().rpartition("\n")[2])
        return Case("failed", message)
    if (skip := element.find("skipped")) is not None:
        if skip.get("type") == "pytest.xfail":
            return Case("failed", f"expected to fail: {skip.get('message', '')}")
        return Case("skipped", "was skipped")
    return Case("passed")


def read_cases(report: Path, workdir: Path) -> dict[str, Case]:
    """The cases by dotted name, which is the same in every checkout."""
    cases: dict[str, Case] = {}
    for element in ElementTree.parse(report).iter("testcase"):
        name = ".".join(filter(None, (element.get("classname"), element.get("name"))))
        name = name.replace(str(workdir.resolve()), "").replace(str(workdir), "")
        # A test appears twice when its teardown fails too.
        if name and cases.get(name, Case("passed")).status == "passed":
            cases[name] = _case(element)
    return cases
