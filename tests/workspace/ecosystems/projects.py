"""Small projects that are set up and checked as a task would, and a private registry for them."""

import shutil
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import ThreadingHTTPServer

import pytest

from patchmesh_domain.task.project import Check
from patchmesh_workspace.checks.running import run_checks
from patchmesh_workspace.ecosystems.record import Selection
from patchmesh_workspace.sandbox.network.authority import certify
from tests.support import Repo
from tests.workspace.ecosystems.test_ecosystems import commands
from tests.workspace.sandbox.test_network import Pages


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@asynccontextmanager
async def checked_out(workspace, folder, files, user=None, name="a project"):
    """Yield a set-up checkout of a new repository, and a function that runs its one check."""
    repo = Repo(folder / name, files)
    checks = [*map(Check, commands(files).test)]
    project = repo.project().with_installed_dependencies()
    async with workspace.checkout(project, repo.head, user or {}) as checkout:

        async def run(**selection):
            wanted = Selection(**selection) if selection else None
            (result,) = await run_checks(checkout, checks, 300, wanted)
            return result

        yield checkout, run


@contextmanager
def private_registry(folder):
    """Yield an HTTPS server that wants a login. Its `user` has the variables that trust it."""
    authority, context = certify(["localhost"])
    (folder / "company.pem").write_text(authority)
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.pages, server.seen, server.private = {}, [], True
        server.place = f"localhost:{server.server_port}"
        server.url = f"https://{server.place}"
        server.user = {"HOME": str(folder), "SSL_CERT_FILE": str(folder / "company.pem")}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
