"""Gradle. An init script in its home folder adapts every build, so commands need no options."""

import re
from pathlib import Path
from urllib.parse import quote

from patchmesh_workspace.ecosystems.jvm import java
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.record import (
    BuildCache,
    Commands,
    Ecosystem,
    PackageManager,
    RunnerFlag,
    lazy_selector,
)
from patchmesh_workspace.ecosystems.runners.results import lazy_parser
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import basic

GRADLE = r"(?:gradle|\./gradlew)"
_BUILD_FILES = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
_COMMANDS = Commands(
    tool=['bash "$PATCHMESH_GRADLE/setup.sh" prepare'],
    setup=['bash "$PATCHMESH_GRADLE/setup.sh" download'],
    test=["gradle test"],
    can_borrow=lambda folders, variables: False,
)


def _is_gradle(files: ProjectFiles) -> bool:
    return files.has(*_BUILD_FILES) and not files.has("pom.xml")  # both would run the same tests


def _read_registries(settings: RegistrySettings) -> None:
    """Read the repositories that the user's properties name as `NAMEUrl`, with their logins."""
    text = settings.read(
        settings.path("GRADLE_USER_HOME", settings.home / ".gradle") / "gradle.properties"
    )
    rows = re.findall(r"(?m)^[ \t]*([\w.-]+)[ \t]*[=:][ \t]*(.*?)\r?$", text)
    values = {
        name.removeprefix("ORG_GRADLE_PROJECT_"): value
        for name, value in settings.environment.items()
        if name.startswith("ORG_GRADLE_PROJECT_")
    }
    values |= {name: re.sub(r"\\(.)", r"\1", value) for name, value in rows}
    public: dict[str, str] = {}
    for key, value in values.items():
        if not (named := re.fullmatch(r"(?!systemProp)(\w+)Url", key)):
            continue
        user = next((k for k in (f"{named[1]}Username", f"{named[1]}User") if k in values), "")
        password = f"{named[1]}Password"
        login = basic(values[user], values[password]) if user and password in values else None
        # Without a login, the address could be anything, such as a webhook with its token.
        if login and (url := settings.register(value.strip(), login)):
            public |= {key: url, user: "added-by-the-gateway", password: "added-by-the-gateway"}
    for scheme in ("http", "https"):
        host, port, user, password, exceptions = (
            values.get(f"systemProp.{scheme}.{name}", "").strip()
            for name in ("proxyHost", "proxyPort", "proxyUser", "proxyPassword", "nonProxyHosts")
        )
        if host and not exceptions:
            login = f"{quote(user, '')}:{quote(password, '')}@" if user else ""
            settings.proxies.setdefault(scheme, f"http://{login}{host}:{port or 80}")
    public["org.gradle.daemon"] = "false"
    settings.files["gradle/gradle.properties"] = "".join(f"{k}={v}\n" for k, v in public.items())
    for name, source in (("setup.sh", "gradle_setup.sh"), ("patchmesh.gradle", "init.gradle")):
        settings.files[f"gradle/{name}"] = Path(__file__).with_name(source).read_text()
    settings.variables["PATCHMESH_GRADLE"] = str(settings.folder_inside / "gradle")


_TEST_SETTING = re.compile(
    rb"(?i)ignoreFailures|\b(ex|in)clude(Tags|Categories|Groups|Engines|TestsMatching)\b|onlyIf"
    rb"|\benabled *=|\b(ex|in)clude[ (]*[\"'](\*\*|.*Test)|useJUnit|useTestNG"
)


def _test_settings_differ(old: bytes | None, new: bytes | None) -> bool:
    """Compare the lines that choose tests or ignore failures. A build script cannot be parsed."""
    before, after = (
        [line.strip() for line in (text or b"").splitlines() if _TEST_SETTING.search(line)]
        for text in (old, new)
    )
    return old is not None and new is not None and before != after


def _statements(script: str) -> list[str]:
    """Return a script's lines without comment lines. Any statement could add a dependency."""
    lines = (line.strip() for line in script.split("\n"))
    return [line for line in lines if line and (not line.startswith("//") or "*/" in line)]


# Gradle keeps in `.gradle` the record of what each task read and wrote.
_SCRIPT = r"(build|settings)\.gradle(\.kts)?"
_BUILD_CACHES = (
    BuildCache(_SCRIPT, "build", "rm -rf build/test-results build/reports build/jacoco"),
    BuildCache(_SCRIPT, ".gradle", "rm -rf .gradle/configuration-cache"),
)
_OFFLINE = r"No cached (version|resource).{0,300} offline mode|Plugin \[id: .{1,200} was not found"

# The JDK and the patterns for test files are in Maven's record.
ECOSYSTEM = Ecosystem(
    package_managers=[PackageManager("gradle", _is_gradle, lambda files: _COMMANDS)],
    manifests=r"[^/]*\.gradle(\.kts)? | gradle(-wrapper)?\.properties | [^/]*\.versions\.toml",
    lock_files=["gradle.lockfile"],
    dependency_parts=dict.fromkeys(("*.gradle", "*.gradle.kts"), _statements),
    download_caches=["gradle/caches/modules-2"],
    programs=["gradle"],
    installation_markers=["lib/gradle-launcher-*.jar", "libexec/*/lib/gradle-launcher-*.jar"],
    credential_files=["./gradle.properties", "init.d/*.gradle*"],
    caches=r"\.gradle | \.kotlin",
    build_caches=_BUILD_CACHES,
    offline_variables={"PATCHMESH_GRADLE_OFFLINE": "1"},
    tool_folders={"GRADLE_USER_HOME": "gradle"},
    registry_readers={"Java": java.read_network_settings, "Gradle": _read_registries},
    test_settings="gradlew",
    test_sections=dict.fromkeys(("*.gradle", "*.gradle.kts"), _test_settings_differ),
    runner_flags=[RunnerFlag(GRADLE, "--continue", unless=" --(no-)?continue")],
    report_files=["*/test-results/*/TEST-*.xml"],
    parsers=[lazy_parser("junit")],
    select_tests=lazy_selector("gradle"),
    cannot_start=r"Cannot find a Java installation|No matching toolchains|class file major",
    missing_dependency=_OFFLINE,
    not_installed=_OFFLINE,
    stopped_early=r"^Execution failed for task '\S*compile|finished with non-zero exit value",
)
