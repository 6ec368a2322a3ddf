"""Reading a project's manifests and settings files, for the ecosystems' own functions."""

import configparser
import json
import tomllib
from collections.abc import Callable
from typing import Any

from patchmesh_workspace.git.tree import Tree


class ProjectFiles:
    """One commit's paths, and the text of the root files in `Ecosystem.detection_files`."""

    def __init__(self, tree: Tree, texts: dict[str, str]) -> None:
        self.tree = tree
        self._texts = texts
        self._parsed: dict[str, Any] = {}

    def has(self, *paths: str) -> bool:
        """Return whether the commit has any of the paths."""
        return any(path in self.tree for path in paths)

    def text(self, name: str) -> str:
        """Return a file's text, or "" if it is absent."""
        return self._texts.get(name, "")

    def table(self, name: str, key: str) -> dict[str, Any]:
        """Return the table at a dotted key, or an empty one if the value is not a table."""
        value = self.value(name, key)
        return value if isinstance(value, dict) else {}

    def value(self, name: str, key: str) -> Any:
        """Return the value at a dotted key of a JSON, TOML or INI file, or None."""
        if name not in self._parsed:
            self._parsed[name] = parse_settings(name, self.text(name))
        return value_at(self._parsed[name], key)


def value_at(data: Any, key: str) -> Any:
    """Return the value at a dotted key of nested dictionaries, or None."""
    for part in key.split("."):
        data = data.get(part) if isinstance(data, dict) else None
    return data


def parse_settings(name: str, text: str) -> Any:
    """Parse a file by its extension. A malformed file gives None: its own tools will report it."""
    try:
        if name.endswith(".json"):
            return json.loads(text)
        if name.endswith(".ini"):
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read_string(text)
            return {section: dict(parser[section]) for section in parser}
        return tomllib.loads(text) if name.endswith(".toml") else None
    except (ValueError, RecursionError, configparser.Error):
        return None


def sections_differ(old: bytes | None, new: bytes | None, extract: Callable[[bytes], Any]) -> bool:
    """Return whether what `extract` takes from a file differs between two versions of it.

    A missing file is treated as empty. A version that cannot be parsed is compared as bytes.
    """

    def sections(content: bytes) -> Any:
        try:
            return extract(content)
        except (ValueError, AttributeError, TypeError, RecursionError):
            return content

    return bool(sections(old or b"") != sections(new or b""))


def load_toml(content: bytes) -> dict[str, Any]:
    return tomllib.loads(content.decode("utf-8-sig"))
