"""Python projects whose dependencies are listed only in a conda `environment.yml`."""

import json
import re
from typing import Any

from patchmesh_workspace.ecosystems import python
from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.record import Commands, Ecosystem, PackageManager
from patchmesh_workspace.sandbox.network.registry_settings import RegistrySettings

_FILES = ("environment.yml", "environment.yaml")
_PYTHON_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_LISTS_DEPENDENCIES = re.compile(
    r"install_requires|^dependencies *= *\[\s*[^\s\]]|tool\.poetry", re.M
)
# The environment takes the place of a virtual environment, and is activated like one.
_CREATE = (
    "conda=$(type -P micromamba || type -P mamba || type -P conda) "
    "|| {{ echo 'Install micromamba, mamba or conda to use {0}.'; exit 127; }}; "
    'CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true CONDA_PKGS_DIRS="$(mktemp -d)" '
    '"$conda" env create -q -p "$PWD/.venv" -f {0}'
)


def _is_conda(files: ProjectFiles) -> bool:
    """If pip can install the dependencies, it is preferred: it is faster, and always there."""
    has_others = files.has("uv.lock", "poetry.lock", "requirements.txt") or any(
        _LISTS_DEPENDENCIES.search(files.text(name)) for name in _PYTHON_FILES
    )
    is_conda = any(re.search(r"(?m)^dependencies:", files.text(name)) for name in _FILES)
    return is_conda and not has_others and any(p.endswith(".py") for p in files.tree.paths)


def _commands(files: ProjectFiles) -> Commands:
    assert python.ECOSYSTEM.fallback
    pip = python.ECOSYSTEM.fallback.commands(files)
    create = _CREATE.format(next(filter(files.has, _FILES)))
    return pip._replace(
        setup=[create, *(command for command in pip.setup if " -m venv " not in command)],
        can_borrow=lambda folders, variables: bool(folders) or "CONDA_PREFIX" in variables,
    )


_CHANNEL_SETTINGS = (
    *("channels", "default_channels", "channel_alias", "channel_priority"),
    *("custom_channels", "custom_multichannels", "mirrored_channels"),
)


def _load(text: str) -> dict[str, Any]:
    if not text:
        return {}
    import yaml

    return dict(yaml.safe_load(text) or {})


def _read_registries(settings: RegistrySettings) -> None:
    def public(value: Any) -> Any:
        """Register the addresses in a setting, and return it without their credentials."""
        if isinstance(value, dict):
            return {name: kept for name, item in value.items() if (kept := public(item))}
        if isinstance(value, list):
            return [kept for item in value if (kept := public(item))]
        text = re.sub(r"\$\{?(\w+)\}?", lambda m: settings.environment.get(m[1], m[0]), str(value))
        return settings.register(text) if "://" in text or text.startswith("/") else text

    values: dict[str, Any] = {}
    paths = [settings.config_home / "conda/.condarc", settings.home / ".conda/.condarc"]
    paths += [settings.path("CONDARC", settings.home / ".condarc")]
    for path in (*paths, settings.path("MAMBARC", settings.home / ".mambarc")):
        values |= settings.parse(path, _load)
    if alias := settings.environment.get("CONDA_CHANNEL_ALIAS"):
        values["channel_alias"] = alias
    if channels := settings.environment.get("CONDA_CHANNELS"):
        values["channels"] = channels.split(",")
    if isinstance(bundle := values.get("ssl_verify"), str):
        settings.ca_files.append(settings.expand(bundle))
    for scheme, proxy in (values.get("proxy_servers") or {}).items():
        settings.proxies.setdefault(scheme, proxy)
    kept = public({name: values[name] for name in _CHANNEL_SETTINGS if values.get(name)})
    settings.files["condarc.yml"] = json.dumps(kept)  # JSON is YAML too
    settings.variables["CONDARC"] = str(settings.folder_inside / "condarc.yml")
    settings.ca_variables += ["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"]


ECOSYSTEM = Ecosystem(
    package_managers=[PackageManager("conda", _is_conda, _commands)],
    detection_files=[*_FILES, *_PYTHON_FILES],
    manifests=r"environment\.ya?ml",
    programs=["micromamba", "mamba", "conda"],
    credential_files=[
        *(".mambarc", "conda-meta/state", "conda-meta/history"),
        *("pkgs/urls", "pkgs/urls.txt", "etc/conda/*.d/*"),
    ],
    registry_readers={"conda": _read_registries},
)
