"""Parser for pytest: its JUnit reports, or only its totals if a wrapper dropped our options."""

import re
from collections import Counter
from xml.etree.ElementTree import Element

from patchmesh_workspace.ecosystems.runners import junit
from patchmesh_workspace.ecosystems.runners.results import RunnerOutput, RunnerResults, counts

_COUNT = r"\d++ (?:x?passed|x?failed|skipped|deselected|errors?|warnings?|rerun|subtests \w++)"
_TOTALS = re.compile(
    rf"(?:=++ )?((?>(?:{_COUNT}(?:, )?)+)|no tests ran) in [\d.]++s(?: \([\d:]++\))?(?: =++)?"
)
_STOPPED = re.compile(r"!++ (stopping after|Interrupted|KeyboardInterrupt|_pytest\.outcomes\.Exit)")
# pytest reports that no tests ran after these too, as when a plugin that it needs is missing.
_CRASHED = re.compile(r"INTERNALERROR>|ERROR: Unknown config option")


def read(output: RunnerOutput) -> RunnerResults | None:
    # A command that runs pytest several times writes several documents into the pipe.
    roots = junit.parse(b"<?xml" + document for document in output.junit.split(b"<?xml")[1:])
    totals = [counts(match[1]) for match in map(_TOTALS.fullmatch, output.lines) if match]
    if not (roots or totals):
        return None
    results = RunnerResults([case for root in roots for case in junit.cases(root, _name)])
    for case in results.cases:
        case.group |= case.name == "pytest::internal"  # pytest's own crash, reported like a test
    results.stopped_early = any(map(_STOPPED.match, output.lines))
    results.found_nothing = not all(totals) or any(r.find(".//testcase") is None for r in roots)
    results.found_nothing &= not any(map(_CRASHED.match, output.lines))
    if roots:
        return results
    total = sum(totals, Counter[str]())
    return results.with_totals(total["passed"], total["failed"] + total["error"] + total["errors"])


def _name(case: Element) -> str:
    """Return a test's pytest node id. A file that fails to import is named by its path."""
    file, group, name = case.get("file", ""), case.get("classname", ""), case.get("name", "")
    module = file.removesuffix(".py").replace("/", ".")
    if not group:
        return file or name
    if not file:
        return junit.plain_name(case)
    if f"{group}.".startswith(f"{module}."):
        return "::".join(filter(None, (file, *group[len(module) :].split("."), name)))
    # `file` is where an inherited or imported test is defined, and not where it was collected.
    # The report does not mark the end of the module's name, but classes are capitalized.
    module, classes = re.split(r"(?=(?:\._*[A-Z]\w*)*$)", group, maxsplit=1)
    return "::".join([f"{module.replace('.', '/')}.py", *classes.split(".")[1:], name])
