"""`patchmesh demo`: runs a task in a small bundled repository."""

import os
import tempfile
from argparse import Namespace
from contextlib import AsyncExitStack
from pathlib import Path

from patchmesh.cli.commands.tasks import follow_to_end
from patchmesh.cli.output import note, say
from patchmesh.client.mesh import connect
from patchmesh.demo.example import SCRIPT, TASK, make_repository
from patchmesh.home import find_home
from patchmesh.submission.requests import machine_settings, require_models
from patchmesh_domain.errors import UsageError
from patchmesh_models.scripted import ScriptedModel


async def demo(args: Namespace) -> int:
    """Run the example task with the user's model or, if none is configured, a scripted one."""
    show = note if args.json else say
    async with AsyncExitStack() as stack:
        secrets, model = dict(os.environ), None
        if _has_a_model():
            show("This demo uses your own model, with a budget of $1.")
        else:
            show("No model is configured, so a scripted one plays the agents. The rest is real.")
            scripted = await stack.enter_async_context(ScriptedModel(SCRIPT, latency=0.3))
            secrets, model = secrets | scripted.env("openai-chat"), "openai-chat:scripted"
        repo = Path(tempfile.mkdtemp(prefix="demo-", dir=find_home()))
        await make_repository(repo)
        show(f'In {repo}: patchmesh run --flow standard "{TASK}"')
        mesh = await stack.enter_async_context(connect(secrets=secrets))
        task = await mesh.submit(
            TASK, repo, flow="standard", model=model, budget=1, sandbox=not args.no_sandbox
        )
        return await follow_to_end(task, args.json)


def _has_a_model() -> bool:
    try:
        require_models(machine_settings(), os.environ)
    except UsageError:
        return False
    return True
