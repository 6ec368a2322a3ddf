"""The person's variables that a server's entry names: put into it, and kept out of its answers."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from patchmesh_agents.tools.tool import ToolError
from patchmesh_domain.agent.extensions import FOLDER_VARIABLES, REFERENCE, McpServer
from patchmesh_domain.redaction import Redactor


class Variables:
    def __init__(self, server: McpServer, secrets: Mapping[str, str]) -> None:
        self._values = {name: secrets[name] for name in server.variables if name in secrets}
        self.hide = Redactor(self._values.items()).hide

    def expand(self, text: str, folder: Path) -> str:
        values = self._values | dict.fromkeys(FOLDER_VARIABLES, str(folder))

        def value(reference: re.Match[str]) -> str:
            name, default = reference[1], reference[2]
            if name not in values and default is None:
                raise ToolError(f"{name} is not set")
            return values.get(name) or default or ""

        return REFERENCE.sub(value, text)

    def hide_within(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self.hide_within(value) for key, value in data.items()}
        if isinstance(data, list):
            return [self.hide_within(value) for value in data]
        return self.hide(data) if isinstance(data, str) else data
