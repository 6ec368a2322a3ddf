"""What the user's settings say, sorted into what the sandbox may see and what stays outside."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from patchmesh_domain.errors import EnvironmentProblem
from patchmesh_workspace.sandbox.network.registries import Registry
from patchmesh_workspace.sandbox.network.urls import parse_url

T = TypeVar("T")


class RegistrySettings:
    def __init__(self, environment: Mapping[str, str], folder_inside: Path = Path()) -> None:
        self._given = environment
        self.environment = {name: value for name, value in environment.items() if value}
        self.home = Path(self.environment.get("HOME", "/nonexistent"))
        self.config_home = self.path("XDG_CONFIG_HOME", self.home / ".config")
        self.config_dirs = [*map(Path, environment.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"))]
        self.folder_inside = folder_inside
        # For the gateway alone:
        self.registries: list[Registry] = []
        self.ca_files: list[Path] = []
        self.proxies: dict[str, str] = {}  # by scheme, from a package manager's own settings
        self.safe_headers: list[bytes] = []  # more headers to keep on requests with credentials
        # Variables that name a CA bundle. The user's bundles are trusted, and in the sandbox the
        # variables name the gateway's bundle.
        self.ca_variables = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"]
        # For the sandbox:
        self.proxy_variables = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"]
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}

    def path(self, variable: str, default: Path) -> Path:
        return self.expand(self.environment.get(variable, str(default)))

    def expand(self, path: str) -> Path:
        return self.home / path[2:] if path.startswith("~/") else Path(path)

    def read(self, path: Path) -> str:
        """A relative path would be the repository's file, when run from within it."""
        try:
            return path.read_text("utf-8-sig", "replace") if path.is_absolute() else ""
        except OSError:
            return ""

    def parse(self, path: Path, parser: Callable[[str], T]) -> T:
        with understanding(str(path)):
            return parser(self.read(path))

    def toml(self, path: Path) -> dict[str, Any]:
        return self.parse(path, tomllib.loads)

    def register(self, url: str, authorization: str | None = None, index: str = "") -> str | None:
        """Let setup reach a registry. Returns its URL without credentials, if it is on the web.

        `index` is a pattern for the last folder of an index whose files lie beside it.
        """
        if not url.lower().startswith(("http://", "https://")):
            return None
        parsed = parse_url(url)
        folder = re.sub(f"/({index})$", "", parsed.path.rstrip("/")) + "/"
        authorization = parsed.authorization or authorization
        if authorization and not re.fullmatch(r"[!-~]+( [!-~]+)*", authorization):
            raise ValueError("not fit for a header")
        self.registries.append(Registry(parsed.origin, folder, authorization))
        return parsed.public

    def export(self, name: str, values: Iterable[str | None], separator: str = " ") -> None:
        if value := separator.join(filter(None, values)):
            self.variables[name] = value

    def pass_on(self, *names: str) -> None:
        """Even if empty, which to some tools is a setting of its own."""
        self.variables |= {name: self._given[name] for name in names if name in self._given}


# Reads one tool's configuration into the settings.
RegistryReader = Callable[[RegistrySettings], None]


@contextmanager
def understanding(what: str) -> Iterator[None]:
    """To go on without a private registry would install a stranger's package of the same name."""
    try:
        yield
    except EnvironmentProblem:
        raise
    except Exception:
        # A parser's own message quotes the line, password and all.
        raise EnvironmentProblem(
            f"cannot understand {what}: correct it, so that setup uses the right registries"
        ) from None


def variable_name(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()
