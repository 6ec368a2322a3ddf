"""The settings of pip, uv and Poetry."""

import json
import os
import re
from collections.abc import Mapping
from configparser import RawConfigParser
from pathlib import Path
from typing import Any

from patchmesh_workspace.sandbox.network.survey import RegistrySettings, variable_name
from patchmesh_workspace.sandbox.network.urls import basic

_INDEX = r"\+?simple"
_PIP_URLS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")
_PIP_HARMLESS = ("PIP_TRUSTED_HOST", "PIP_TIMEOUT", "PIP_DEFAULT_TIMEOUT", "PIP_RETRIES")
_UV_URLS = {
    "UV_INDEX": " ",
    "UV_DEFAULT_INDEX": " ",
    "UV_INDEX_URL": " ",
    "UV_EXTRA_INDEX_URL": " ",
    "UV_FIND_LINKS": ",",
}
_UV_HARMLESS = ("index-strategy", "allow-insecure-host", "exclude-newer")
_UV_INDEX_HARMLESS = ("name", "default", "explicit", "format")


def read_pip(survey: RegistrySettings) -> None:
    parsers = [survey.parse(path, _ini) for path in _pip_files(survey)]
    settings = {
        f"PIP_{variable_name(key)}": value
        for section in ("global", "install")
        for parser in parsers
        if parser.has_section(section)
        for key, value in parser.items(section)
    } | survey.environment
    for name in _PIP_URLS:
        urls = settings.get(name, "").split()
        survey.export(name, [survey.register(url, index=_INDEX) for url in urls])
    for name in _PIP_HARMLESS:
        survey.export(name, settings.get(name, "").split())
    if cert := settings.get("PIP_CERT"):
        survey.ca_files.append(survey.expand(cert))
    if proxy := settings.get("PIP_PROXY"):
        survey.proxies |= {"http": proxy, "https": proxy}


def _pip_files(survey: RegistrySettings) -> list[Path]:
    chosen = survey.path("PIP_CONFIG_FILE", Path())
    if chosen == Path(os.devnull):
        return []
    system = [*(folder / "pip/pip.conf" for folder in survey.config_dirs), Path("/etc/pip.conf")]
    if chosen.is_file():
        return [*system, chosen]
    folders = [".pip", str(survey.config_home / "pip"), "Library/Application Support/pip"]
    return [*system, *(survey.home / folder / "pip.conf" for folder in folders)]


def _ini(text: str) -> RawConfigParser:
    parser = RawConfigParser(strict=False)
    parser.read_string(text)
    return parser


def read_uv(survey: RegistrySettings) -> None:
    for variable, separator in _UV_URLS.items():
        entries = survey.environment.get(variable, "").split(separator)
        survey.export(variable, [_uv_entry(survey, entry) for entry in entries], separator)
    survey.pass_on("UV_INDEX_STRATEGY", "UV_INSECURE_HOST", "UV_HTTP_TIMEOUT", "UV_EXCLUDE_NEWER")
    system = [*(folder / "uv/uv.toml" for folder in survey.config_dirs), Path("/etc/uv/uv.toml")]
    settings: dict[str, Any] = {}
    for path in (*system, survey.path("UV_CONFIG_FILE", survey.config_home / "uv/uv.toml")):
        found = survey.toml(path)
        settings |= found | {"index": [*found.get("index", []), *settings.get("index", [])]}
    lines = [*_uv_options(survey, settings), "[pip]", *_uv_options(survey, settings.get("pip", {}))]
    for index in settings["index"]:
        if url := _uv_register(survey, index.get("name", ""), index["url"]):
            kept = {key: index[key] for key in _UV_INDEX_HARMLESS if key in index}
            lines += ["[[index]]", *_toml_lines({**kept, "url": url})]
    if lines != ["[pip]"]:
        survey.files["uv/uv.toml"] = "\n".join(lines)
        # As the system's file: UV_CONFIG_FILE would switch off the project's own settings.
        survey.variables["XDG_CONFIG_DIRS"] = str(survey.folder_inside)


def _uv_entry(survey: RegistrySettings, entry: str) -> str | None:
    if named := re.fullmatch(r"([\w.-]+)=(.*)", entry):
        url = _uv_register(survey, named[1], named[2])
        return url and f"{named[1]}={url}"
    return _uv_register(survey, "", entry.strip())


def _uv_register(survey: RegistrySettings, name: str, url: str) -> str | None:
    return survey.register(url, _login(survey, f"UV_INDEX_{variable_name(name)}"), _INDEX)


def _uv_options(survey: RegistrySettings, table: Mapping[str, Any]) -> list[str]:
    options = {key: table.get(key) for key in _UV_HARMLESS}
    options["index-url"] = _uv_register(survey, "", table.get("index-url", ""))
    for key in ("extra-index-url", "find-links"):
        options[key] = [*filter(None, (_uv_register(survey, "", u) for u in table.get(key, [])))]
    return _toml_lines(options)


def _toml_lines(table: Mapping[str, object]) -> list[str]:
    return [f"{key} = {json.dumps(value, default=str)}" for key, value in table.items() if value]


def read_poetry(survey: RegistrySettings) -> None:
    for variable, url in survey.environment.items():
        if named := re.fullmatch(r"POETRY_REPOSITORIES_(\w+)_URL", variable):
            login = _login(survey, f"POETRY_HTTP_BASIC_{named[1]}")
            survey.export(variable, [survey.register(url, login, _INDEX)])


def _login(survey: RegistrySettings, prefix: str) -> str | None:
    user = survey.environment.get(f"{prefix}_USERNAME", "")
    password = survey.environment.get(f"{prefix}_PASSWORD", "")
    return basic(user, password) if user or password else None
