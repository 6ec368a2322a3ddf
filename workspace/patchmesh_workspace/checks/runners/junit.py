"""pytest: its JUnit reports or, where a wrapper kept our options from it, its totals."""

import re
from collections import Counter
from xml.etree import ElementTree

from patchmesh_workspace.checks.runners.reading import Case, RunnerOutput, RunnerResults, counts

_COUNT = r"\d++ (?:x?passed|x?failed|skipped|deselected|errors?|warnings?|rerun|subtests \w++)"
_TOTALS = re.compile(
    rf"(?:=++ )?((?>(?:{_COUNT}(?:, )?)+)|no tests ran) in [\d.]++s(?: \([\d:]++\))?(?: =++)?"
)
_STOPPED = re.compile(r"!++ (stopping after|Interrupted|KeyboardInterrupt|_pytest\.outcomes\.Exit)")


def read(transcript: RunnerOutput) -> RunnerResults | None:
    try:
        documents = transcript.junit.split(b"<?xml")[1:]
        roots = [ElementTree.fromstring(b"<?xml" + document) for document in documents]
    except (ElementTree.ParseError, LookupError, ValueError):
        roots = []
    totals = [counts(found[1]) for found in map(_TOTALS.fullmatch, transcript.lines) if found]
    if not (roots or totals):
        return None
    reading = RunnerResults([case for root in roots for case in _cases(root)])
    reading.stopped_early = any(map(_STOPPED.match, transcript.lines))
    reading.found_nothing = not all(totals) or any(r.find(".//testcase") is None for r in roots)
    if roots:
        return reading
    total = sum(totals, Counter[str]())
    return reading.with_totals(total["passed"], total["failed"] + total["error"] + total["errors"])


def _cases(root: ElementTree.Element) -> list[Case]:
    cases: dict[str, Case] = {}
    for element in root.iter("testcase"):
        # A test's teardown and its subtests can be listed again under its name.
        name = _name(element)
        case = cases.setdefault(name, Case(name, "passed", group=not element.get("classname")))
        for fault in (*element.iter("failure"), *element.iter("error")):
            case.status = "failed"
            case.note(f"{fault.get('message', '')[:400]}\n{(fault.text or '').strip()[-400:]}")
        if case.status == "passed" and element.find("skipped") is not None:
            case.status = "skipped"
    return [case for case in cases.values() if case.name]


def _name(case: ElementTree.Element) -> str:
    """As pytest itself would write it. A file that fails to import is named by its path."""
    file, group, name = case.get("file", ""), case.get("classname", ""), case.get("name", "")
    module = file.removesuffix(".py").replace("/", ".")
    if not group:
        return file or name
    if file and f"{group}.".startswith(f"{module}."):
        return "::".join(filter(None, (file, *group[len(module) :].split("."), name)))
    return f"{group}::{name}"
