"""Maven, with Surefire's and Failsafe's reports.

Maven finds its settings through the `user.home` property, in every version and behind any wrapper
or script. So that property selects the settings for setup, or the offline ones for other commands.
"""

import re
from pathlib import Path

from patchmesh_workspace.ecosystems.jvm import java
from patchmesh_workspace.ecosystems.project_files import sections_differ
from patchmesh_workspace.ecosystems.record import (
    TOOLS,
    BuildCache,
    CheckSandbox,
    CommandEnvironment,
    Commands,
    Ecosystem,
    PackageManager,
    lazy_selector,
)
from patchmesh_workspace.ecosystems.runners.results import append_options, lazy_parser
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings

_LINTERS = """checkstyle.skip spotless.check.skip spotless.apply.skip jacoco.skip rat.skip
    enforcer.skip animal.sniffer.skip pmd.skip cpd.skip spotbugs.skip license.skip fmt.skip
    formatter.skip impsort.skip spring-javaformat.skip forbiddenapis.skip modernizer.skip
    japicmp.skip ktlint.skip detekt.skip"""
SKIP_LINTERS = " ".join(
    [*(f"-D{name}=true" for name in _LINTERS.split()), "-Dmaven.compiler.failOnWarning=false"]
)
_UNRESOLVED = (
    r"Could not resolve dependencies|could not be resolved|Could not (transfer|find) artifact"
    r"|Non-resolvable|in offline mode"
)
_GENERATED_POMS = r"\.flattened-pom\.xml | dependency-reduced-pom\.xml"

# Setup

_COMMANDS = Commands(
    tool=['bash "$PATCHMESH_MAVEN/setup.sh" prepare'],
    setup=['bash "$PATCHMESH_MAVEN/setup.sh" download'],
    test=["mvn -B test"],
    can_borrow=lambda folders, variables: False,
)


def _use_home(variables: dict[str, str], home: Path) -> None:
    option = f"-Duser.home={home}"
    if re.search(r"\s", option):  # Maven's script would split it
        java.add_property(variables, "user.home", str(home))
        option = ""
    # The script passes on both variables. The second still applies if a project sets the first.
    variables |= dict.fromkeys(("MAVEN_OPTS", "MAVEN_DEBUG_OPTS"), option)


def _activate(environment: CommandEnvironment) -> None:
    if environment.installed and _poms(environment.tree.paths):
        _use_home(environment.variables, environment.root / TOOLS / "maven")


def _read_registries(settings: RegistrySettings) -> None:
    from patchmesh_workspace.ecosystems.jvm.maven_settings import write_settings

    write_settings(settings, "maven/.m2/settings.xml", "maven/offline.xml")
    settings.files["maven/setup.sh"] = Path(__file__).with_name("maven_setup.sh").read_text()
    _use_home(settings.variables, settings.folder_inside / "maven")
    settings.variables["PATCHMESH_MAVEN"] = str(settings.folder_inside / "maven")
    settings.variables["PATCHMESH_MAVEN_SKIP"] = SKIP_LINTERS


def _poms(paths: list[str]) -> int:
    return sum(path == "pom.xml" or path.endswith("/pom.xml") for path in paths)


_DESCRIPTIVE = """name description url inceptionYear organization licenses developers contributors
    mailingLists scm issueManagement ciManagement distributionManagement reporting"""


def _build_part(pom: str) -> object:
    """Return a POM without its comments, its layout and what only describes the project.

    All of a plugin's settings count, because they can make it download more.
    """
    from xml.etree.ElementTree import ParseError, canonicalize, tostring

    from patchmesh_workspace.ecosystems.jvm.maven_settings import parse_xml

    try:
        root = parse_xml(pom)
        kept = [element for element in root if element.tag not in _DESCRIPTIVE.split()]
        return [canonicalize(tostring(e, "unicode"), strip_text=True) for e in kept]
    except (ParseError, LookupError, ValueError, RecursionError):
        return pom


# Tests

# Only --fail-never tests the modules that depend on a failed one. It makes Maven exit with 0, so
# the exit code is restored from the two messages of which Maven prints at least one on a failure.
_KEEP_GOING = r"""patchmesh_maven() {
  case " $* " in *" -f"[afn]*|*" --fail-"*|*" -l "*|*" --log-file"*) command "$@"; return;; esac
  local log; log=$(mktemp) || return
  command "$@" --fail-never 2>&1 | tee "$log"
  [ "${PIPESTATUS[0]}" = 0 ] && ! grep -aqE 'Build failures were ignored|Re-run Maven using' "$log"
}
mvn() { patchmesh_maven mvn "$@"; }; function ./mvnw { patchmesh_maven ./mvnw "$@"; }"""


