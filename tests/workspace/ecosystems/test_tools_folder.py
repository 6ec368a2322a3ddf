"""What a set-up installs for patchmesh's sake lies where a project's own checkers do not look."""

import pytest
from msgspec.structs import replace

SETUP = """printf '#!/bin/sh\\necho %s\\n' "$PWD" >"$PATCHMESH_TOOLS/bin/tool"
chmod +x "$PATCHMESH_TOOLS/bin/tool"
"""


@pytest.mark.parametrize("sandbox", [True, False])
async def test_tools_are_kept_outside_of_the_working_tree(workspace, repo, sandbox):
    project = repo.project().with_installed_dependencies()
    project = replace(
        project,
        settings=replace(project.settings, setup=(SETUP,)),
        environment=replace(project.environment, sandbox=sandbox),
    )
    async with workspace.checkout(project, repo.head) as checkout:
        assert (await checkout.run("tool", 60)).text.strip() == str(checkout.root)
        assert (await checkout.run("git ls-files --others", 60)).text == ""
