"""Parser for JUnit XML, the report format that most test runners can write."""

from collections.abc import Callable, Iterable
from xml.etree.ElementTree import Element, ParseError, fromstring

from patchmesh_workspace.ecosystems.runners.results import Case, RunnerOutput, RunnerResults


def read(output: RunnerOutput) -> RunnerResults | None:
    """Return the results in the JUnit files among the reports, named `classname::name`."""
    roots = [root for report in output.reports for root in parse([report])]
    return RunnerResults([c for root in roots for c in cases(root, plain_name)]) if roots else None


def parse(documents: Iterable[bytes]) -> list[Element]:
    """Return each document's root element, or nothing if any of them is not valid XML."""
    try:
        return [fromstring(document) for document in documents]
    except (ParseError, LookupError, ValueError):
        return []


def cases(root: Element, name_of: Callable[[Element], str]) -> list[Case]:
    """Return one case per test name. A test's teardown and subtests can repeat its name."""
    by_name: dict[str, Case] = {}
    for element in root.iter("testcase"):
        name = name_of(element)
        case = by_name.setdefault(name, Case(name, "passed", group=not element.get("classname")))
        for fault in (*element.iter("failure"), *element.iter("error")):
            case.status = "failed"
            case.note(f"{fault.get('message', '')[:400]}\n{(fault.text or '').strip()[-400:]}")
        if case.status == "passed" and element.find("skipped") is not None:
            case.status = "skipped"
    return [case for case in by_name.values() if case.name]


def plain_name(testcase: Element) -> str:
    """Return `classname::name` for a `<testcase>` element."""
    return f"{testcase.get('classname', '')}::{testcase.get('name', '')}".removeprefix("::")
