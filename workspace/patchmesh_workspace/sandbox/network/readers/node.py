"""The settings of npm, pnpm, Yarn and Corepack."""

import re
import shutil
from base64 import b64decode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from patchmesh_workspace.sandbox.network.survey import RegistrySettings
from patchmesh_workspace.sandbox.network.urls import basic, parse_url

_HARMLESS = re.compile(
    r"legacy-peer-deps|ignore-scripts|replace-registry-host|nodedir|fetch-[a-z-]+"
)


def read_npm(survey: RegistrySettings) -> None:
    from_environment = {
        _key(name[len("npm_config_") :]): value
        for name, value in survey.environment.items()
        if name.lower().startswith("npm_config_")
    }
    settings: dict[str, str] = {}
    for path in (
        from_environment.get("globalconfig", _global_npmrc(survey)),
        from_environment.get("userconfig", "~/.npmrc"),
    ):
        settings |= _npmrc(survey, survey.expand(path))
    settings |= from_environment
    public: dict[str, str] = {}
    for key, value in settings.items():
        if re.fullmatch(r"(@[^:]+:)?registry", key):
            login = _login(settings, "") if key == "registry" else None
            if url := survey.register(value, login):
                public[key] = url
        elif _HARMLESS.fullmatch(key):
            public[key] = value
    _register_logins(survey, settings)
    # What was in a file stays in one, so that the project's own .npmrc still overrides it.
    survey.files["npmrc"] = "".join(f"{key}={value}\n" for key, value in public.items())
    for name in ("npm_config_userconfig", "NPM_CONFIG_USERCONFIG"):
        survey.variables[name] = str(survey.folder_inside / "npmrc")
    if "registry" in from_environment:
        survey.export("npm_config_registry", [public.get("registry")])
    if cafile := settings.get("cafile"):
        survey.ca_files.append(survey.expand(cafile))
    for scheme, key in (("http", "proxy"), ("https", "proxy"), ("https", "https-proxy")):
        if "://" in settings.get(key, ""):
            survey.proxies[scheme] = settings[key]


def _global_npmrc(survey: RegistrySettings) -> str:
    node = shutil.which("node", path=survey.environment.get("PATH", ""))
    return str(Path(node).resolve().parent.parent / "etc/npmrc") if node else ""


def _key(name: str) -> str:
    return name if name.startswith("//") else re.sub("(?<=.)_", "-", name).lower()


def _npmrc(survey: RegistrySettings, path: Path) -> dict[str, str]:
    settings = {}
    for line in survey.read(path).splitlines():
        if found := re.match(r"""\s*([^#;=\s]+)\s*=\s*(?:"(.*)"|'(.*)'|([^#;]*))""", line):
            value = found[2] or found[3] or (found[4] or "").strip()
            settings[_substitute(survey, found[1])] = _substitute(survey, value)
    return settings


def _substitute(survey: RegistrySettings, text: str) -> str:
    return re.sub(
        r"\$\{(\w+)(?:\?|:?-([^}]*))?\}",
        lambda found: survey.environment.get(found[1], found[2] or ""),
        text,
    )


def _register_logins(survey: RegistrySettings, settings: Mapping[str, str]) -> None:
    """A login counts with no `registry` line too: that line is often the repository's."""
    in_the_clear = {
        parse_url(value).origin
        for key, value in settings.items()
        if key.endswith("registry") and value.startswith("http://")
    }
    for place in dict.fromkeys(key.rpartition(":")[0] for key in settings if key.startswith("//")):
        if login := _login(settings, f"{place}:"):
            scheme = "http" if parse_url(f"http:{place}").origin in in_the_clear else "https"
            survey.register(f"{scheme}:{place}", login)


def _login(settings: Mapping[str, str], prefix: str) -> str | None:
    if token := settings.get(f"{prefix}_authToken"):
        return f"Bearer {token}"
    if encoded := settings.get(f"{prefix}_auth"):
        return f"Basic {encoded}"
    if password := settings.get(f"{prefix}_password"):
        decoded = b64decode(f"{password}==").decode(errors="surrogateescape")
        return basic(settings.get(f"{prefix}username", ""), decoded)
    return None


def read_yarn(survey: RegistrySettings) -> None:
    settings = survey.parse(survey.home / ".yarnrc.yml", _yaml)
    for key, variable in (
        ("npmRegistryServer", "YARN_NPM_REGISTRY_SERVER"),
        ("npmAuthToken", "YARN_NPM_AUTH_TOKEN"),
        ("npmAuthIdent", "YARN_NPM_AUTH_IDENT"),
    ):
        if variable in survey.environment:
            settings[key] = survey.environment[variable]
    survey.export("YARN_NPM_REGISTRY_SERVER", [_yarn_register(survey, settings)])
    for scope in settings.get("npmScopes", {}).values():
        _yarn_register(survey, scope)
    for url, table in settings.get("npmRegistries", {}).items():
        _yarn_register(survey, {**table, "npmRegistryServer": re.sub("^//", "https://", url)})
    survey.export("YARN_REGISTRY", [survey.register(survey.environment.get("YARN_REGISTRY", ""))])


def _yaml(text: str) -> dict[str, Any]:
    if not text:
        return {}
    import yaml

    return dict(yaml.safe_load(text) or {})


def _yarn_register(survey: RegistrySettings, table: Mapping[str, Any]) -> str | None:
    url, token, ident = (
        _substitute(survey, str(table.get(key) or ""))
        for key in ("npmRegistryServer", "npmAuthToken", "npmAuthIdent")
    )
    login = basic(*ident.split(":", 1)) if ":" in ident else ident and f"Basic {ident}"
    return survey.register(url, f"Bearer {token}" if token else login or None)


def read_corepack(survey: RegistrySettings) -> None:
    url, token, user, password = (
        survey.environment.get(f"COREPACK_NPM_{name}", "")
        for name in ("REGISTRY", "TOKEN", "USERNAME", "PASSWORD")
    )
    login = f"Bearer {token}" if token else basic(user, password) if password else None
    survey.export("COREPACK_NPM_REGISTRY", [survey.register(url, login)])
    survey.pass_on("COREPACK_INTEGRITY_KEYS")
