"""Collecting the user's registry settings, with the secrets kept apart from what setup may see."""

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
    """The input and output of the ecosystems' registry readers.

    A reader takes a tool's settings from `environment` and the user's files, calls `register` for
    each registry, and gives the sandbox the URL without credentials through `variables` or `files`.
    """

    def __init__(self, environment: Mapping[str, str], folder_inside: Path = Path()) -> None:
        self._raw = environment
        self.environment = {name: value for name, value in environment.items() if value}
        self.home = Path(self.environment.get("HOME", "/nonexistent"))
        self.config_home = self.path("XDG_CONFIG_HOME", self.home / ".config")
        self.config_dirs = [*map(Path, environment.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":"))]
        self.folder_inside = folder_inside
        # For tools that ignore the proxy variables: the gateway's port on 127.0.0.1, its user and
        # password if it wants them, and its CA bundle in Java's format.
        self.port = ""
        self.login: tuple[str, str] | None = None
        self.java_trust_store = folder_inside / "ca.jks"
        # Results that only the gateway sees:
        self.registries: list[Registry] = []
        self.ca_files: list[Path] = []
        self.proxies: dict[str, str] = {}  # by scheme, from a package manager's own settings
        self.safe_headers: list[bytes] = []  # more headers to keep on requests with credentials
        # Variables that name a CA bundle. The user's bundles are trusted, and in the sandbox the
        # variables name the gateway's bundle.
        self.ca_variables = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"]
        self.ca_variables += ["REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]  # read by many tools
        # Results for the sandbox, which must hold no secret. Files are written to `folder_inside`.
        self.proxy_variables = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"]
        self.variables: dict[str, str] = {}
        self.files: dict[str, str] = {}

    def run_readers(self, readers: Mapping[str, "RegistryReader"]) -> None:
        """Run each tool's reader, in order. Raises `EnvironmentProblem` if one fails."""
        for tool, read in readers.items():
            with _parsing(f"a registry setting of {tool}"):
                read(self)

    def path(self, variable: str, default: Path) -> Path:
        """Return the path in an environment variable, or the default."""
        return self.expand(self.environment.get(variable, str(default)))

    def expand(self, path: str) -> Path:
        return self.home / path[2:] if path.startswith("~/") else Path(path)

    def read(self, path: Path) -> str:
        """Return a file's text, or "". A relative path is ignored: it could be the repository's."""
        try:
            return path.read_text("utf-8-sig", "replace") if path.is_absolute() else ""
        except OSError:
            return ""

    def parse(self, path: Path, parser: Callable[[str], T]) -> T:
        with _parsing(str(path)):
            return parser(self.read(path))

    def toml(self, path: Path) -> dict[str, Any]:
        return self.parse(path, tomllib.loads)

    def register(self, url: str, authorization: str | None = None, index: str = "") -> str | None:
        """Allow setup to reach a registry. Return its URL without credentials, or None if not HTTP.

        `index` is a pattern for the URL's last folder, if package files are served from beside that
        folder. The credentials then apply to its parent.
        """
        if not url.lower().startswith(("http://", "https://")):
            return None
        parsed = parse_url(url)
        folder = re.sub(f"/({index})$", "", parsed.path.rstrip("/")) + "/"
        authorization = parsed.authorization or authorization
        if authorization and not re.fullmatch(r"[!-~]+( [!-~]+)*", authorization):
            raise ValueError("not a valid header value")
        self.registries.append(Registry(parsed.origin, folder, authorization))
        return parsed.public

    def export(self, name: str, values: Iterable[str | None], separator: str = " ") -> None:
        """Set a variable in the sandbox to the values that are not empty, if there are any."""
        if value := separator.join(filter(None, values)):
            self.variables[name] = value

    def pass_on(self, *names: str) -> None:
        """Copy variables to the sandbox, even empty ones, which mean something to some tools."""
        self.variables |= {name: self._raw[name] for name in names if name in self._raw}


# Reads one tool's configuration into the settings.
RegistryReader = Callable[[RegistrySettings], None]


@contextmanager
def _parsing(what: str) -> Iterator[None]:
    """Turn any error in reading settings into an `EnvironmentProblem` that stops setup.

    Continuing without a private registry could install a public package of the same name.
    """
    try:
        yield
    except EnvironmentProblem:
        raise
    except Exception:
        # The parser's message is dropped, because it may quote a line with a password.
        raise EnvironmentProblem(
            f"cannot parse {what}: correct it, so that setup uses the right registries"
        ) from None


def variable_name(name: str) -> str:
    """Return a name as it is written in an environment variable: `my-team` becomes `MY_TEAM`."""
    return re.sub(r"\W", "_", name).upper()