async def _request_results(sandbox: CheckSandbox) -> str:
    if not (poms := _poms(sandbox.tree.paths)):
        return ""
    options = append_options("MAVEN_OPTS", SKIP_LINTERS)
    skip = f'if [ -n "${{PATCHMESH_SKIP_LINTERS+set}}" ]; then {options}; fi'
    return f"{skip}; {_KEEP_GOING}" if poms > 1 else skip


_TEST_PLUGINS = re.compile("surefire|failsafe|jacoco|scalatest")
_TEST_PROPERTIES = re.compile(
    r"(?i).*(skip|surefire|failsafe|jacoco|maven\.test).*|(it\.)?test|(excluded)?groups|argLine"
)


def _test_settings(pom: bytes) -> list[object]:
    """Return the parts of a POM that decide which tests run, and how."""
    from xml.etree.ElementTree import ParseError

    from patchmesh_workspace.ecosystems.jvm.maven_settings import parse_xml

    try:
        root = parse_xml(pom)
    except (ParseError, LookupError):
        return [pom]
    parts = [e for e in root.iterfind(".//properties/*") if _TEST_PROPERTIES.fullmatch(e.tag)]
    parts = [e for e in parts if not e.tag.lower().endswith("version")]
    for plugin in root.iter("plugin"):
        if _TEST_PLUGINS.search(plugin.findtext("artifactId") or ""):
            parts += [e for e in plugin if e.tag in ("configuration", "executions")]
    for tag in ("testSourceDirectory", "testResources", "testExcludes", "testIncludes", "skip"):
        parts += root.iter(tag)
    return [(e.tag, (e.text or "").strip()) for part in parts for e in part.iter()]


def _test_settings_differ(old: bytes | None, new: bytes | None) -> bool:
    # A module that was added or removed cannot be restored without its sources and its parent.
    return old is not None and new is not None and sections_differ(old, new, _test_settings)


ECOSYSTEM = Ecosystem(
    package_managers=[
        PackageManager("maven", lambda files: files.has("pom.xml"), lambda _: _COMMANDS)
    ],
    manifests=r"pom\.xml | \.mvn/(extensions\.xml|maven\.config|wrapper/maven-wrapper\.properties)",
    dependency_parts={"pom.xml": _build_part},
    download_caches=["maven/repository"],
    programs=["java", "mvn"],
    toolchain_folders=java.jdk_folders,
    installation_markers=["jmods", "lib/jrt-fs.jar", "jre/lib/rt.jar", "bin/m2.conf"],
    interpreters=["java"],
    version_variables=["JAVA_HOME"],
    credential_files=["conf/settings.xml", "local/*/conf/settings.xml"],
    install_output=_GENERATED_POMS,  # each build writes them again
    build_output=_GENERATED_POMS,
    build_caches=[BuildCache(r"pom\.xml", "target", "rm -rf target/*-reports target/*.exec")],
    tool_folders={"MAVEN_USER_HOME": "maven/.m2"},  # where the wrapper keeps Maven itself
    activate=_activate,
    registry_readers={"Java": java.read_network_settings, "Maven": _read_registries},
    test_files=java.TEST_FILES,
    test_settings=r"\.mvn/(maven|jvm)\.config | mvnw | junit-platform\.properties | testng\.xml",
    test_sections={"pom.xml": _test_settings_differ},
    request_results=_request_results,
    report_files=["*/surefire-reports/TEST-*.xml", "*/failsafe-reports/TEST-*.xml"],
    parsers=[lazy_parser("junit")],
    selectable_test_files=java.SELECTABLE_TEST_FILES,
    select_tests=lazy_selector("maven"),
    cannot_start=(
        r"^The JAVA_HOME environment variable is not defined|No compiler is provided in this"
        r"|^\[ERROR\].{0,300}(invalid (target|source) release|release version \d++ not supported)"
        r"|^\[ERROR\].{0,300}(requires Maven version|Detected (Maven|JDK) [Vv]ersion)"
    ),
    missing_dependency=rf"^\[ERROR\].{{0,600}}({_UNRESOLVED})|java\.net\.UnknownHostException"
    "|Could not find a valid Docker environment",
    not_installed=rf"^\[ERROR\].{{0,600}}({_UNRESOLVED})",
    stopped_early=r"^\[INFO\] .{1,200} \.* ?SKIPPED$|The forked VM terminated|COMPILATION ERROR",
    low_coverage="Coverage checks have not been met",
)
