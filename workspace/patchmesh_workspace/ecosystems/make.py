"""Projects that are driven by a Makefile. Used only if no other ecosystem finds a test command."""

import re

from patchmesh_workspace.ecosystems.project_files import ProjectFiles
from patchmesh_workspace.ecosystems.record import Commands, Ecosystem, PackageManager


def _commands(files: ProjectFiles) -> Commands:
    targets = re.findall(r"(?m)^([\w-]+) *:(?!=)", files.text("Makefile"))

    def first(*names: str) -> list[str]:
        return [f"make {name}" for name in names if name in targets][:1]

    lint = first("lint") + first("typecheck", "type-check")
    return Commands(setup=first("deps"), test=first("test", "tests", "check"), lint=lint)


ECOSYSTEM = Ecosystem(
    fallback=PackageManager("make", lambda files: files.has("Makefile"), _commands),
    detection_files=["Makefile"],
    programs=["make"],
    test_settings=r"(GNU)?[Mm]akefile | [^/]*\.mk | [Jj]ustfile",
    script_files=["Makefile", "makefile", "GNUmakefile", "justfile"],
    cannot_start=r"^make.{0,300}(Error 127|No rule to make target|No targets specified)",
)
