"""What Maven and Gradle share: the JDK, its network settings, and the names of test classes."""

import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from patchmesh_workspace.ecosystems.record import CheckSandbox, Selection
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings
from patchmesh_workspace.system.files import FileAccessError

_SUFFIXES = (".java", ".kt", ".groovy", ".scala")
_TEST_FOLDER = r"src/(test|it|[a-z]\w*Test|testFixtures)/"
TEST_FILES = rf"{_TEST_FOLDER}.*"
SELECTABLE_TEST_FILES = r"src/test/(.*/)?(Test\w*|\w*(Tests?|TestCase|Spec))\.(java|kt|groovy)"

_TOP_LEVEL = re.compile(r"^(?:@\w++(?:\(.*\))? ++)*((?:\w++ ++)*?)(class|interface) ++(\w++)", re.M)
_CLASS_NAME = re.compile(r"[\w.$]+")
_OTHER_RUNNERS = re.compile(r"/|\.(py|rs|rb|php|[cm]?[jt]sx?)$")


def jdk_folders(variables: Mapping[str, str], home: Path) -> list[Path]:
    jdk = Path(variables.get("JAVA_HOME", ""))
    return [jdk] if jdk.is_absolute() and (jdk / "bin/java").exists() else []


def read_network_settings(settings: RegistrySettings) -> None:
    """Point Java at the gateway and its certificates. It ignores the usual variables for both."""
    properties = {
        "javax.net.ssl.trustStore": str(settings.java_trust_store),
        "javax.net.ssl.trustStoreType": "JKS",
        "http.nonProxyHosts": "",  # by default, loopback is not proxied
    }
    for scheme in ("http", "https"):
        properties |= {f"{scheme}.proxyHost": "127.0.0.1", f"{scheme}.proxyPort": settings.port}
        if login := settings.login:
            properties |= {f"{scheme}.proxyUser": login[0], f"{scheme}.proxyPassword": login[1]}
            properties["jdk.http.auth.tunneling.disabledSchemes"] = ""
    for name, value in properties.items():
        add_property(settings.variables, name, value)


def add_property(variables: dict[str, str], name: str, value: str) -> None:
    """Set a system property in every JVM."""
    quoted = '"' + value.replace('"', '"\'"\'"') + '"'
    options = f"{variables.get('JAVA_TOOL_OPTIONS', '')} -D{name}={quoted}"
    variables["JAVA_TOOL_OPTIONS"] = options.lstrip()


def selected_classes(sandbox: CheckSandbox, selection: Selection) -> list[str] | None:
    """Return the simple names of the top-level classes that hold the selection, or None."""
    classes: list[str] = []
    for path in selection.files:
        if not (path.endswith(_SUFFIXES) or re.search(_TEST_FOLDER, path)):
            continue
        if path not in sandbox.tree or re.search(r"(^|/)src/main/", path):
            continue
        try:
            source = sandbox.files.read(path).decode("utf-8-sig", "replace")
        except (FileAccessError, OSError):
            return None
        declared = _TOP_LEVEL.findall(source) if path.endswith(_SUFFIXES) else []
        # Inherited tests run under the names of other classes, as do those that read a data file.
        if not declared or any(kind == "interface" or "abstract" in m for m, kind, _ in declared):
            return None
        classes += [name for _, _, name in declared]
    stems = {PurePosixPath(path).stem for path in sandbox.tree.paths if path.endswith(_SUFFIXES)}
    for test in selection.tests:
        owner = test.partition("::")[0]
        name = owner.partition("$")[0].rpartition(".")[2]
        if _CLASS_NAME.fullmatch(owner) and name in stems:
            classes.append(name)
        elif not _OTHER_RUNNERS.search(owner):
            return None  # perhaps a display name, which does not say what the class is
    return list(dict.fromkeys(classes))
